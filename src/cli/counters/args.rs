//! The command line of `ucollect counters`, which takes that of `dotnet-counters monitor`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use clap::value_parser;

use crate::cli::{UsageError, units};
use crate::dotnet::{CounterFilter, MeterSettings, SHORTEST_COUNTER_INTERVAL, Selection};
use crate::model::Pid;
use crate::source::runtime::counters::RUNTIME_COUNTERS;
use crate::source::runtime::runtimes_named;

// A doc comment would replace the help's first line.
#[derive(clap::Args)]
pub struct Args {
    /// The .NET process to watch
    #[arg(short = 'p', long = "process-id", value_name = "PID", value_parser = crate::cli::pids::pid)]
    pid: Option<Pid>,
    /// The same, by its entry assembly
    #[arg(short = 'n', long, conflicts_with = "pid")]
    name: Option<String>,
    /// Meters and EventCounter sources, each as Name or Name[counter,counter] [default: System.Runtime]
    #[arg(long, value_name = "A,B")]
    counters: Vec<String>,
    /// How often values come, down to 100ms [default: 1s]
    #[arg(long, visible_alias = "counter-interval", value_name = "T", value_parser = interval)]
    refresh_interval: Option<Duration>,
    /// Stop after this long: 30s, 5m or dd:hh:mm:ss [default: at Ctrl+C]
    #[arg(long, value_name = "T", value_parser = units::duration)]
    pub duration: Option<Duration>,
    /// The most series that the runtime reports of its Meters [default: 1000]
    #[arg(long, alias = "maxTimeSeries", value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 30))]
    max_time_series: Option<u32>,
    /// The most histograms among them [default: 10]
    #[arg(long, alias = "maxHistograms", value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 30))]
    max_histograms: Option<u32>,
    #[command(flatten)]
    habits: Habits,
}

// What dotnet-counters takes besides. Most of it is refused with the line to type.
#[derive(clap::Args)]
struct Habits {
    // Its subcommand, then names of counters.
    #[arg(hide = true)]
    words: Vec<String>,
    #[arg(hide = true, short, long)]
    output: Option<PathBuf>,
    #[arg(hide = true, long)]
    format: Option<String>,
    #[arg(hide = true, long, alias = "dport")]
    diagnostic_port: Option<String>,
    #[arg(hide = true, long = "showDeltas")]
    show_deltas: bool,
    #[arg(hide = true, last = true)]
    launched: Vec<OsString>,
}

impl Args {
    pub fn selection(&self) -> anyhow::Result<Selection> {
        let mut lists = self.counters.clone();
        let words = self.habits.words.iter().skip_while(|word| ["monitor", "collect"].contains(&word.as_str()));
        lists.extend(words.cloned());
        if lists.is_empty() {
            lists.push(RUNTIME_COUNTERS.to_owned());
        }
        if let Some(refusal) = self.refusal(&lists.join(",")) {
            bail!(UsageError(refusal));
        }
        let mut filter = CounterFilter::parse(&lists).map_err(|error| UsageError(error.to_string()))?;
        if filter.is_empty() {
            bail!(UsageError(format!("--counters names nothing\nfix: give a name, such as {RUNTIME_COUNTERS}")));
        }
        let usual = MeterSettings::default();
        filter.settings = MeterSettings {
            interval: self.refresh_interval.unwrap_or(usual.interval),
            max_series: self.max_time_series.unwrap_or(usual.max_series),
            max_histograms: self.max_histograms.unwrap_or(usual.max_histograms),
        };
        Ok(Selection::of_counters(filter).map_err(|error| UsageError(error.to_string()))?)
    }

    pub fn process(&self) -> anyhow::Result<Pid> {
        let Some(name) = &self.name else {
            let missing = "no process was given\nfix: add -p PID or -n NAME, from `ucollect ps`";
            return Ok(self.pid.ok_or_else(|| UsageError(missing.to_owned()))?);
        };
        match runtimes_named(name)[..] {
            [pid] => Ok(pid),
            [] => bail!("no .NET process is named '{name}'\nfix: choose one that `ucollect ps` lists"),
            ref pids => {
                let choices: Vec<_> = pids.iter().map(|pid| format!("-p {pid}")).collect();
                bail!("{} processes are named '{name}'\nfix: choose one: {}", pids.len(), choices.join(", "))
            }
        }
    }

    fn refusal(&self, counters: &str) -> Option<String> {
        let habits = &self.habits;
        let target = match (self.pid, &self.name) {
            (Some(pid), _) => format!("-p {pid}"),
            (None, Some(name)) => format!("-n '{name}'"),
            (None, None) => "-p PID".to_owned(),
        };
        let subcommand = habits.words.first().map(String::as_str);
        let (cause, fix) = if subcommand == Some("ps") {
            ("processes have a subcommand of their own", "ucollect ps".to_owned())
        } else if subcommand == Some("list") {
            ("only a running process knows its counters", format!("ucollect counters {target} --counters '*'"))
        } else if !habits.launched.is_empty() {
            let command: Vec<_> = habits.launched.iter().map(|word| word.to_string_lossy()).collect();
            ("only a recording starts a command", format!("ucollect --counters '{counters}' -- {}", command.join(" ")))
        } else if habits.diagnostic_port.is_some() {
            ("ucollect finds a process's socket by itself, in containers too", format!("ucollect counters {target}"))
        } else if subcommand == Some("collect") || habits.output.is_some() || habits.format.is_some() {
            let fix = format!("ucollect counters {target} --counters '{counters}' > counters.tsv");
            ("values are saved by redirecting them, a line for each, with tabs", fix)
        } else if habits.show_deltas {
            (
                "the table has each counter's least, mean and greatest value, and no deltas",
                format!("ucollect counters {target}"),
            )
        } else {
            return None;
        };
        Some(format!("{cause}\nfix: {fix}"))
    }
}

/// A bare number is seconds.
fn interval(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let interval = seconds.map_or_else(|| units::duration(text), Ok)?;
    if (SHORTEST_COUNTER_INTERVAL..=Duration::from_secs(86_400)).contains(&interval) {
        Ok(interval)
    } else {
        Err("a runtime reports at intervals from 100ms to 24h".to_owned())
    }
}
