//! Says what to record where a trace cannot answer the likely question.

use super::finding::Finding;
use super::idle_start::idle_start;
use super::memory_growth::total_rise;
use super::subject::Subject;
use crate::analysis::figures::sum;
use crate::analysis::trace::Trace;
use crate::analysis::views::warnings::unnamed_runtime_percent;
use crate::analysis::words::{megabytes, whole_percent};

/// Below this share of one CPU, what the samples show is unlikely to be why a program is slow.
const IDLE_CPUS: f64 = 0.25;
const WEB_SERVER: &str = "Microsoft.AspNetCore.";
const ENOUGH_GCS: usize = 6;
const MOST_ABOUT_MEMORY: usize = 2;

/// Whole sentences.
pub fn advice(trace: &Trace, findings: &[Finding<'_>], command: &str) -> Vec<String> {
    let subjects = Subject::all(trace, command);
    let busiest = subjects.iter().max_by_key(|subject| sum(subject.samples.iter().copied()).count);
    let about_start = busiest.and_then(idle_start);
    let about_time = about_start.or_else(|| busiest.filter(|_| findings.is_empty()).and_then(unexplained_time));
    let about_memory = subjects.iter().filter_map(|subject| unexplained_memory(subject, findings));
    let about_names = unnamed_runtime_percent(trace).map(|percent| {
        let share = whole_percent(percent);
        format!(
            "{share} of samples are in unnamed code of the runtime: to name it, run {command} --symbol-server microsoft"
        )
    });
    about_time.into_iter().chain(about_memory.take(MOST_ABOUT_MEMORY)).chain(about_names).collect()
}

fn unexplained_time(subject: &Subject<'_>) -> Option<String> {
    let (trace, label) = (subject.trace, subject.process.label());
    let is_web_server = subject
        .samples
        .iter()
        .any(|row| trace.code_frames(row.site.stack).any(|frame| trace.frame(frame).module.starts_with(WEB_SERVER)));
    if is_web_server && trace.requests.first_start(subject.index).is_none() {
        return Some(format!(
            "{label} serves requests, and a slow one need not use the CPU: to time them, record with --profile requests."
        ));
    }
    let cpus = subject.cpu_seconds()? / trace.seconds_of(subject.process);
    (!is_web_server && cpus < IDLE_CPUS && trace.waits.is_empty()).then(|| {
        let share = whole_percent(100.0 * cpus);
        format!("{label} used only {share} of a CPU: to see where it waits, record with --profile thread-time.")
    })
}

/// Until a GC runs, new garbage looks like a leak.
fn unexplained_memory(subject: &Subject<'_>, findings: &[Finding<'_>]) -> Option<String> {
    let process = subject.process;
    let is_explained = findings.iter().any(|it| it.process_index == subject.index && it.kind == "memory-growth");
    if is_explained || !process.is_dotnet || process.gc.collections.len() >= ENOUGH_GCS {
        return None;
    }
    Some(format!(
        "{} grew by {}, with too few GCs to tell garbage from a leak: record for longer, or compare two \
         `ucollect heap` snapshots.",
        process.label(),
        megabytes(total_rise(subject)?.bytes())
    ))
}
