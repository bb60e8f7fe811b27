//! What `report` and `convert` share: the choice of what to read, reading it, and writing results.

mod progress;

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, bail};

use self::progress::ReadingProgress;
use super::network::DebugFileArgs;
use super::timeline::Loaded;
use super::{UsageError, pids, units};
use crate::analysis::timeline::{self, ClockTime, Input, Period, Request};
use crate::analysis::{EventVisitor, Filter, Options, Trace};
use crate::model::Pid;

const MAX_SUGGESTIONS: usize = 8;
const MAX_NAMED_PATHS: usize = 3;
const STANDARD_INPUT: &str = "standard input";

/// The options that choose a part of a trace.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Filters")]
pub struct Selection {
    /// Only this process; may repeat
    #[arg(short = 'p', long = "process-id", value_name = "PID", value_delimiter = ',', value_parser = pids::pid)]
    pids: Vec<Pid>,
    /// Only processes of this name, or with this entry assembly; may repeat
    #[arg(short = 'n', long = "name", value_name = "NAME")]
    names: Vec<String>,
    /// Only the thread with this id, or the threads of this name; may repeat
    #[arg(short = 't', long = "thread", value_name = "TID|NAME")]
    threads: Vec<String>,
    /// Start this long into the trace: 12.5, 500ms, 1m30s or hh:mm:ss
    #[arg(long, value_name = "T", value_parser = parse_time)]
    from: Option<Duration>,
    /// End this long into the trace
    #[arg(long, value_name = "T", value_parser = parse_time)]
    to: Option<Duration>,
    /// Start at this clock time: 03:10, '2026-12-26 03:10', RFC 3339 or '10m ago'
    #[arg(long, value_name = "CLOCK", value_parser = parse_clock, allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["from", "to"])]
    since: Option<ClockTime>,
    /// End at this clock time
    #[arg(long, value_name = "CLOCK", value_parser = parse_clock, allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["from", "to"])]
    until: Option<ClockTime>,
    /// Only the time between this event's Start and Stop, such as WorkloadActual
    #[arg(long, value_name = "EVENT")]
    during: Option<String>,
    /// Show full names, with signatures and tiers, and every unnamed frame
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    debug_files: DebugFileArgs,
}

impl Selection {
    /// These leave out `--since` and `--until`, which do not apply to a baseline.
    pub fn options(&self) -> anyhow::Result<Options> {
        if self.to.is_some_and(|to| to <= self.from.unwrap_or_default()) {
            bail!(UsageError("--to is not after --from\nfix: give both as times from the start of the trace".into(),));
        }
        let filter = Filter {
            pids: self.pids.clone(),
            names: self.names.clone(),
            threads: self.threads.clone(),
            from: self.from,
            to: self.to,
            during: self.during.clone(),
        };
        Ok(Options {
            filter,
            is_raw: self.raw,
            find_debug_file: Some(self.debug_files.finder()?),
            ..Options::default()
        })
    }
}

fn parse_clock(text: &str) -> Result<ClockTime, String> {
    ClockTime::parse(text, &jiff::ZonedDateTime::now())
}

/// A duration, or plain seconds as reports print them.
fn parse_time(text: &str) -> Result<Duration, String> {
    match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|_| "it counts from the start of the trace".into()),
        Err(_) if text.contains('0') && text.chars().all(|c| "0:.msh ".contains(c)) => Ok(Duration::ZERO),
        Err(_) => units::duration(text),
    }
}

pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// The file's name without its folder.
pub fn display_name(path: &Path) -> String {
    if is_standard_stream(path) {
        STANDARD_INPUT.into()
    } else {
        path.file_name().unwrap_or(path.as_os_str()).display().to_string()
    }
}

/// What a heading calls these paths.
pub fn title(paths: &[PathBuf]) -> String {
    match paths {
        [path] => display_name(path),
        [first, rest @ ..] => format!("{} and {} more", display_name(first), rest.len()),
        [] => String::new(),
    }
}

/// `ucollect report PATH...`, as it can be typed.
pub fn report_command(paths: &[PathBuf]) -> String {
    format!("ucollect report {}", as_arguments(paths))
}

fn as_arguments(paths: &[PathBuf]) -> String {
    if paths.len() > MAX_NAMED_PATHS || paths.iter().any(|path| is_standard_stream(path)) {
        return if paths.len() > 1 { "FILES" } else { "FILE" }.into();
    }
    paths.iter().map(|path| quoted(path)).collect::<Vec<_>>().join(" ")
}

/// The path as one word for a shell.
pub fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+:@,=".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Reads all that the paths hold as one timeline, and makes sure that the filter selects something in it.
pub fn read_all(
    paths: &[PathBuf],
    selection: &Selection,
    options: &Options,
    wants_chart: bool,
    visitor: Option<EventVisitor<'_>>,
) -> anyhow::Result<Loaded> {
    let period = Period { since: selection.since.clone(), until: selection.until.clone() };
    read_period(paths, &period, options, wants_chart, visitor)
}

