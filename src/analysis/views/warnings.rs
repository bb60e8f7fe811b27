//! What a reader of any view must know: what was lost, cut or left unnamed.

use std::fmt;

use super::{percent, ranked, sum};
use crate::analysis::classify::is_runtime_library;
use crate::analysis::trace::Process;
use crate::analysis::{Frame, SampleKind, Trace};
use crate::model::Loss;
use crate::nettrace::vocabulary::JIT_MAPPING;

const NOTABLE_CUT_PERCENT: f64 = 1.0;
const NOTABLE_UNNAMED_PERCENT: f64 = 5.0;
const MOST_UNNAMED_RUNTIMES: usize = 3;
const UNNAMED_CODE: &str = "[unnamed code]";
const PYTHON_INTERPRETER: &str = "_PyEval_EvalFrameDefault";
/// How the names in Python's perf map begin.
const PYTHON_FUNCTION: &str = "py::";

/// Something that makes a view less than the whole truth.
#[derive(Debug, Clone, PartialEq)]
pub enum Warning {
    /// `file` is empty where there is only one.
    Damaged {
        file: String,
        why: String,
    },
    /// `key` is the name of its count, which a later ucollect may have written.
    Lost {
        key: String,
        count: u64,
    },
    UnexplainedGaps(u64),
    Undecodable(u64),
    TooManyCounters(u64),
    MixedRates,
    NotCpuTime,
    CutStacks {
        percent: f64,
    },
    NoSymbols {
        percent: f64,
        module: String,
        has_build_id: bool,
    },
    UnnamedScripts {
        percent: f64,
        process: String,
        runtime: OtherRuntime,
    },
}

/// A runtime other than .NET, which names its generated code only when it is told to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OtherRuntime {
    Node,
    Java,
    Python,
    Unknown,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Warning::Damaged { file, why } if file.is_empty() => {
                write!(f, "only part of the file could be read: {why}")
            }
            Warning::Damaged { file, why } => write!(f, "only part of the file {file} could be read: {why}"),
            Warning::Lost { key, count } => {
                let what = Loss::ALL.iter().find(|loss| loss.key() == key).map_or(key.as_str(), |loss| loss.describe());
                write!(f, "the recording lost {count} {what}")
            }
            Warning::UnexplainedGaps(count) => write!(f, "{count} samples or events were lost during the recording"),
            Warning::Undecodable(count) => write!(f, "{count} events could not be decoded"),
            Warning::TooManyCounters(count) => {
                write!(f, "{count} counter values are left out, as a process has over 10,000 counters")
            }
            Warning::MixedRates => write!(f, "the files were sampled at different rates, and all count as the first's"),
            Warning::NotCpuTime => {
                write!(
                    f,
                    "these samples are not CPU time: dotnet-trace samples every managed thread, also while it waits"
                )
            }
            Warning::CutStacks { percent } => {
                write!(f, "{percent:.1}% of stacks are cut short, so their outer callers are missing")
            }
            Warning::NoSymbols { percent, module, has_build_id } => {
                let fix = if *has_build_id { "; add --symbols DEBUG-FILE or --symbol-server URL" } else { "" };
                write!(f, "{percent:.0}% of samples are in code with no symbols, mostly {module}{fix}")
            }
            Warning::UnnamedScripts { percent, process, runtime } => {
                let (code, fix) = match runtime {
                    OtherRuntime::Node => ("JavaScript", "start node with --perf-basic-prof"),
                    OtherRuntime::Java => (
                        "Java code",
                        "start java with -XX:+PreserveFramePointer, and run `jcmd PID Compiler.perfmap` before recording",
                    ),
                    OtherRuntime::Python => ("Python code", "start Python 3.12 or later with -X perf"),
                    OtherRuntime::Unknown => ("JIT code", "have its runtime write /tmp/perf-PID.map"),
                };
                write!(f, "{percent:.0}% of samples are under {code} of {process} that has no names; {fix}")
            }
        }
    }
}

/// Warnings about the file as a whole.
pub fn warnings(trace: &Trace) -> Vec<Warning> {
    let integrity = &trace.integrity;
    let damage = integrity.damage.iter().cloned().map(|(file, why)| Warning::Damaged { file, why });
    let mut warnings: Vec<_> = damage.collect();
    let mut unexplained_gaps = integrity.sequence_gaps;
    for (key, &count) in integrity.counts.iter().filter(|(key, count)| key.starts_with("lost.") && **count > 0) {
        warnings.push(Warning::Lost { key: key.clone(), count });
        unexplained_gaps = unexplained_gaps.saturating_sub(count);
    }
    if unexplained_gaps > 0 {
        warnings.push(Warning::UnexplainedGaps(unexplained_gaps));
    }
    if integrity.malformed_events > 0 {
        warnings.push(Warning::Undecodable(integrity.malformed_events));
    }
    if integrity.dropped_counter_values > 0 {
        warnings.push(Warning::TooManyCounters(integrity.dropped_counter_values));
    }
    if integrity.has_mixed_rates {
        warnings.push(Warning::MixedRates);
    }
    warnings
}

