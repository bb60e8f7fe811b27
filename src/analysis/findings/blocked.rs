//! A method waits long in a way that no program wants.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief};
use crate::analysis::figures::{ranked, seconds};
use crate::analysis::waiting::WaitKind;
use crate::analysis::words::number;

pub const KIND: &str = "blocked";
/// As a share of the trace's length.
const NOTABLE: f64 = 0.05;

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    // Every program sleeps and waits for input.
    let is_unwanted = |kind| matches!(kind, WaitKind::Lock | WaitKind::SyncOverAsync | WaitKind::RunQueue);
    let unwanted = subject.waits.iter().copied().filter(|row| is_unwanted(row.detail.kind) && row.site.own.is_some());
    let Some(&((wait, own), total)) = ranked(unwanted, |row| (row.detail.kind, row.site.own)).first() else {
        return Vec::new();
    };
    let impact = subject.share_of_trace(total.amount);
    if impact < NOTABLE {
        return Vec::new();
    }
    let seconds = seconds(total.amount);
    let what = match wait {
        WaitKind::Lock => "a lock",
        WaitKind::SyncOverAsync => "a task (sync-over-async)",
        _ => "a free CPU",
    };
    // A thread loses its CPU anywhere, so the framework's method there says nothing.
    let is_telling = wait != WaitKind::RunQueue || own.is_some_and(|frame| subject.trace.frame(frame).is_own);
    let method = subject.method(own.filter(|_| is_telling));
    let place = if is_telling { format!(" in {}", brief(method)) } else { String::new() };
    let text = format!("waited {} thread s for {what}{place}", number(seconds));
    let fields = json!({ "wait": wait, "seconds": seconds, "method": method });
    vec![Finding { impact, ..subject.finding(KIND, Rank::Symptom, &text, subject.report("blocked"), fields) }]
}
