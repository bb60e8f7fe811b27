//! The options of a recording.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use clap::{ArgAction, Args, value_parser};

use super::summary::{Terminal, print_summary};
use super::{UsageError, report_error, units};
use crate::dotnet::Selection;
use crate::model::Pid;
use crate::session::check::{Status, preflight};
use crate::session::launch::Launch;
use crate::session::{self, Observer, OutputPlan, RecordingOptions};
use crate::source::runtime::{Rundown, Transport};
use crate::source::sampler::SamplerKind;
use crate::source::tracepoints::{ResolveError, Tracepoints};
use crate::source::tracker::{Cgroup, Targets};

pub const DEFAULT_FREQUENCY: u32 = 999;
const TARGETS: &str = "What to record (choose one; -p, -n and --cgroup can be mixed)";
const DATA: &str = "What to collect";
const FILE: &str = "The trace";
const METHOD: &str = "How to collect it";

#[derive(Args)]
pub struct RecordArgs {
    /// Every process; inside a PID namespace, every process in it
    #[arg(long, help_heading = TARGETS, conflicts_with_all = ["pids", "names", "cgroup", "launched"])]
    all: bool,
    /// A process, by its PID; may repeat
    #[arg(short = 'p', long = "process-id", value_name = "PID", value_delimiter = ',', value_parser = pid, help_heading = TARGETS)]
    pids: Vec<Pid>,
    /// Every process with this name or entry assembly, later arrivals too; may repeat
    #[arg(short = 'n', long = "name", value_name = "NAME", help_heading = TARGETS)]
    names: Vec<String>,
    /// Every process in this cgroup and below it
    #[arg(long, value_name = "PATH", help_heading = TARGETS)]
    cgroup: Option<PathBuf>,
    /// Run a command, and record it and its descendants from their start
    #[arg(last = true, value_name = "COMMAND", help_heading = TARGETS, conflicts_with_all = ["pids", "names", "cgroup"])]
    launched: Vec<OsString>,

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
    /// Samples for each CPU second
    #[arg(long, value_name = "HZ", default_value_t = DEFAULT_FREQUENCY, value_parser = frequency, help_heading = DATA)]
    frequency: u32,

    /// The file to write [default: HOST_yyyyMMdd_HHmmss.nettrace]
    #[arg(short, long, value_name = "FILE", help_heading = FILE)]
    output: Option<PathBuf>,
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
    #[arg(long, value_name = "T", value_parser = rotation, help_heading = FILE)]
    rotate: Option<Duration>,
    /// With --rotate, keep only the last N files
    #[arg(long, value_name = "N", requires = "rotate", value_parser = value_parser!(u32).range(1..), help_heading = FILE)]
    keep: Option<u32>,

    /// How .NET events arrive
    #[arg(long, value_enum, ignore_case = true, default_value = "auto", help_heading = METHOD)]
    transport: Transport,
    /// How stacks are taken
    #[arg(long, value_enum, ignore_case = true, default_value = "auto", help_heading = METHOD)]
    sampler: SamplerKind,
    /// Ask for the names of code compiled earlier; false skips the one step that can pause a target
    /// [default: true, except for a process that keeps unloading assemblies]
    #[arg(long, value_name = "true|false", action = ArgAction::Set, ignore_case = true)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true, help_heading = METHOD)]
    rundown: Option<bool>,
    /// Another directory to look for debug files in; may repeat
    #[arg(long, value_name = "DIR", help_heading = METHOD)]
    symbols: Vec<PathBuf>,
    /// Add inlined frames and source lines where there is DWARF
    #[arg(long, help_heading = METHOD)]
    inlines: bool,
    /// Kernel buffers for each CPU [default: 2MiB for samples, 8MiB for events]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size, help_heading = METHOD)]
    buffer_size: Option<usize>,
}

pub fn pid(text: &str) -> Result<Pid, String> {
    let pid = text.trim().parse().ok().filter(|&pid| pid > 0);
    pid.map(Pid).ok_or_else(|| "a PID is a number above 0; for a name, use -n".into())
}

fn frequency(text: &str) -> Result<u32, String> {
    let hertz = text.to_lowercase().trim().trim_end_matches("hz").trim().parse().ok();
    hertz.filter(|hertz| (1..=50_000).contains(hertz)).ok_or_else(|| "give a whole number from 1 to 50000".into())
}

fn max_size(text: &str) -> Result<u64, String> {
    let size = units::size(text)?;
    if size == 0 || size >= 16 << 10 { Ok(size) } else { Err("give 16KiB or more, or 0 for no limit".into()) }
}

fn buffer_size(text: &str) -> Result<usize, String> {
    let size = units::size(text)? as usize;
    if (4 << 10..=1 << 30).contains(&size) {
        Ok(size)
    } else {
        Err("give a size from 4KiB to 1GiB, with its unit".into())
    }
}

