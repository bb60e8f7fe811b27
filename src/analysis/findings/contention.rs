//! The runtime reports that threads waited long for locks.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief};
use crate::analysis::figures::{ranked, seconds, sum};
use crate::analysis::words::{counted, number};

/// As a share of the trace's length.
const NOTABLE: f64 = 0.05;

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let rows = || subject.contentions.iter().copied();
    let total = sum(rows());
    let impact = subject.share_of_trace(total.amount);
    let Some(&(own, _)) = ranked(rows(), |row| row.site.own).first().filter(|_| impact >= NOTABLE) else {
        return Vec::new();
    };
    let (seconds, method) = (seconds(total.amount), subject.method(own));
    let text = format!(
        "lost {} thread s to {} for locks, mostly in {}",
        number(seconds),
        counted(total.count, "wait"),
        brief(method)
    );
    let fields = json!({ "count": total.count, "seconds": seconds, "method": method });
    let span = subject.span_of(rows());
    vec![Finding {
        impact,
        span,
        ..subject.finding("contention", Rank::Cause, &text, subject.report("blocked"), fields)
    }]
}
