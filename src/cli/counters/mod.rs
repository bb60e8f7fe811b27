//! `ucollect counters`: a table that is redrawn on a terminal, and a line for each value elsewhere.

mod args;

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::bail;
use nix::sys::signal::{SigSet, Signal};
use terminal_size::{Height, Width, terminal_size_of};

pub use self::args::Args;
use super::{columns, say};
use crate::dotnet::counter_events::{Counter, CounterValue};
use crate::model::printable;
use crate::source::runtime::counters::{LiveCounters, Update};

/// A runtime sends its events this often.
const POLL_PERIOD: Duration = Duration::from_millis(100);
/// The first values take this long beyond two intervals, which rates need.
const FIRST_VALUE_DELAY: Duration = Duration::from_secs(3);
/// Twice what a runtime sends for Meters by default.
const MOST_SERIES: usize = 2000;

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let selection = args.selection()?;
    let pid = args.process()?;
    let interval = selection.counters.settings.interval;
    let signals = catch_signals()?;
    let mut counters = LiveCounters::start(pid, selection)?;
    let pace = match interval.as_millis() {
        1000 => "once a second".to_owned(),
        _ => format!("every {}", humantime::format_duration(interval)),
    };
    say(&format!("Counters of {}, {pace}. Press Ctrl+C to stop.", counters.process()));
    let outcome = show(&mut counters, &signals, interval, args.duration.unwrap_or(Duration::MAX));
    counters.stop();
    outcome.map(|()| ExitCode::SUCCESS)
}

fn catch_signals() -> anyhow::Result<Receiver<()>> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    signals.thread_block()?;
    let (sender, caught) = mpsc::channel();
    std::thread::Builder::new().spawn(move || signals.wait().map(|_| sender.send(())))?;
    Ok(caught)
}

fn show(
    counters: &mut LiveCounters,
    signals: &Receiver<()>,
    interval: Duration,
    length: Duration,
) -> anyhow::Result<()> {
    let title = counters.process().to_string();
    let began = Instant::now();
    let mut table = std::io::stdout().is_terminal().then(Table::default);
    let mut warnings = Vec::new();
    let mut awaits_first_value = true;
    while signals.recv_timeout(POLL_PERIOD) == Err(RecvTimeoutError::Timeout) {
        let has_ended = counters.has_ended();
        let mut values = Vec::new();
        for update in counters.take_updates() {
            match update {
                Update::Value(value) => values.push(value),
                Update::Problem(problem) => {
                    say(&format!("warning: {title}: {problem}"));
                    warnings.push(format!("warning: {problem}"));
                }
                Update::Damaged => {
                    bail!("cannot read what {title} sends\nfix: check that it runs .NET 6 or later");
                }
            }
        }
        if !values.is_empty() {
            awaits_first_value = false;
            let text = match &mut table {
                Some(table) => {
                    table.add(values);
                    table.screen(&title, &warnings)
                }
                None => values.iter().map(|value| line(value, interval)).collect::<Vec<_>>().join("\n"),
            };
            if !columns::print(&text)? {
                break;
            }
        }
        let is_over = began.elapsed() >= length;
        if awaits_first_value && (is_over || began.elapsed() > 2 * interval + FIRST_VALUE_DELAY) {
            awaits_first_value = false;
            say("No value yet. Names must match exactly, and a Meter reports once it has been used.");
        }
        if has_ended {
            say(&format!("{title} has ended."));
        }
        if has_ended || is_over {
            break;
        }
    }
    Ok(())
}

/// The time, provider, counter, value and unit, with tabs between them.
fn line(CounterValue { counter, value }: &CounterValue, interval: Duration) -> String {
    let spell = if interval.subsec_millis() == 0 {
        humantime::format_rfc3339_seconds
    } else {
        humantime::format_rfc3339_millis
    };
    let time = spell(SystemTime::now()).to_string();
    let cells = [time, counter.provider.clone(), counter.label(), rounded(*value), counter.unit.clone()];
    cells.each_ref().map(|cell| printable(cell)).join("\t")
}

/// Keeps four significant digits, and every digit before the point.
fn rounded(value: f64) -> String {
    let decimals = (3.0 - value.abs().log10().floor()).clamp(0.0, 9.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

/// What a terminal shows.
#[derive(Default)]
struct Table(BTreeMap<Counter, Series>);

/// A summary of one counter's values so far.
struct Series {
    last: f64,
    least: f64,
    most: f64,
    sum: f64,
    count: f64,
}

impl Table {
    fn add(&mut self, values: Vec<CounterValue>) {
        for CounterValue { counter, value } in values {
            if let Some(series) = self.0.get_mut(&counter) {
                series.last = value;
                series.least = series.least.min(value);
                series.most = series.most.max(value);
                series.sum += value;
                series.count += 1.0;
            } else if self.0.len() < MOST_SERIES {
                self.0.insert(counter, Series { last: value, least: value, most: value, sum: value, count: 1.0 });
            }
        }
    }

    /// Goes to the top of the screen and clears it. The cursor's look and the terminal's modes are left alone.
    fn screen(&self, title: &str, warnings: &[String]) -> String {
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
        let mut lines: Vec<_> = warnings.iter().map(|text| printable(text).to_string()).collect();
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