fn rotation(text: &str) -> Result<Duration, String> {
    let period = units::duration(text)?;
    if period >= Duration::from_millis(100) { Ok(period) } else { Err("give 100ms or more".into()) }
}

pub fn run(args: RecordArgs) -> anyhow::Result<ExitCode> {
    let command = args.launched.clone();
    let plan = args.into_plan()?;
    let mut terminal = Terminal::new(&plan, !command.is_empty());
    run_preflight(&mut terminal)?;
    warn_of_frequency(&plan, &mut terminal);
    let mut launch = (!command.is_empty()).then(|| Launch::prepare(&command)).transpose()?;
    let recorded = session::record(plan, launch.as_mut(), &mut terminal).and_then(|mut summary| {
        print_summary(&summary, &terminal);
        summary.failure.take().map_or(Ok(()), Err)
    });
    match (launch.filter(|_| terminal.has_started()), recorded) {
        (None, recorded) => recorded.map(|()| ExitCode::SUCCESS),
        (Some(launch), Ok(())) => Ok(launch.finish()),
        (Some(launch), Err(error)) => {
            let status = report_error(&error);
            launch.finish();
            Ok(status)
        }
    }
}

/// Fails if nothing could be recorded.
pub fn run_preflight(observer: &mut dyn Observer) -> anyhow::Result<()> {
    for check in preflight() {
        let text = format!("{}\nfix: {}", check.detail, check.fix.unwrap_or_default());
        match check.status {
            Status::Fail => bail!(text),
            Status::Warn => observer.warn(&text),
            Status::Ok => {}
        }
    }
    Ok(())
}

fn warn_of_frequency(plan: &RecordingOptions, observer: &mut dyn Observer) {
    let allowed = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").unwrap_or_default();
    if let Some(allowed) = allowed.trim().parse::<u32>().ok().filter(|&allowed| allowed < plan.frequency) {
        observer.warn(&format!(
            "the kernel will throttle sampling to {allowed} Hz (kernel.perf_event_max_sample_rate), so CPU times will read low\n\
             fix: pass --frequency {allowed}"
        ));
    }
    if !(950..=1050).contains(&plan.frequency) {
        observer
            .warn("PerfView's times assume about 1000 samples a second; its shares, and `ucollect report`, stay right");
    }
}

impl RecordArgs {
    fn into_plan(self) -> anyhow::Result<RecordingOptions> {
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
        let selection =
            Selection::parse(&self.profile, &self.providers, keywords, level, &self.counters, has_perf_events)
                .map_err(|error| usage(error.to_string()))?;
        if selection.thread_time && self.sampler == SamplerKind::Perf {
            return Err(usage("the thread-time profile needs the BPF sampler\nfix: leave out --sampler perf".into()));
        }
        let tracepoints = Tracepoints::resolve(&self.perf_events).map_err(|error| match error {
            ResolveError::Unknown { .. } => usage(error.to_string()),
            _ => error.into(),
        })?;
        let cgroup = self.cgroup.as_deref().map(Cgroup::find).transpose()?;
        // A command's own arguments may hold secrets.
        let options = std::env::args_os().skip(1).take_while(|word| word != "--");
        Ok(RecordingOptions {
            targets: Targets { all: self.all, pids: self.pids, names, cgroup, ancestor: None },
            selection,
            tracepoints,
            sampler: self.sampler,
            transport: self.transport,
            frequency: self.frequency,
            buffer_bytes: self.buffer_size,
            rundown: match self.rundown {
                None => Rundown::IfSafe,
                Some(true) => Rundown::Always,
                Some(false) => Rundown::Never,
            },
            symbol_dirs: self.symbols,
            with_inlines: self.inlines,
            duration: self.duration,
            max_size: Some(self.max_size).filter(|&size| size > 0),
            rotate: self.rotate,
            output: OutputPlan {
                path: self.output,
                force: self.force,
                rotates: self.rotate.is_some(),
                keep: self.keep.map(|keep| keep as usize),
                memory: None,
            },
            options_text: options.collect::<Vec<_>>().join(" ".as_ref()).to_string_lossy().into_owned(),
        })
    }
}

#[derive(Args)]
pub struct ReplayArgs {
    capture: PathBuf,
    #[arg(short, long)]
    output: PathBuf,
}

pub fn replay(args: ReplayArgs) -> anyhow::Result<ExitCode> {
    let replayed = session::replay(&args.capture, OutputPlan { path: Some(args.output), ..Default::default() })?;
    println!("{}", serde_json::json!({ "samples": replayed.samples, "cpu_seconds": replayed.cpu_time.as_secs_f64() }));
    Ok(ExitCode::SUCCESS)
}
