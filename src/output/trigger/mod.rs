//! Keeps the recent rows in memory, and writes the time around each firing of a condition as a file of its own.

mod condition;
mod history;
mod watch;

use std::fmt;
use std::sync::mpsc::Sender;
use std::time::Duration;

pub use self::condition::{Condition, Test};
use self::history::RowHistory;
use self::watch::{Met, Watch};
use super::file::{FileOptions, FileOutput, Sink};
use super::{Counts, Output, Saved};
use crate::model::{Activity, Pid, ProcessLabel, Timestamp};
use crate::nettrace::vitals::{Trigger, Vital};
use crate::stacks::{NodeId, OpenWait, Origin, OutputRow, RowKind, RowSink, StackTrie};

/// Rates are taken over this long.
const PERIOD: Duration = Duration::from_secs(1);
const HISTORY_BUDGET: usize = 48 << 20;
const SHORTEST_CALM: Duration = Duration::from_secs(2);

/// All that `--when` and its options say.
#[derive(Clone)]
pub struct TriggerOptions {
    pub conditions: Vec<Condition>,
    pub before: Duration,
    pub after: Duration,
    pub max_captures: u32,
}

/// Why a capture has begun.
pub struct Firing {
    trigger: Trigger,
    /// `None` after a signal.
    pub process: Option<ProcessLabel>,
    /// How far back it goes, if that is less than was asked for because the history was full.
    shortened_to: Option<Duration>,
}

impl fmt::Display for Firing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.trigger.condition)?;
        if let Some(process) = &self.process {
            write!(out, " in {process}, with {}", self.trigger.observed)?;
        }
        if let Some(held) = self.shortened_to {
            write!(out, "; only the last {:.0} s fitted in memory (lower --frequency)", held.as_secs_f64())?;
        }
        Ok(())
    }
}

/// The capture that is being written.
struct Capture<S> {
    file: FileOutput<S>,
    end: Timestamp,
}

/// The output of `--when`.
pub struct TriggerOutput<S> {
    options: TriggerOptions,
    file_options: FileOptions,
    sink: S,
    firings: Sender<Firing>,
    watches: Vec<Watch>,
    history: RowHistory,
    /// When the rates in hand began. `None` until sampling has.
    period_start: Option<Timestamp>,
    /// Rows before this have been pushed out of the history for want of room.
    crowded_out_until: Timestamp,
    capture: Option<Capture<S>>,
    /// Those of the captures that have ended.
    counts: Counts,
    captures: u32,
    bytes: u64,
    stopped: Option<Timestamp>,
}

impl<S: Sink + Clone> TriggerOutput<S> {
    pub fn new(
        options: TriggerOptions,
        file_options: FileOptions,
        sink: S,
        firings: Sender<Firing>,
    ) -> TriggerOutput<S> {
        let sample_period = Duration::from_nanos(file_options.period_ns);
        let watch =
            |condition: &Condition| Watch::new(condition.clone(), options.after.max(SHORTEST_CALM), sample_period);
        TriggerOutput {
            watches: options.conditions.iter().map(watch).collect(),
            options,
            file_options,
            sink,
            firings,
            history: RowHistory::default(),
            period_start: None,
            crowded_out_until: Timestamp(0),
            capture: None,
            counts: Counts::default(),
            captures: 0,
            bytes: 0,
            stopped: None,
        }
    }

    /// Makes a row of the firing, so that the file says why it was taken.
    fn fire(&mut self, time: Timestamp, watch: usize, met: Met, stacks: &StackTrie) {
        let condition = self.watches[watch].condition.to_string();
        let vital = Vital::Trigger(Trigger { condition, observed: met.observed });
        let kind = RowKind::Event {
            origin: Origin { process: &met.process, thread: &met.thread, cpu: 0 },
            stack: NodeId::EMPTY,
            schema: &vital.schema(),
            payload: &vital.encode(),
            activity: &Activity::default(),
        };
        self.keep(&OutputRow { time, kind }, stacks);
    }

