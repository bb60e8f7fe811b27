//! GC pauses take a notable share of the time, or one is long.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief};
use crate::analysis::views::gc::of_process;
use crate::analysis::words::{counted, number, whole_percent};
use crate::dotnet::clr_events::gc_reason_name;

const NOTABLE_PERCENT: f64 = 2.0;
const NOTABLE_PAUSE_MS: f64 = 50.0;
/// Any allocation can be the one that sets a GC off, so only many tell who allocates.
const FEWEST_ALLOCATION_TRIGGERS: u64 = 10;

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let Some(gcs) = of_process(subject.trace, subject.process, 0) else { return Vec::new() };
    if gcs.pause_percent_of_trace < NOTABLE_PERCENT && gcs.longest_pause_ms < NOTABLE_PAUSE_MS {
        return Vec::new();
    }
    let reason = gcs.reasons.first().map_or("", |reason| reason.reason);
    let method = triggering_method(subject, reason);
    let place = method.map(|method| format!(" in {}", brief(method))).unwrap_or_default();
    let text = format!(
        "was paused {} of the time by {}, mostly for {reason}{place}, and the longest took {} ms",
        whole_percent(gcs.pause_percent_of_trace),
        counted(gcs.collections, "GC"),
        number(gcs.longest_pause_ms)
    );
    let fields = json!({
        "collections": gcs.collections,
        "pause_percent_of_trace": gcs.pause_percent_of_trace,
        "longest_pause_ms": gcs.longest_pause_ms,
        "commonest_reason": reason,
        "method": method,
    });
    let has_allocations = subject.rows_among(&subject.trace.allocations).next().is_some();
    let next = subject.report(if has_allocations && reason.starts_with("Alloc") { "alloc" } else { "gc" });
    let impact = gcs.pause_percent_of_trace / 100.0;
    let stops = subject.process.gc.collections.iter().flat_map(|gc| &gc.stops);
    let pauses = stops.flat_map(|stop| subject.trace.chosen.parts_of(stop.clone()));
    let span = subject.span_of_times(pauses.map(|pause| (pause.start, pause.end - pause.start)));
    vec![Finding { impact, span, ..subject.finding("gc", Rank::Cause, &text, next, fields) }]
}

fn triggering_method<'a>(subject: &Subject<'a>, reason: &str) -> Option<&'a str> {
    let fewest = match reason {
        _ if reason.starts_with("Induced") => 1,
        _ if reason.starts_with("Alloc") => FEWEST_ALLOCATION_TRIGGERS,
        _ => return None,
    };
    let of_process = subject.rows_among(&subject.trace.gc_triggers);
    subject.dominant_method(of_process.filter(|row| gc_reason_name(row.detail) == reason), fewest)
}
