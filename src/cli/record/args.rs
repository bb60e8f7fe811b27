//! The options of a recording.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::{ArgGroup, Args, value_parser};

use super::triggers::TriggerArgs;
use crate::cli::convert::{Format, format_parser};
use crate::cli::network::{PushArgs, SymbolServerArgs};

use super::values::{buffer_size, frequency, max_size, period};
use crate::cli::pids::{PidList, pid_list};
use crate::cli::{UsageError, units};
use crate::dotnet::Selection;
use crate::session::{OutputPlan, RecordingOptions, default_frequency};
use crate::source::runtime::{Rundown, Transport};
use crate::source::sampler::SamplerKind;
use crate::source::tracepoints::{ResolveError, Tracepoints};
use crate::source::tracker::{Cgroup, Targets};

const TARGETS: &str = "What to record (choose one; -p, -n and --cgroup can be mixed)";
const DATA: &str = "What to collect";
const FILE: &str = "The trace";
const METHOD: &str = "How to collect it";

// The command line of a recording. A doc comment would replace the help's first line.
#[derive(Args)]
#[command(group(ArgGroup::new("several_files").args(["rotate", "when"])))]
pub struct RecordArgs {
    /// Every process; inside a PID namespace, every process in it
    #[arg(long, help_heading = TARGETS, conflicts_with_all = ["pids", "names", "cgroup", "launched"])]
    all: bool,
    /// A process, by its PID; may repeat
    #[arg(short = 'p', long = "process-id", value_name = "PID", num_args = 1.., value_parser = pid_list, help_heading = TARGETS)]
    pids: Vec<PidList>,
    /// Every process with this name or entry assembly, later arrivals too; may repeat
    #[arg(short = 'n', long = "name", value_name = "NAME", help_heading = TARGETS)]
    names: Vec<String>,
    /// Every process in this cgroup and below it
    #[arg(long, value_name = "PATH", help_heading = TARGETS)]
    cgroup: Option<PathBuf>,
    /// Run a command, and record it and its descendants from their start
    #[arg(last = true, value_name = "COMMAND", help_heading = TARGETS, conflicts_with_all = ["pids", "names", "cgroup"])]
    pub launched: Vec<OsString>,

    /// Profiles, from `ucollect list-profiles` [default: dotnet-common,cpu-sampling]
    #[arg(long, value_name = "A,B", help_heading = DATA)]
    profile: Vec<String>,
    /// .NET event providers, each as Name[:keywords[:level[:key=value;...]]]
    #[arg(long, value_name = "A,B", help_heading = DATA)]
    providers: Vec<String>,
    /// Keywords of the runtime's own provider, such as gc+exception
    #[arg(long, value_name = "A+B", help_heading = DATA)]
    clrevents: Option<String>,
    /// The level for --clrevents [default: informational]
    #[arg(long, value_name = "LEVEL", help_heading = DATA)]
    clreventlevel: Option<String>,
    /// Kernel tracepoints, such as sched:sched_process_exec,block:*
    #[arg(long, value_name = "A,B", help_heading = DATA)]
    perf_events: Vec<String>,
    /// Meters and EventCounters, such as System.Runtime
    #[arg(long, value_name = "A,B", help_heading = DATA)]
    counters: Vec<String>,
    /// How often the counters report, down to 100ms [default: 1s]
    #[arg(long, value_name = "T", value_parser = period, requires = "counters", help_heading = DATA)]
    counter_interval: Option<Duration>,
    /// Samples for each CPU second [default: 999, or 199 for the requests profile without cpu-sampling]
    #[arg(long, value_name = "HZ", value_parser = frequency, help_heading = DATA)]
    frequency: Option<u32>,

    /// The file to write [default: HOST_yyyyMMdd_HHmmss.nettrace]
    #[arg(short, long, value_name = "FILE", help_heading = FILE)]
    output: Option<PathBuf>,
    /// Afterwards, also write it in this format, as `ucollect convert` does
    #[arg(long, ignore_case = true, value_parser = second_format(), conflicts_with = "rotate", help_heading = FILE)]
    pub format: Option<SecondFormat>,
    /// Replace the file if it exists
    #[arg(long, help_heading = FILE)]
    force: bool,
    /// Stop after this long: 30s, 5m or dd:hh:mm:ss [default: at Ctrl+C, SIGTERM or SIGHUP]
    #[arg(long, value_name = "T", value_parser = units::duration, help_heading = FILE)]
    duration: Option<Duration>,
    /// Stop at this size, or with --rotate start the next file; 0 means no limit
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = max_size, help_heading = FILE)]
    max_size: u64,
    /// Start a new, self-contained file every T
    #[arg(long, value_name = "T", value_parser = period, help_heading = FILE)]
    rotate: Option<Duration>,
    /// With --rotate or --when, keep only the last N files, those of earlier runs with this name included
    #[arg(long, value_name = "N", requires = "several_files", value_parser = value_parser!(u32).range(1..), help_heading = FILE)]
    keep: Option<u32>,

    /// How .NET events arrive
    #[arg(long, value_enum, ignore_case = true, default_value = "auto", help_heading = METHOD)]
    transport: Transport,
    /// How stacks are taken
    #[arg(long, value_enum, ignore_case = true, default_value = "auto", help_heading = METHOD)]
    sampler: SamplerKind,
    /// Whether to ask a runtime to list the code that it compiled earlier, which can pause it
    #[arg(long, value_enum, ignore_case = true, default_value = "auto", help_heading = METHOD)]
    rundown: Rundown,
    /// Another directory to look for debug files in; may repeat
    #[arg(long, value_name = "DIR", help_heading = METHOD)]
    symbols: Vec<PathBuf>,
    /// Add inlined frames and source lines where there is DWARF, and source lines where there is a portable PDB
    #[arg(long, help_heading = METHOD)]
    inlines: bool,
    /// Kernel buffers for each CPU [default: 2MiB for samples, 16MiB with waits, 8MiB for events]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size, help_heading = METHOD)]
    buffer_size: Option<usize>,
    /// The most that each .NET process may buffer of its events [default: as its threads and its free memory allow]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size, help_heading = METHOD)]
    runtime_buffer: Option<usize>,
    #[command(flatten, next_help_heading = METHOD)]
    symbol_servers: SymbolServerArgs,
    #[command(flatten)]
    triggers: TriggerArgs,
    #[command(flatten)]
    push: PushArgs,
}

