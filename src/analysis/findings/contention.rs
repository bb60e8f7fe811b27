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
    let holder = holder(subject);
    let meanwhile = holder.map(|holder| format!(", while the lock's holder was in {}", brief(holder)));
    let text = format!(
        "lost {} thread s to {} for locks, mostly in {}{}",
        number(seconds),
        counted(total.count, "wait"),
        brief(method),
        meanwhile.unwrap_or_default()
    );
    let fields = json!({ "count": total.count, "seconds": seconds, "method": method, "holder": holder });
    let span = subject.span_of(rows());
    vec![Finding {
        impact,
        span,
        ..subject.finding("contention", Rank::Cause, &text, subject.report("blocked"), fields)
    }]
}

/// The own method in which holders spent most of the time that others waited.
fn holder<'a>(subject: &Subject<'a>) -> Option<&'a str> {
    let rows = subject.rows_among(&subject.trace.lock_holding);
    let (own, total) = *ranked(rows.clone(), |row| row.site.own).first()?;
    (own.is_some() && total.amount > sum(rows).amount / 2).then(|| subject.method(own))
}
