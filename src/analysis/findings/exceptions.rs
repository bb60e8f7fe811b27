//! Exceptions are thrown at a notable rate.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief, brief_type};
use crate::analysis::figures::{ranked, ratio, sum};
use crate::analysis::words::number;

const NOTABLE_PER_SECOND: f64 = 10.0;
/// Roughly what one costs.
const SECONDS_EACH: f64 = 20e-6;

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let rows = || subject.exceptions.iter().copied();
    let count = sum(rows()).count;
    let per_second = ratio(count as f64, subject.trace.seconds());
    let throws = ranked(rows(), |row| (row.detail.type_name, row.site.own));
    let Some(&((type_name, own), _)) = throws.first().filter(|_| per_second >= NOTABLE_PER_SECOND) else {
        return Vec::new();
    };
    let (type_name, method) = (subject.trace.text(type_name), subject.method(own));
    let text = format!(
        "throws {} exceptions a second, mostly {} in {}",
        number(per_second),
        brief_type(type_name),
        brief(method)
    );
    let fields = json!({ "count": count, "per_second": per_second, "commonest_type": type_name, "method": method });
    let finding = subject.finding("exceptions", Rank::Cause, &text, subject.report("exceptions"), fields);
    vec![Finding { impact: per_second * SECONDS_EACH, span: subject.span_of(rows()), ..finding }]
}