/// Reads one path, whatever the clock, as a baseline is read.
pub fn read_baseline(path: &Path, options: &Options) -> anyhow::Result<Loaded> {
    read_period(&[path.to_owned()], &Period::default(), options, false, None)
}

fn read_period(
    paths: &[PathBuf],
    period: &Period,
    options: &Options,
    wants_chart: bool,
    visitor: Option<EventVisitor<'_>>,
) -> anyhow::Result<Loaded> {
    if paths.is_empty() || paths.iter().filter(|path| is_standard_stream(path)).count() > 1 {
        bail!(UsageError("there is no trace to read\nfix: name files, folders or archives, and `-` only once".into()));
    }
    let inputs = paths.iter().map(|path| open(path)).collect::<anyhow::Result<_>>()?;
    // A listing shows its own progress, perhaps in a pager.
    let mut progress = ReadingProgress::new(visitor.is_none());
    let request = Request { options, period, wants_chart, progress: &mut |done, total| progress.update(done, total) };
    let (trace, timeline) = timeline::read(inputs, request, visitor)?;
    check_selection(&trace, &options.filter, &title(paths))?;
    trace.check_during()?;
    Ok(Loaded { trace, timeline })
}

fn open(path: &Path) -> anyhow::Result<Input> {
    if is_standard_stream(path) {
        if io::stdin().is_terminal() {
            bail!(UsageError("`-` reads a trace from standard input\nfix: pipe one in, or name a file".into()));
        }
        return Ok(Input::Stream(io::stdin().as_fd().try_clone_to_owned()?.into(), STANDARD_INPUT.into()));
    }
    let is_stream = fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir());
    if !is_stream {
        return Ok(Input::Path(path.to_owned()));
    }
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| anyhow!("cannot open {name}: {error}\nfix: name a .nettrace file"))?;
    Ok(Input::Stream(file, name))
}

fn check_selection(trace: &Trace, filter: &Filter, file: &str) -> anyhow::Result<()> {
    if filter.chooses_processes() && trace.selected_processes().next().is_none() {
        let mut processes: Vec<_> = trace.processes.iter().filter(|process| process.pid != 0).collect();
        processes.sort_by_key(|process| std::cmp::Reverse(process.all_samples));
        let names: Vec<_> = processes.iter().take(MAX_SUGGESTIONS).map(|process| process.label()).collect();
        let is_count = filter.names.iter().any(|name| name.parse::<u32>().is_ok());
        let hint = if is_count { "-n takes a name and --top a number of rows; " } else { "" };
        bail!("no process in {file} fits -p or -n\nfix: {hint}its busiest processes are {}", names.join(", "));
    }
    let threads = || trace.threads.iter().filter(|thread| trace.processes[thread.process].is_selected);
    if !filter.threads.is_empty() && !threads().any(|thread| filter.admits_thread(thread)) {
        let named = threads().filter(|thread| thread.tid != 0).map(|thread| format!("{} {}", thread.tid, thread.name));
        let names: Vec<_> = named.take(MAX_SUGGESTIONS).map(|name| name.trim_end().to_owned()).collect();
        bail!(
            "no thread in {file} fits --thread\nfix: give a thread's id or its whole name, such as {}",
            names.join(", ")
        );
    }
    if filter.from.is_some_and(|from| !from.is_zero()) && trace.window.is_empty() {
        bail!(
            "{file} ends before --from\nfix: give a time from the start of the trace, which lasts {:.1} s, \
             or a clock time with --since",
            trace.length as f64 / 1e9
        );
    }
    Ok(())
}

/// Writes a result to stdout. A pipe that closes early, as under `head`, is no failure.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    quietly(write(&mut out).and_then(|()| out.flush()))
}

pub fn quietly(outcome: io::Result<()>) -> anyhow::Result<()> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => bail!("cannot write the result: {error}"),
        _ => Ok(()),
    }
}

/// The path without the extensions of a trace and its archive.
pub fn without_extensions(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    let known = ["gz", "zip", "tar", "tgz", "nettrace"];
    while path.extension().is_some_and(|extension| known.iter().any(|it| extension.eq_ignore_ascii_case(it))) {
        path.set_extension("");
    }
    path
}

#[test]
fn times_are_read_as_people_type_them() {
    for (text, seconds) in [
        ("12.5", 12.5),
        (" 2 ", 2.0),
        ("500ms", 0.5),
        ("1.5s", 1.5),
        ("1m 30s", 90.0),
        ("0s", 0.0),
        ("00:00:01:30.5", 90.5),
    ] {
        assert_eq!(parse_time(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
    }
    for text in ["", "1,5", "-1", "inf", "NaN", "1:2:3:4:5", "soon"] {
        assert!(parse_time(text).is_err(), "{text}");
    }
}
