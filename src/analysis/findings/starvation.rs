//! The thread pool's workers are blocked, so that work waits for a thread.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief};
use crate::analysis::views::blocked::{Starvation, starvation};
use crate::analysis::words::{counted, number};

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let Some(starved) = starvation(subject.trace, subject.process, &subject.waits) else { return Vec::new() };
    let next = match starved.method {
        Some(_) => subject.report("blocked"),
        None => subject.record("thread-time"),
    };
    let finding = subject.finding("starvation", Rank::Cause, &describe_starvation(&starved), next, json!(starved));
    // Each blocked worker stands for the trace's whole length.
    vec![Finding { impact: starved.mean_blocked_workers.max(1.0), ..finding }]
}

/// A sentence without its subject, which is the process.
fn describe_starvation(starvation: &Starvation<'_>) -> String {
    let sign = match starvation.most_threads {
        Some(threads) => format!(
            "its pool had to grow {}, to {}",
            counted(starvation.forced_growths, "time"),
            counted(threads, "thread")
        ),
        None => "its workers are hardly ever free".to_owned(),
    };
    let place = match starvation.method.zip(starvation.wait) {
        Some((method, wait)) => format!(
            "on average {} are blocked, mostly in {} ({})",
            number(starvation.mean_blocked_workers),
            brief(method),
            wait.label()
        ),
        None => "only --profile thread-time shows where they block".to_owned(),
    };
    format!("suffers thread-pool starvation: {sign}, and {place}")
}