    /// A firing during a capture is only noted in that one.
    fn keep(&mut self, row: &OutputRow<'_>, stacks: &StackTrie) {
        if let RowKind::Event { origin, schema, payload, .. } = row.kind
            && let Some(Vital::Trigger(trigger)) = Vital::decode(schema, payload)
            && self.capture.is_none()
            && self.captures < self.options.max_captures
        {
            let process = ProcessLabel { pid: origin.process.pid, name: origin.process.name.clone() };
            self.begin_capture(row.time, trigger, Some(process).filter(|process| process.pid != Pid(0)), stacks);
        }
        self.history.write(row, stacks);
        if let Some(capture) = &mut self.capture {
            capture.file.write(row, stacks);
        }
    }

    fn begin_capture(&mut self, time: Timestamp, trigger: Trigger, process: Option<ProcessLabel>, stacks: &StackTrie) {
        let wanted = (time - self.options.before).max(self.file_options.start);
        let start = wanted.max(self.crowded_out_until);
        let shortened_to = (start > wanted).then(|| time.since(start));
        let _ = self.firings.send(Firing { trigger, process, shortened_to });
        self.sink.start_next_file();
        let options = FileOptions { start, ..self.file_options.clone() };
        let mut file = FileOutput::begin_after(self.counts.clone(), options, self.sink.clone());
        file.write(&OutputRow { time: start, kind: RowKind::SamplingBegan }, stacks);
        self.history.play(start, stacks, &mut file);
        self.capture = Some(Capture { file, end: time + self.options.after });
    }

    fn end_capture(&mut self, end: Timestamp, open: &[OpenWait], stacks: &StackTrie) {
        let Some(Capture { mut file, .. }) = self.capture.take() else { return };
        file.stop(end, open, stacks);
        file.finish(stacks);
        if let Some(saved) = file.saved() {
            self.counts = saved.counts.clone();
            self.bytes += saved.bytes;
        }
        self.captures += 1;
    }

    fn is_period_over(&self, now: Timestamp) -> bool {
        self.period_start.is_some_and(|start| now >= start + PERIOD)
    }

    fn end_period(&mut self, now: Timestamp, stacks: &StackTrie) {
        let Some(start) = self.period_start.replace(now) else { return };
        for watch in 0..self.watches.len() {
            for met in self.watches[watch].end_period(start, now) {
                self.fire(now, watch, met, stacks);
            }
        }
        if let Some(last) = self.history.trim(now - self.options.before, HISTORY_BUDGET) {
            self.crowded_out_until = last;
        }
    }
}

impl<S: Sink + Clone> RowSink for TriggerOutput<S> {
    fn write(&mut self, row: &OutputRow<'_>, stacks: &StackTrie) {
        if let RowKind::SamplingBegan = row.kind {
            self.file_options.start = row.time;
            self.period_start = Some(row.time);
            return;
        }
        self.keep(row, stacks);
        for watch in 0..self.watches.len() {
            if let Some(met) = self.watches[watch].see(row) {
                self.fire(row.time, watch, met, stacks);
            }
        }
    }

    fn retire_stacks(&mut self, stacks: &StackTrie) {
        self.history.retire_stacks(stacks);
    }
}

impl<S: Sink + Clone> Output for TriggerOutput<S> {
    fn is_due(&self, now: Timestamp) -> bool {
        let is_capture_due = |capture: &Capture<S>| now >= capture.end || capture.file.is_due(now);
        self.stopped.is_none() && (self.is_period_over(now) || self.capture.as_ref().is_some_and(is_capture_due))
    }

    fn flush(&mut self, now: Timestamp, open: &[OpenWait], stacks: &StackTrie) {
        match &mut self.capture {
            Some(Capture { end, .. }) if now >= *end => {
                let end = *end;
                self.end_capture(end, open, stacks);
            }
            Some(Capture { file, .. }) if file.is_due(now) => file.flush(now, open, stacks),
            _ => {}
        }
        if self.is_period_over(now) {
            self.end_period(now, stacks);
        }
    }

    fn stop(&mut self, end: Timestamp, open: &[OpenWait], stacks: &StackTrie) {
        self.stopped = Some(end);
        if let Some(capture) = &mut self.capture {
            capture.file.stop(end, open, stacks);
        }
    }

    fn finish(&mut self, stacks: &StackTrie) {
        self.end_capture(self.stopped.unwrap_or_default(), &[], stacks);
    }

    fn saved(&self) -> Option<Saved<'_>> {
        let is_full = self.captures >= self.options.max_captures;
        Some(Saved { counts: &self.counts, files: self.captures, bytes: self.bytes, is_full })
    }
}
