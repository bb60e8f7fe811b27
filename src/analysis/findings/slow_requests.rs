//! A route's requests are slow, or never end.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief};
use crate::analysis::figures::seconds;
use crate::analysis::requests::{Example, PartKind, Route, SLOW};
use crate::analysis::views::requests::milliseconds;
use crate::analysis::words::{counted, number, whole_percent};

const KIND: &str = "slow-requests";
/// In nanoseconds: where most requests are quick, their tail must be this slow.
const SLOW_TAIL: u64 = 250_000_000;
/// One such request is enough.
const VERY_SLOW: u64 = 2_000_000_000;
const STUCK: u64 = 3_000_000_000;
const LEAST_SLOW_REQUESTS: u64 = 3;
const MOST_ROUTES: usize = 2;
/// A smaller part of the time is not named as the cause.
const LEAST_SHARE: f64 = 0.3;

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let routes = subject.trace.requests.routes.iter();
    let mut slow: Vec<_> = routes.filter(|route| route.process == subject.index && is_slow(route)).collect();
    slow.sort_by_key(|route| std::cmp::Reverse(route.slow.total));
    stuck(subject).into_iter().chain(slow.into_iter().take(MOST_ROUTES).map(|route| describe(subject, route))).collect()
}

fn is_slow(route: &Route) -> bool {
    let (all, slow) = (&route.latencies, &route.slow);
    let is_warm_up =
        route.last_slow_start.saturating_sub(route.first_start) < slow.longest && all.count >= 2 * slow.count;
    let is_notable = all.percentile(50) >= SLOW || all.percentile(99) >= SLOW_TAIL;
    !is_warm_up && (is_notable && slow.count >= LEAST_SLOW_REQUESTS || slow.longest >= VERY_SLOW)
}

fn describe<'a>(subject: &Subject<'a>, route: &Route) -> Finding<'a> {
    let [p50, p99] = [50, 99].map(|percent| milliseconds(route.latencies.percentile(percent)));
    let largest = route.slow_followed.shares().first().copied().filter(|&(_, share)| share >= LEAST_SHARE);
    let method = largest.and_then(|(part, _)| part.method).map(|method| subject.method(Some(method)));
    let cause = largest.map(|(part, share)| {
        let place = place(method, part.call.as_deref());
        format!("; the slow ones spend {} of their time {}{place}", whole_percent(100.0 * share), part.kind.describe())
    });
    let text = format!(
        "answers {} {} slowly, in {} ms at the median, {} ms at p99 and {} ms at most, over {}{}",
        route.verb,
        brief(&route.template),
        number(p50),
        number(p99),
        number(milliseconds(route.latencies.longest)),
        counted(route.latencies.count, "request"),
        cause.unwrap_or_default()
    );
    let fields = json!({ "route": route.template, "verb": route.verb, "p99_ms": p99, "method": method });
    // The finding of the pool or the GC explains those better.
    let is_own_doing = largest.is_some_and(|(part, _)| !matches!(part.kind, PartKind::Queued | PartKind::Gc));
    let rank = if is_own_doing { Rank::Cause } else { Rank::Symptom };
    let waiting = subject.share_of_trace(route.slow.total);
    Finding {
        impact: waiting / (waiting + 0.2),
        ..subject.finding(KIND, rank, &text, subject.report("requests"), fields)
    }
}

/// Long polls and WebSockets stay open too, but seldom in the application's own code.
fn stuck<'a>(subject: &Subject<'a>) -> Option<Finding<'a>> {
    let is_stuck =
        |example: &Example| example.process == subject.index && example.length >= STUCK && example.method.is_some();
    let stuck: Vec<_> = subject.trace.requests.unfinished.iter().filter(|(_, example)| is_stuck(example)).collect();
    let (route, oldest) = stuck.first()?;
    let method = subject.method(oldest.method);
    let text = format!(
        "left {} to {} {} unanswered, the oldest for {} s{}",
        counted(stuck.iter().filter(|(other, _)| other == route).count(), "request"),
        oldest.request.verb,
        brief(route),
        number(seconds(oldest.length)),
        place(Some(method), oldest.call.as_deref())
    );
    let fields =
        json!({ "route": route, "verb": oldest.request.verb, "p99_ms": milliseconds(oldest.length), "method": method });
    let finding = subject.finding(KIND, Rank::Cause, &text, subject.report("requests"), fields);
    Some(Finding { impact: 0.99, span: Some(oldest.start..oldest.start + oldest.length), ..finding })
}

fn place(method: Option<&str>, call: Option<&str>) -> String {
    let method = method.map(|method| format!(" in {}", brief(method)));
    let call = call.map(|call| format!(" ({})", brief(call)));
    method.into_iter().chain(call).collect()
}
