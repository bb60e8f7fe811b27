//! Many of a route's requests end in a server error.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief};
use crate::analysis::figures::ratio;
use crate::analysis::requests::Route;
use crate::analysis::words::{count, counted};

const LEAST_FAILED: u64 = 5;
const LEAST_SHARE: f64 = 0.05;

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let share = |route: &Route| ratio(route.failed as f64, route.latencies.count as f64);
    let routes = subject.trace.requests.routes.iter().filter(|route| route.process == subject.index);
    let failing = routes.filter(|route| route.failed >= LEAST_FAILED && share(route) >= LEAST_SHARE);
    let Some(route) = failing.max_by_key(|route| route.failed) else { return Vec::new() };
    let text = format!(
        "failed {} of {} to {} {}, with a status of 500 or more",
        count(route.failed),
        counted(route.latencies.count, "request"),
        route.verb,
        brief(&route.template)
    );
    let next = match subject.exceptions[..] {
        [] => subject.record("requests,dotnet-common"),
        _ => subject.report("exceptions"),
    };
    let fields =
        json!({ "route": route.template, "verb": route.verb, "count": route.latencies.count, "failed": route.failed });
    vec![Finding { impact: share(route), ..subject.finding("failed-requests", Rank::Symptom, &text, next, fields) }]
}
