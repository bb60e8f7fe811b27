//! What `report` and `convert` share: the choice of what to read, reading it, and writing results.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};

use super::{UsageError, record, say, units};
use crate::analysis::{self, EventVisitor, Filter, Options, Trace};
use crate::model::Pid;
use crate::nettrace::reader::ReadError;

const MAX_SUGGESTIONS: usize = 8;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Selection {
    /// Only this process; may repeat
    #[arg(short = 'p', long = "process-id", value_name = "PID", value_delimiter = ',', value_parser = record::pid)]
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
    /// Only the time between this event's Start and Stop, such as WorkloadActual
    #[arg(long, value_name = "EVENT")]
    during: Option<String>,
    /// Show full names, with signatures and tiers, and every unnamed frame
    #[arg(long)]
    raw: bool,
}

impl Selection {
    pub fn options(&self) -> Result<Options, UsageError> {
        if self.to.is_some_and(|to| to <= self.from.unwrap_or_default()) {
            return Err(UsageError(
                "--to is not after --from\nfix: give both as times from the start of the trace".into(),
            ));
        }
        let Selection { pids, names, threads, from, to, during, raw } = self;
        let (pids, names, threads) = (pids.clone(), names.clone(), threads.clone());
        let filter = Filter { pids, names, threads, from: *from, to: *to, during: during.clone() };
        Ok(Options { filter, is_raw: *raw, ..Options::default() })
    }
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
        "standard input".into()
    } else {
        path.file_name().unwrap_or_default().display().to_string()
    }
}

/// Reads a trace, and makes sure that the filter selects something in it.
pub fn read(path: &Path, options: &Options, watcher: Option<EventVisitor<'_>>) -> anyhow::Result<Trace> {
    let shown = if is_standard_stream(path) { display_name(path) } else { path.display().to_string() };
    // A listing shows its own progress, perhaps in a pager.
    let file = Progress::open(path, watcher.is_none())?;
    let input = analysis::unpack(file).map_err(|error| anyhow!("cannot read {shown}: {error}"))?;
    let trace = analysis::load(input, options, watcher).map_err(|error| {
        let fix = match error {
            ReadError::Version(_) => "use a newer ucollect",
            _ => "copy the file again, or record again",
        };
        anyhow!("cannot read {shown}: {error}\nfix: {fix}")
    })?;
    check_selection(&trace, &options.filter, &shown)?;
    trace.check_during()?;
    Ok(trace)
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
            "{file} ends before --from\nfix: give a time from the start of the trace, which lasts {:.1} s",
            trace.length as f64 / 1e9
        );
    }
    Ok(())
}

/// Reads a file, and says how far it has come once that takes long.
struct Progress {
    input: Box<dyn Read>,
    size: Option<u64>,
    position: u64,
    /// A terminal's line is rewritten often, and a log gets a new one seldom.
    is_terminal: bool,
    due: Option<Instant>,
    has_shown: bool,
}

impl Progress {
    fn open(path: &Path, is_shown: bool) -> anyhow::Result<Progress> {
        let (input, size): (Box<dyn Read>, _) = if is_standard_stream(path) {
            if io::stdin().is_terminal() {
                bail!(UsageError("`-` reads a trace from standard input\nfix: pipe one in, or name a file".into()));
            }
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(path)
                .map_err(|error| anyhow!("cannot open {}: {error}\nfix: {}", path.display(), open_fix(&error)))?;
            let metadata = file.metadata()?;
            if metadata.is_dir() {
                bail!("{} is a folder\nfix: name one .nettrace file", path.display());
            }
            (Box::new(file), Some(metadata.len()).filter(|&size| size > 0))
        };
        let is_terminal = io::stderr().is_terminal();
        let due = is_shown.then(|| Instant::now() + Duration::from_secs(if is_terminal { 1 } else { 5 }));
        Ok(Progress { input, size, position: 0, is_terminal, due, has_shown: false })
    }

    fn show(&mut self) {
        let text = match self.size {
            Some(size) => format!("Reading: {}%", (self.position.saturating_mul(100) / size).min(100)),
            None => format!("Reading: {} MB", self.position / 1_000_000),
        };
        if self.is_terminal {
            let _ = write!(io::stderr(), "{text}\r");
        } else {
            say(&text);
        }
        self.has_shown = true;
        self.due = Some(Instant::now() + Duration::from_millis(if self.is_terminal { 200 } else { 5000 }));
    }
}

fn open_fix(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "a trace is readable by its owner alone, so use sudo or chown it",
        _ => "name a .nettrace file, before the view if there is one",
    }
}

impl Read for Progress {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.position += count as u64;
        if self.due.is_some_and(|due| Instant::now() >= due) {
            self.show();
        }
        Ok(count)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.has_shown && self.is_terminal {
            let _ = write!(io::stderr(), "\x1b[K");
        }
    }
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
    while path
        .extension()
        .is_some_and(|it| ["gz", "zip", "nettrace"].iter().any(|known| it.eq_ignore_ascii_case(known)))
    {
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
