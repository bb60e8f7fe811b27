//! `ucollect counters`: a table that is redrawn on a terminal, and a line for each value elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant, SystemTime};

use anyhow::bail;
use nix::sys::signal::{SigSet, Signal};
use terminal_size::{Height, Width, terminal_size_of};

use super::{UsageError, columns, say};
use crate::dotnet::CounterFilter;
use crate::dotnet::counter_events::{Counter, CounterValue};
use crate::model::{Pid, printable};
use crate::nettrace::reader::ReadError;
use crate::source::runtime::counters::{LiveCounters, RUNTIME_COUNTERS, Update};

/// An interval's values arrive together, so the table is drawn this long after the first of them.
const DRAW_DELAY: Duration = Duration::from_millis(200);
/// Rates need two intervals.
const FIRST_VALUE_DUE: Duration = Duration::from_secs(4);
/// Twice what a runtime sends for Meters.
const MOST_SERIES: usize = 2000;

#[derive(clap::Args)]
pub struct Args {
    /// The .NET process to watch
    #[arg(short = 'p', long = "process-id", value_name = "PID", value_parser = super::record::pid)]
    pid: Pid,
    /// Meters and EventCounter sources, each as Name or Name[counter,counter]
    #[arg(long, value_name = "A,B", default_value = RUNTIME_COUNTERS)]
    counters: Vec<String>,
}

enum Message {
    Update(Update),
    Interrupted,
}

impl From<Update> for Message {
    fn from(update: Update) -> Message {
        Message::Update(update)
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let filter = CounterFilter::parse(&args.counters).map_err(|error| UsageError(error.to_string()))?;
    if filter == CounterFilter::default() {
        bail!(UsageError(format!("--counters names nothing\nfix: give a name, such as {RUNTIME_COUNTERS}")));
    }
    let (sender, messages) = mpsc::sync_channel(256);
    forward_signals(sender.clone())?;
    let counters = LiveCounters::start(args.pid, filter, sender)?;
    let title = format!("{} ({})", counters.name, args.pid);
    say(&format!("Counters of {title}, once a second. Press Ctrl+C to stop."));
    let outcome = show(messages, &title);
    counters.stop();
    outcome.map(|()| ExitCode::SUCCESS)
}

fn forward_signals(sender: SyncSender<Message>) -> anyhow::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    signals.thread_block()?;
    std::thread::Builder::new().spawn(move || signals.wait().map(|_| sender.send(Message::Interrupted).is_ok()))?;
    Ok(())
}

fn show(messages: Receiver<Message>, title: &str) -> anyhow::Result<()> {
    let mut table = std::io::IsTerminal::is_terminal(&std::io::stdout()).then(Table::default);
    let mut complaints = BTreeSet::new();
    let (mut has_values, mut due) = (false, Some(Instant::now() + FIRST_VALUE_DUE));
    loop {
        let wait = due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        let message = if wait.is_zero() { Err(RecvTimeoutError::Timeout) } else { messages.recv_timeout(wait) };
        match message {
            Ok(Message::Update(Update::Value(value))) => {
                due = due.filter(|_| has_values);
                has_values = true;
                if let Some(table) = &mut table {
                    table.add(value);
                    due.get_or_insert(Instant::now() + DRAW_DELAY);
                } else if !columns::print(&line(&value))? {
                    return Ok(());
                }
            }
            Ok(Message::Update(Update::Complaint(text))) => {
                if complaints.insert(text) {
                    say(&format!("warning: {title}: {text}"));
                }
            }
            Ok(Message::Update(Update::Ended(Ok(()) | Err(ReadError::Truncated { .. } | ReadError::Io(_))))) => {
                say(&format!("{title} has ended."));
                return Ok(());
            }
            Ok(Message::Update(Update::Ended(Err(error)))) => {
                bail!("cannot read what {title} sends: {error}\nfix: check that it runs .NET 6 or later");
            }
            Ok(Message::Interrupted) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => {
                due = None;
                match table.as_ref().filter(|_| has_values) {
                    Some(table) => drop(columns::print(&table.screen(title, &complaints))?),
                    None => say("No value yet. Names must match exactly, and a Meter reports once it has been used."),
                }
            }
        }
    }
}

/// The time, provider, counter, value and unit, with tabs between them.
fn line(CounterValue { counter, value }: &CounterValue) -> String {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let cells = [time, counter.provider.clone(), counter.label(), rounded(*value), counter.unit.clone()];
    cells.each_ref().map(|cell| printable(cell)).join("\t")
}

/// Keeps four significant digits, and every digit before the point.
fn rounded(value: f64) -> String {
    let decimals = (3.0 - value.abs().log10().floor()).clamp(0.0, 9.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

#[derive(Default)]
struct Table(BTreeMap<Counter, Series>);

struct Series {
    last: f64,
    least: f64,
    most: f64,
    sum: f64,
    count: f64,
}

impl Table {
    fn add(&mut self, CounterValue { counter, value }: CounterValue) {
        if let Some(series) = self.0.get_mut(&counter) {
            (series.last, series.least, series.most) = (value, series.least.min(value), series.most.max(value));
            (series.sum, series.count) = (series.sum + value, series.count + 1.0);
        } else if self.0.len() < MOST_SERIES {
            self.0.insert(counter, Series { last: value, least: value, most: value, sum: value, count: 1.0 });
        }
    }

    /// Goes to the top of the screen and clears it. The cursor's look and the terminal's modes are left alone.
    fn screen(&self, title: &str, complaints: &BTreeSet<&str>) -> String {
        let (Width(width), Height(height)) = terminal_size_of(std::io::stdout()).unwrap_or((Width(160), Height(100)));
        let mut rows = vec![["NOW", "MIN", "MEAN", "MAX", "UNIT", title].map(str::to_owned)];
        let mut provider = None;
        for (counter, series) in &self.0 {
            if provider.replace(&counter.provider) != Some(&counter.provider) {
                rows.push(["", "", "", "", "", &counter.provider].map(str::to_owned));
            }
            let [now, least, mean, most] =
                [series.last, series.least, series.sum / series.count, series.most].map(rounded);
            rows.push([now, least, mean, most, counter.unit.clone(), format!("  {}", counter.label())]);
        }
        let mut lines: Vec<_> = complaints.iter().map(|text| format!("warning: {text}")).collect();
        lines.extend(columns::align(&rows, &[0, 1, 2, 3]));
        let room = usize::from(height).saturating_sub(1).max(2);
        if lines.len() > room {
            let hidden = lines.drain(room - 1..).len();
            lines.push(format!("{hidden} more rows: choose fewer with --counters 'Name[counter,counter]'"));
        }
        let fitted: Vec<String> = lines.iter().map(|line| line.chars().take(width.into()).collect()).collect();
        format!("\x1b[H\x1b[J{}", fitted.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_keep_their_whole_part_and_four_digits() {
        let shown = [0.0, 12.0, 100.0, -0.000_123_456, 12.345_6, 123_456_789.4].map(super::rounded);
        assert_eq!(shown, ["0", "12", "100", "-0.0001235", "12.35", "123456789"]);
    }
}
