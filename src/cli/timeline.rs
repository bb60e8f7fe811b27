//! Words a timeline: its files and clock times, its gaps, and its chart of CPU over time.

use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use crate::analysis::clock::{Clock, Precision};
use crate::analysis::timeline::{self, Column, Timeline, TimelineWarning};
use crate::analysis::{SampleKind, Trace, views};
use crate::model::plural;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MOST_GAPS: usize = 3;
const MOST_HOSTS: usize = 3;
const MOST_WARNINGS: usize = 5;

/// A trace, with the files that it was read from.
pub struct Loaded {
    pub trace: Trace,
    pub timeline: Timeline,
}

/// The `timeline` of a report's JSON. Its times are in RFC 3339.
#[derive(Serialize)]
pub struct TimelineJson<'a> {
    since: String,
    until: String,
    hosts: Vec<&'a str>,
    files: Vec<SpanJson<'a>>,
    gaps: Vec<SpanJson<'a>>,
    /// Seconds from the start, and how many CPUs were busy from then on; null in a gap.
    cpu: Vec<(f64, Option<f64>)>,
}

/// A file or a gap.
#[derive(Serialize)]
struct SpanJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    host: &'a str,
    since: String,
    until: String,
    seconds: f64,
}

impl Loaded {
    pub fn json(&self) -> TimelineJson<'_> {
        let Loaded { trace, timeline } = self;
        let clock = Clock::local(&trace.started);
        let describe = |name, host, span: &Range<u64>| SpanJson {
            name,
            host,
            since: clock.spell(span.start, Precision::Exact),
            until: clock.spell(span.end, Precision::Exact),
            seconds: length(span).as_secs_f64(),
        };
        let point =
            |column: Column| (column.span.start as f64 / 1e9, column.cpus.map(|cpus| (cpus * 1e3).round() / 1e3));
        TimelineJson {
            since: clock.spell(trace.window.start, Precision::Exact),
            until: clock.spell(trace.window.end, Precision::Exact),
            hosts: timeline.hosts().into_iter().collect(),
            files: timeline.files.iter().map(|file| describe(Some(&file.name), &file.host, &file.span)).collect(),
            gaps: timeline.gaps(&trace.window).iter().map(|gap| describe(None, gap.host, &gap.span)).collect(),
            cpu: timeline::cpu_columns(trace).into_iter().map(point).collect(),
        }
    }

    /// What goes under a report's heading. One short file needs none of it.
    pub fn lines(&self) -> Vec<String> {
        let Loaded { trace, timeline } = self;
        if !trace.speaks_clock_time {
            return Vec::new();
        }
        let clock = Clock::local(&trace.started);
        let hosts = Vec::from_iter(timeline.hosts());
        let origin = match hosts.len() {
            0 => String::new(),
            1..=MOST_HOSTS => format!(" of {}", hosts.join(", ")),
            count => format!(" of {count} hosts"),
        };
        let files = plural(timeline.files.len() as u64, "file", "files");
        let mut lines =
            vec![format!("{}, from {files}{origin}", clock.spell_span(&trace.window, Precision::DateAndTime))];
        lines.extend(chart(trace, &clock));

        let mut gaps = timeline.gaps(&trace.window);
        let unlisted = gaps.len().saturating_sub(MOST_GAPS);
        gaps.sort_by_key(|gap| std::cmp::Reverse(length(&gap.span)));
        gaps.truncate(MOST_GAPS);
        gaps.sort_by_key(|gap| gap.span.start);
        for gap in gaps {
            let place = if hosts.len() > 1 { format!(" on {}", gap.host) } else { String::new() };
            let span = clock.spell_span(&gap.span, clock.precision_within(&trace.window));
            lines.push(format!("Gap{place}: nothing was recorded for {}, from {span}", spell_length(&gap.span)));
        }
        if unlisted > 0 {
            lines.push(format!("{} in --json", plural(unlisted as u64, "shorter gap is", "shorter gaps are")));
        }
        lines
    }

    /// What is missing from the files, and from the trace that they make.
    pub fn warnings(&self, shows_samples: bool) -> Vec<String> {
        let all = &self.timeline.warnings;
        let mut warnings: Vec<_> = all.iter().take(MOST_WARNINGS).map(word_warning).collect();
        if all.len() > MOST_WARNINGS {
            warnings.push(format!("{} more files are left out, in whole or in part", all.len() - MOST_WARNINGS));
        }
        warnings.extend(views::warnings::warnings(&self.trace).iter().map(ToString::to_string));
        if shows_samples {
            warnings.extend(views::warnings::sample_warnings(&self.trace).iter().map(ToString::to_string));
        }
        warnings
    }
}

fn word_warning(warning: &TimelineWarning) -> String {
    match warning {
        TimelineWarning::Skipped { name, problem } => format!("{name} is left out: {problem}"),
        TimelineWarning::Overlap { name } => {
            format!("{name} overlaps an earlier file; a process that is in both is counted from that one until it ends")
        }
        TimelineWarning::RepeatedTime { option, chosen } => {
            let moment = Clock::local(&chosen.to_string()).spell(0, Precision::DateAndTime);
            format!("the time of {option} comes more than once, and is taken as {moment}; add a date for another")
        }
    }
}

fn chart(trace: &Trace, clock: &Clock) -> Option<String> {
    let columns = timeline::cpu_columns(trace);
    let recorded = columns.iter().filter_map(|column| Some((column.cpus?, column.span.start)));
    let (peak, peak_time) = recorded.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let bar = |cpus: f64| BARS[(cpus / peak * (BARS.len() - 1) as f64).round() as usize];
    let bars: String = columns.iter().map(|column| column.cpus.map_or(' ', bar)).collect();
    let (title, unit) = if trace.sample_kind == SampleKind::Cpu { ("CPU", "CPUs") } else { ("Threads", "threads") };
    Some(format!(
        "{title} {bars}  peak {peak:.2} {unit} at {}",
        clock.spell(peak_time, clock.precision_within(&trace.window))
    ))
}

fn length(span: &Range<u64>) -> Duration {
    Duration::from_nanos(span.end.saturating_sub(span.start))
}

fn spell_length(span: &Range<u64>) -> String {
    match length(span) {
        short if short.as_secs() < 60 => format!("{:.1} s", short.as_secs_f64()),
        long => humantime::format_duration(Duration::from_secs(long.as_secs())).to_string(),
    }
}
