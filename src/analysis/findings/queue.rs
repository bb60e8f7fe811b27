//! Work piles up in the thread pool's queue.

use std::ops::Range;

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{FEWEST_SAMPLES, Subject, brief};
use crate::analysis::figures::{ratio, seconds};
use crate::analysis::vitals::{LEAST_BACKLOG, QueueLook};
use crate::analysis::words::{count, number};

/// A queue is notable once it has held one of these lengths for so many nanoseconds.
const NOTABLE: [(u64, u64); 3] = [(1000, 0), (100, 150_000_000), (LEAST_BACKLOG, 1_000_000_000)];
/// The counters that a recording without looks at the queue may have.
const COUNTERS: [&str; 2] = ["dotnet.thread_pool.queue.length", "threadpool-queue-length"];
/// The queue may have grown at any time since the look before.
const LOOK_INTERVAL: u64 = 100_000_000;
/// A process that used less than this was not held up by computing.
const BUSY_CPUS: f64 = 0.5;

/// A time throughout which the queue was long.
struct Episode {
    span: Range<u64>,
    peak: QueueLook,
    /// Unknown if there is only one look to go by.
    cpus: Option<f64>,
}

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let from_counters = looks_from_counters(subject);
    let is_from_counters = subject.process.vitals.queue.is_empty();
    let looks = if is_from_counters { &from_counters } else { &subject.process.vitals.queue };
    let notable = NOTABLE.iter().flat_map(|&(length, lasting)| {
        episodes(subject, looks, length).into_iter().filter(move |it| it.span.end - it.span.start >= lasting)
    });
    let Some(Episode { span, peak, cpus }) = notable.max_by_key(|it| (it.peak.length, it.span.end - it.span.start))
    else {
        return Vec::new();
    };
    let around = span.start.saturating_sub(LOOK_INTERVAL)..span.end;
    let cpus = cpus.filter(|_| subject.has_cpu_samples() && !is_from_counters);
    let busy_cpus = cpus.filter(|&cpus| cpus >= BUSY_CPUS);
    let samples = subject.rows_among(&subject.trace.backlog_samples);
    let method = busy_cpus.and_then(|_| subject.dominant_method(samples, FEWEST_SAMPLES));
    let (cause, next) = match busy_cpus {
        Some(cpus) => {
            let place = method.map(|method| format!(", mostly in {}", brief(method))).unwrap_or_default();
            (format!(", while it kept {cpus:.1} CPUs busy{place}"), subject.report_of("cpu", around))
        }
        None => {
            let next = match subject.waits[..] {
                [] => subject.record("dotnet-common,cpu-sampling,thread-time"),
                _ => subject.report_of("blocked", around),
            };
            (cpus.map_or("", |_| ", while its workers were blocked or had no CPU").to_owned(), next)
        }
    };
    let length = span.end - span.start;
    let text = format!(
        "had up to {} work items queued for its thread pool at {} s, in a backlog that lasted {} s{cause}",
        count(peak.length),
        number(seconds(peak.time)),
        number((seconds(length) * 10.0).ceil() / 10.0),
    );
    let fields =
        json!({ "peak": peak.length, "at_seconds": seconds(peak.time), "seconds": seconds(length), "method": method });
    let finding = subject.finding("queue", Rank::Cause, &text, next, fields);
    // Below the starvation or the lock that may explain it.
    vec![Finding { impact: subject.share_of_trace(length).clamp(0.04, 0.5), span: Some(span), ..finding }]
}

fn looks_from_counters(subject: &Subject<'_>) -> Vec<QueueLook> {
    let mut counters = subject.process.counters.iter();
    let series = counters.find(|(it, _)| it.provider == "System.Runtime" && COUNTERS.contains(&it.name.as_str()));
    let points = series.into_iter().flat_map(|(_, points)| points);
    points.map(|&(time, value)| QueueLook { time, length: value as u64, samples: 0 }).collect()
}

/// The times in which the queue held at least `least` items.
fn episodes(subject: &Subject<'_>, looks: &[QueueLook], least: u64) -> Vec<Episode> {
    let trace = subject.trace;
    let last_moment = subject.process.exited.unwrap_or(u64::MAX).min(trace.window.end);
    let mut episodes = Vec::new();
    let mut next = 0;
    for run in looks.chunk_by(|a, b| (a.length >= least) == (b.length >= least)) {
        next += run.len();
        let first = run[0];
        let Some(&peak) = run.iter().rev().max_by_key(|look| look.length).filter(|_| first.length >= least) else {
            continue;
        };
        let end = looks.get(next).map_or(last_moment, |look| look.time).max(first.time);
        // By the look that ends it, the workers have been busy with the backlog itself.
        let last = run.last().filter(|last| last.time > first.time).or(looks.get(next));
        let cpus = last.map(|last| {
            let busy = last.samples.saturating_sub(first.samples).saturating_mul(trace.sample_period);
            ratio(busy as f64, last.time.saturating_sub(first.time) as f64)
        });
        episodes.push(Episode { span: first.time..end, peak, cpus });
    }
    episodes
}
