//! What `stacks`, `heap` and `dump` share: the choice of a process or a core file, and the line that shows progress.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use indicatif::{ProgressBar, ProgressStyle};

use super::{UsageError, pids, say};
use crate::model::{Pid, printable};
use crate::session::OutputPlan;
use crate::session::inspect::{Progress, Subject};
use crate::source::tracker::{nearest_process_name, processes_named};

const TICK: Duration = Duration::from_millis(250);

/// A running process.
#[derive(clap::Args)]
pub struct ProcessArgs {
    /// The process
    #[arg(short = 'p', long = "process-id", value_name = "PID", value_parser = pids::pid, conflicts_with = "name")]
    pid: Option<Pid>,
    /// The one process with this name or entry assembly
    #[arg(short, long, value_name = "NAME")]
    name: Option<String>,
    /// The subcommands of dotnet-stack, dotnet-gcdump and dotnet-dump.
    #[arg(hide = true)]
    words: Vec<String>,
}

/// A running process, or a core file of one.
#[derive(clap::Args)]
pub struct SubjectArgs {
    #[command(flatten)]
    process: ProcessArgs,
    /// Read a dump from `ucollect dump`, dotnet-dump or the kernel
    #[arg(long, value_name = "FILE", conflicts_with_all = ["pid", "name"])]
    core: Option<PathBuf>,
    /// With --core: the folder that stands for the process's /, for the files that the dump leaves out [default: /]
    #[arg(long, value_name = "DIR", requires = "core")]
    root: Option<PathBuf>,
}

/// The file to write.
#[derive(clap::Args)]
pub struct OutputArgs {
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

impl ProcessArgs {
    /// `verb` is what Microsoft's tool calls this command, and may be typed out of habit.
    pub fn choose(&self, verb: &str) -> anyhow::Result<Subject> {
        self.check_words(verb)?;
        match (self.pid, &self.name) {
            (Some(pid), _) => Subject::process(pid),
            (None, Some(name)) => Subject::process(only_process_named(name)?),
            (None, None) => {
                bail!(UsageError("no process was given\nfix: add -p PID or -n NAME, from `ucollect ps`".into()))
            }
        }
    }

    fn check_words(&self, verb: &str) -> Result<(), UsageError> {
        let mut words = self.words.iter().skip_while(|word| *word == verb);
        let Some(word) = words.next() else { return Ok(()) };
        let file = words.next().map_or("FILE", String::as_str);
        let fix = match word.as_str() {
            "ps" => "run `ucollect ps`".to_owned(),
            "report" => format!("run `ucollect report {file}`"),
            "analyze" => format!("run `ucollect stacks --core {file}` or `ucollect heap --core {file}`"),
            "symbolicate" => {
                "for source lines, record with --inlines and run `ucollect report FILE cpu --lines METHOD`".into()
            }
            _ if word.parse::<u32>().is_ok() => format!("pass -p {word}"),
            _ if word.contains(".gcdump") => format!("run `ucollect report {word}` to read it, or pass -o {word}"),
            _ if Path::new(word).is_file() && !word.ends_with(".dll") => format!("pass --core {word}"),
            _ => format!("pass -n {word}"),
        };
        Err(UsageError(format!("`{word}` is not understood here\nfix: {fix}")))
    }
}

impl SubjectArgs {
    pub fn choose(&self, verb: &str) -> anyhow::Result<Subject> {
        let Some(core) = &self.core else { return self.process.choose(verb) };
        self.process.check_words(verb)?;
        let root = self.root.as_deref().unwrap_or(Path::new("/"));
        if !root.is_dir() {
            let shown = root.display();
            bail!(UsageError(format!(
                "--root {shown} is not a folder\nfix: name the one that holds the process's files"
            )));
        }
        Subject::core(core, root)
    }
}

impl OutputArgs {
    pub fn plan(&self) -> OutputPlan {
        OutputPlan { path: self.output.clone(), force: self.force, ..OutputPlan::default() }
    }
}

fn only_process_named(name: &str) -> anyhow::Result<Pid> {
    match processes_named(name)[..] {
        [pid] => Ok(pid),
        [] => match nearest_process_name(name) {
            Some(nearest) => bail!("no process is named {name}\nfix: pass -n {nearest}, or see `ucollect ps`"),
            None => bail!("no process is named {name}\nfix: `ucollect ps` lists the .NET processes"),
        },
        ref pids => {
            let listed: Vec<String> = pids.iter().map(Pid::to_string).collect();
            bail!("{} processes are named {name}\nfix: pass -p with one of {}", pids.len(), listed.join(", "))
        }
    }
}

/// A line on a terminal that names the step under way, and is wiped at the end. A log gets no such line.
pub struct Steps(ProgressBar);

impl Steps {
    pub fn new() -> Steps {
        let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
        let line = ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        Steps(line)
    }
}

impl Progress for Steps {
    fn step(&mut self, text: &str) {
        if !self.0.is_hidden() {
            self.0.set_message(printable(text).into_owned());
            self.0.enable_steady_tick(TICK);
        }
    }

    fn say(&mut self, text: &str) {
        self.0.suspend(|| {
            for line in text.lines() {
                say(line);
            }
        });
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// As `12 ms` or `1.4 s`.
pub fn describe_pause(pause: Duration) -> String {
    match pause.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.1} s"),
        seconds => format!("{:.0} ms", (1e3 * seconds).ceil()),
    }
}
