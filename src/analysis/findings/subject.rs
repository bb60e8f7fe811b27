//! One process, as a finding looks at it.

use std::borrow::Cow;
use std::ops::Range;

use serde_json::Value;

use super::finding::{Finding, Rank};
use crate::analysis::clock::{Clock, Precision};
use crate::analysis::ending::Thrown;
use crate::analysis::figures::{method_name, ranked, ratio, seconds, sum};
use crate::analysis::frame::FrameId;
use crate::analysis::timeline::busiest_span;
use crate::analysis::trace::{Process, Row, Sample, SampleKind, Trace, Wait};
use crate::analysis::words::clipped;

const NAME_WIDTH: usize = 60;
/// Fewer name no method.
pub const FEWEST_SAMPLES: u64 = 20;
const MILLISECOND: u64 = 1_000_000;

/// A selected process with its rows.
pub struct Subject<'a> {
    pub trace: &'a Trace,
    pub index: usize,
    pub process: &'a Process,
    pub samples: Vec<&'a Row<Sample>>,
    pub waits: Vec<&'a Row<Wait>>,
    pub exceptions: Vec<&'a Row<Thrown>>,
    pub contentions: Vec<&'a Row<()>>,
    /// No other process is selected.
    pub is_alone: bool,
    report: &'a str,
    /// The trace has other processes, so a command must name this one.
    needs_pid: bool,
}

impl<'a> Subject<'a> {
    pub fn all(trace: &'a Trace, report: &'a str) -> Vec<Subject<'a>> {
        // The rows about the recording itself have PID 0.
        let is_subject = |process: &Process| process.is_selected && process.pid != 0 && !process.is_collector;
        let is_alone = trace.processes.iter().filter(|process| is_subject(process)).count() == 1;
        let needs_pid = trace.processes.iter().filter(|process| process.pid != 0).count() > 1;
        let subjects = trace.processes.iter().enumerate().map(|(index, process)| Subject {
            trace,
            index,
            process,
            samples: Vec::new(),
            waits: Vec::new(),
            exceptions: Vec::new(),
            contentions: Vec::new(),
            is_alone,
            report,
            needs_pid,
        });
        let mut subjects: Vec<_> = subjects.collect();
        for row in &trace.samples {
            subjects[row.site.process as usize].samples.push(row);
        }
        for row in &trace.waits {
            subjects[row.site.process as usize].waits.push(row);
        }
        for row in &trace.exceptions {
            subjects[row.site.process as usize].exceptions.push(row);
        }
        for row in &trace.contentions {
            subjects[row.site.process as usize].contentions.push(row);
        }
        subjects.retain(|subject| is_subject(subject.process));
        subjects
    }

    /// `predicate` is the sentence without its subject, which is the process, and without its full stop.
    pub fn finding(&self, kind: &'static str, rank: Rank, predicate: &str, next: String, fields: Value) -> Finding<'a> {
        Finding {
            kind,
            host: &self.process.host,
            pid: self.process.pid,
            process: self.process.name(),
            text: format!("{} {predicate}.", self.process.label()),
            next,
            fields,
            rank,
            impact: 0.0,
            process_index: self.index,
            span: None,
        }
    }

    /// The command that shows a view of this process, over the time that was asked for.
    pub fn report(&self, view: &str) -> String {
        self.report_of(view, self.trace.window.clone())
    }

    pub fn report_of(&self, view: &str, span: Range<u64>) -> String {
        let mut command = format!("{} {view}", self.report);
        if self.needs_pid {
            command += &format!(" -p {}", self.process.pid);
        }
        let is_part = self.trace.is_excerpt || span != (0..self.trace.length);
        // A flight recorder deletes files, and with them the start that seconds would count from.
        if self.trace.speaks_clock_time && is_part {
            let clock = Clock::local(&self.trace.started);
            let [since, until] = [span.start, span.end + MILLISECOND].map(|time| clock.spell(time, Precision::Exact));
            return format!("{command} --since {since} --until {until}");
        }
        // Rounded outwards, to hundredths of a second.
        if span.start > 0 {
            command += &format!(" --from {}", (span.start / 10_000_000) as f64 / 100.0);
        }
        if span.end < self.trace.length {
            command += &format!(" --to {}", (span.end / 10_000_000 + 1) as f64 / 100.0);
        }
        command
    }

    /// When nearly all of these rows happened, unless that is throughout.
    pub fn span_of<T: 'a>(&self, rows: impl Iterator<Item = &'a Row<T>>) -> Option<Range<u64>> {
        busiest_span(self.trace, rows.map(|row| (row.site.slice, row.total.amount.max(row.total.count))))
    }

    /// The same, for things that have a time and a weight.
    pub fn span_of_times(&self, weights: impl Iterator<Item = (u64, u64)>) -> Option<Range<u64>> {
        let slice = |time: u64| time.saturating_sub(self.trace.window.start) / self.trace.slice_length;
        busiest_span(self.trace, weights.map(|(time, weight)| (slice(time).try_into().unwrap_or(u16::MAX), weight)))
    }

    /// The command that records this process again, with more.
    pub fn record(&self, profiles: &str) -> String {
        format!("sudo ucollect -p {} --profile {profiles} --duration 30s", self.process.pid)
    }

    pub fn method(&self, frame: Option<FrameId>) -> &'a str {
        method_name(self.trace, frame)
    }

    /// Its seconds on a CPU. `None` if the trace has no such samples.
    pub fn cpu_seconds(&self) -> Option<f64> {
        let samples = sum(self.samples.iter().copied()).count;
        self.has_cpu_samples().then(|| seconds(samples.saturating_mul(self.trace.sample_period)))
    }

    pub fn has_cpu_samples(&self) -> bool {
        self.trace.sample_kind == SampleKind::Cpu && !self.trace.samples.is_empty()
    }

    /// Its own method with the most samples, and that method's percentage of them.
    pub fn hottest(&self) -> Option<(&'a str, f64)> {
        let all = sum(self.samples.iter().copied()).count;
        let own = ranked(self.samples.iter().copied().filter(|row| row.site.own.is_some()), |row| row.site.own);
        own.first().map(|&(own, total)| (self.method(own), ratio(100.0 * total.count as f64, all as f64)))
    }

    /// Those of a trace's rows that are of this process.
    pub fn rows_among<T>(&self, rows: &'a [Row<T>]) -> impl Iterator<Item = &'a Row<T>> + Clone {
        rows.iter().filter(|row| row.site.process as usize == self.index)
    }

    /// The own method that has most of these rows, unless they are too few to tell.
    pub fn dominant_method<T: 'a>(
        &self,
        rows: impl Iterator<Item = &'a Row<T>> + Clone,
        fewest: u64,
    ) -> Option<&'a str> {
        let all = sum(rows.clone()).count;
        let (own, total) = ranked(rows, |row| row.site.own).into_iter().max_by_key(|(_, total)| total.count)?;
        (own.is_some() && 2 * total.count > all && all >= fewest).then(|| self.method(own))
    }

    /// Nanoseconds as a share of the trace's length.
    pub fn share_of_trace(&self, nanoseconds: u64) -> f64 {
        ratio(seconds(nanoseconds), self.trace.seconds())
    }
}

/// A name that fits into a sentence.
pub fn brief(name: &str) -> Cow<'_, str> {
    clipped(name, NAME_WIDTH)
}

/// A type's name without its namespace.
pub fn brief_type(name: &str) -> Cow<'_, str> {
    let generic_arguments = name.find('[').unwrap_or(name.len());
    brief(&name[name[..generic_arguments].rfind('.').map_or(0, |dot| dot + 1)..])
}