/// What `--format` asks for beside the trace. `nettrace` asks for nothing more.
#[derive(Clone, Copy)]
pub struct SecondFormat(pub Option<Format>);

fn second_format() -> impl TypedValueParser<Value = SecondFormat> {
    format_parser(true).map(SecondFormat)
}

impl RecordArgs {
    pub fn into_options(self) -> anyhow::Result<RecordingOptions> {
        let usage = |text: String| anyhow::Error::new(UsageError(text));
        let names: Vec<String> = self.names.iter().map(|name| name.trim().to_owned()).collect();
        if !self.all && self.pids.is_empty() && names.is_empty() && self.cgroup.is_none() && self.launched.is_empty() {
            return Err(usage(
                "nothing to record was given\nfix: add --all, -p PID, -n NAME, --cgroup PATH or -- COMMAND".into(),
            ));
        }
        if names.iter().any(String::is_empty) {
            return Err(usage("-n was given an empty name\nfix: pass a name from `ucollect ps` or `ps -e`".into()));
        }
        if let Some(missing) = self.symbols.iter().find(|directory| !directory.is_dir()) {
            return Err(usage(format!(
                "--symbols {} is not a directory\nfix: name the one that holds the debug files",
                missing.display()
            )));
        }
        let (keywords, level) = (self.clrevents.as_deref(), self.clreventlevel.as_deref());
        let has_perf_events = !self.perf_events.is_empty();
        let mut selection =
            Selection::parse(&self.profile, &self.providers, keywords, level, &self.counters, has_perf_events)
                .map_err(|error| usage(error.to_string()))?;
        if let Some(interval) = self.counter_interval {
            selection.set_counter_interval(interval);
        }
        let triggers = self.triggers.options(&selection)?;
        let push = self.push.options()?;
        if push.is_some() && !selection.cpu_sampling && !selection.thread_time && selection.providers.is_empty() {
            return Err(usage("--push has nothing to send\nfix: add --profile cpu-sampling".into()));
        }
        let rotates = self.rotate.is_some() || triggers.is_some();
        let writes_file = push.is_none() || self.output.is_some();
        if !writes_file && (rotates || self.format.is_some()) {
            return Err(usage("with --push, a file is written only if it is named\nfix: add -o FILE".into()));
        }
        if selection.thread_time && self.sampler == SamplerKind::Perf {
            return Err(usage("the thread-time profile needs the BPF sampler\nfix: leave out --sampler perf".into()));
        }
        let tracepoints = Tracepoints::resolve(&self.perf_events).map_err(|error| match error {
            ResolveError::Unknown { .. } => usage(error.to_string()),
            _ => error.into(),
        })?;
        let cgroup = self.cgroup.as_deref().map(Cgroup::find).transpose()?;
        let pids = self.pids.into_iter().flat_map(|list| list.0).collect();
        // A command's own arguments may hold secrets.
        let options = std::env::args_os().skip(1).take_while(|word| word != "--");
        Ok(RecordingOptions {
            targets: Targets { all: self.all, pids, names, cgroup, ancestor: None },
            frequency: self.frequency.unwrap_or(default_frequency(&selection)),
            selection,
            tracepoints,
            sampler: self.sampler,
            transport: self.transport,
            buffer_bytes: self.buffer_size,
            runtime_buffer_bytes: self.runtime_buffer,
            rundown: self.rundown,
            push,
            triggers,
            attachments: self.triggers.then,
            symbol_servers: self.symbol_servers.for_recording()?,
            is_glance: false,
            symbol_dirs: self.symbols,
            with_inlines: self.inlines,
            duration: self.duration,
            max_size: Some(self.max_size).filter(|&size| size > 0),
            rotate: self.rotate,
            output: writes_file.then(|| OutputPlan {
                path: self.output,
                force: self.force,
                rotates,
                keep: self.keep.map(|keep| keep as usize),
                memory: None,
            }),
            options_text: options.collect::<Vec<_>>().join(" ".as_ref()).to_string_lossy().into_owned(),
        })
    }
}