/// Warnings about the selected samples.
pub fn sample_warnings(trace: &Trace) -> Vec<Warning> {
    let all = sum(&trace.samples).count;
    let mut warnings = Vec::new();
    if trace.sample_kind == SampleKind::ThreadTime {
        warnings.push(Warning::NotCpuTime);
    }
    let cut = percent(sum(trace.samples.iter().filter(|row| row.detail.is_cut)).count, all);
    if cut >= NOTABLE_CUT_PERCENT {
        warnings.push(Warning::CutStacks { percent: cut });
    }
    // The runtime's libraries ship without symbols, and have a hint of their own.
    let mut modules = unnamed_leaves(trace);
    modules.retain(|(module, _)| !module.is_empty() && !is_runtime_library(module));
    let share = percent(modules.iter().map(|(_, samples)| samples).sum(), all);
    if let Some(&(module, _)) = modules.first().filter(|_| share >= NOTABLE_UNNAMED_PERCENT) {
        let has_build_id = trace.nameable_modules.contains(module);
        warnings.push(Warning::NoSymbols { percent: share, module: module.to_owned(), has_build_id });
    }
    warnings.extend(unnamed_scripts(trace, all));
    warnings
}

/// The percentage of samples in unnamed code of the .NET runtime, if that leads and a symbol server could name it.
pub fn unnamed_runtime_percent(trace: &Trace) -> Option<f64> {
    const LEADING_PERCENT: f64 = 25.0;
    let unnamed = unnamed_leaves(trace).into_iter();
    let nameable = unnamed.filter(|(module, _)| is_runtime_library(module) && trace.nameable_modules.contains(*module));
    let samples: u64 = nameable.map(|(_, samples)| samples).sum();
    let named = trace.samples.iter().filter(|row| row.detail.is_leaf_named);
    let hottest_named = ranked(named, |row| trace.leaf(row.site.stack)).first().map_or(0, |(_, total)| total.count);
    let share = percent(samples, sum(&trace.samples).count);
    (share >= LEADING_PERCENT || samples > hottest_named && share >= NOTABLE_UNNAMED_PERCENT).then_some(share)
}

/// The modules in which samples have no name, with their samples. The largest comes first.
fn unnamed_leaves(trace: &Trace) -> Vec<(&str, u64)> {
    let module = |stack| match trace.leaf(stack).map(|leaf| trace.frame(leaf)) {
        // The frame of a GC stands for unnamed ones of the runtime.
        Some(leaf) if leaf.is_named => "libcoreclr.so",
        leaf => leaf.map_or("", |leaf| leaf.module.as_str()),
    };
    let unnamed = trace.samples.iter().filter(|row| !row.detail.is_leaf_named);
    ranked(unnamed, |row| module(row.site.stack)).into_iter().map(|(module, total)| (module, total.count)).collect()
}

/// What a stack's frames show of another runtime.
#[derive(Default, Clone, Copy)]
struct Scripted {
    runtime: Option<OtherRuntime>,
    has_unnamed_code: bool,
    has_python_names: bool,
}

impl Scripted {
    fn called(mut self, frame: &Frame) -> Scripted {
        self.has_unnamed_code |= frame.module == JIT_MAPPING && (frame.name == UNNAMED_CODE || !frame.is_named);
        self.has_python_names |= frame.name.starts_with(PYTHON_FUNCTION);
        if frame.name == PYTHON_INTERPRETER {
            self.runtime = Some(OtherRuntime::Python);
        } else if frame.module.starts_with("libjvm") {
            self.runtime = Some(OtherRuntime::Java);
        } else if frame.module.starts_with("libnode") || frame.name.starts_with("node::") {
            self.runtime = Some(OtherRuntime::Node);
        }
        self
    }

    /// Python generates no code unless it is told to, so its sign is the interpreter alone.
    fn lacks_names(self, process: &Process) -> bool {
        let is_python = self.runtime.or(runtime_by_name(process)) == Some(OtherRuntime::Python);
        !process.is_dotnet && (self.has_unnamed_code || is_python && !self.has_python_names)
    }
}

fn runtime_by_name(process: &Process) -> Option<OtherRuntime> {
    let programs = [("node", OtherRuntime::Node), ("java", OtherRuntime::Java), ("python", OtherRuntime::Python)];
    let program = process.program.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
    programs.into_iter().find(|&(name, _)| name == program).map(|(_, runtime)| runtime)
}

fn unnamed_scripts(trace: &Trace, all_samples: u64) -> Vec<Warning> {
    let mut stacks = vec![Scripted::default(); trace.stacks.id_count()];
    for (stack, caller, frame) in trace.stacks.iter() {
        stacks[stack.index()] = stacks[caller.index()].called(trace.frame(frame));
    }
    let rows =
        || trace.samples.iter().filter(|row| stacks[row.site.stack.index()].lacks_names(trace.process(&row.site)));
    let by_program = ranked(rows(), |row| trace.process(&row.site).name());
    let notable = by_program.into_iter().map(|(name, total)| (name, percent(total.count, all_samples)));
    let notable = notable.filter(|&(_, percent)| percent >= NOTABLE_UNNAMED_PERCENT).take(MOST_UNNAMED_RUNTIMES);
    let warnings = notable.map(|(name, percent)| {
        let runtime = rows()
            .filter(|row| trace.process(&row.site).name() == name)
            .find_map(|row| stacks[row.site.stack.index()].runtime.or(runtime_by_name(trace.process(&row.site))));
        Warning::UnnamedScripts { percent, process: name.to_owned(), runtime: runtime.unwrap_or(OtherRuntime::Unknown) }
    });
    warnings.collect()
}
