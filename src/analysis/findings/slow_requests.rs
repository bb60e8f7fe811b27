//! A route's requests are slow, or never end.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief};
use crate::analysis::figures::seconds;
use crate::analysis::frame::FrameId;
use crate::analysis::requests::{Example, PartKind, Route, SLOW};
use crate::analysis::views::requests::milliseconds;
use crate::analysis::words::{counted, number, whole_percent};

const KIND: &str = "slow-requests";
/// In nanoseconds: where most requests are quick, their tail must be this slow.
const SLOW_TAIL: u64 = 250_000_000;
/// One such request is enough.
const VERY_SLOW: u64 = 2_000_000_000;
const STUCK: u64 = 3_000_000_000;
const WARM_UP_OVERLAP: u64 = 1_000_000_000;
const LEAST_SLOW_REQUESTS: u64 = 3;
const MOST_ROUTES: usize = 2;
/// A smaller part of the time is not named as the cause.
const LEAST_SHARE: f64 = 0.3;
/// Slowness of unknown cause goes behind the findings that are large enough to be that cause.
const UNEXPLAINED_WEIGHT: f64 = 0.1;

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let routes = subject.trace.requests.routes.iter();
    let mut slow: Vec<_> = routes.filter(|route| route.process == subject.index && is_slow(route)).collect();
    slow.sort_by_key(|route| std::cmp::Reverse(route.slow.total));
    stuck(subject).into_iter().chain(slow.into_iter().take(MOST_ROUTES).map(|route| describe(subject, route))).collect()
}

fn is_slow(route: &Route) -> bool {
    let (all, slow) = (&route.latencies, &route.slow);
    let is_notable = all.percentile(50) >= SLOW || all.percentile(99) >= SLOW_TAIL || has_costly_outliers(route);
    !is_warm_up(route) && (is_notable && slow.count >= LEAST_SLOW_REQUESTS || slow.longest >= VERY_SLOW)
}

/// Whether requests too rare for p99 take much of the route's time, and are not all of one hiccup.
fn has_costly_outliers(route: &Route) -> bool {
    let (all, slow) = (&route.latencies, &route.slow);
    let recurs = route.first_slow_start.is_some_and(|first| route.last_slow_start.saturating_sub(first) > slow.longest);
    recurs && slow.percentile(50) >= SLOW_TAIL && slow.total as f64 >= LEAST_SHARE * all.total as f64
}

/// Whether only its first requests were slow, and they were done by the time that others were quick.
fn is_warm_up(route: &Route) -> bool {
    let began_first = route.last_slow_start.saturating_sub(route.first_start) < route.slow.longest;
    let ended_first =
        route.first_quick_end.is_some_and(|quick| route.last_slow_end < quick.saturating_add(WARM_UP_OVERLAP));
    began_first && ended_first && route.latencies.count >= 2 * route.slow.count
}

fn describe<'a>(subject: &Subject<'a>, route: &Route) -> Finding<'a> {
    let [p50, p99] = [50, 99].map(|percent| milliseconds(route.latencies.percentile(percent)));
    let Cause { kind, method, words } = cause(subject, route);
    let text = format!(
        "answers {} {} slowly, in {} ms at the median, {} ms at p99 and {} ms at most, over {}{words}",
        route.verb,
        brief(&route.template),
        number(p50),
        number(p99),
        number(milliseconds(route.latencies.longest)),
        counted(route.latencies.count, "request"),
    );
    let fields = json!({ "route": route.template, "verb": route.verb, "p99_ms": p99, "method": method });
    // The finding of the pool or the GC explains those better.
    let rank = if matches!(kind, Some(PartKind::Queued | PartKind::Gc)) { Rank::Symptom } else { Rank::Cause };
    let waiting = subject.share_of_trace(route.slow.total);
    let weight = if kind.is_some() || method.is_some() { 1.0 } else { UNEXPLAINED_WEIGHT };
    Finding {
        impact: weight * waiting / (waiting + 0.2),
        ..subject.finding(KIND, rank, &text, subject.report("requests"), fields)
    }
}

/// Where a route's slow requests spend their time, as far as the trace tells.
#[derive(Default)]
struct Cause<'a> {
    kind: Option<PartKind>,
    method: Option<&'a str>,
    /// The end of the finding's sentence.
    words: String,
}

fn cause<'a>(subject: &Subject<'a>, route: &Route) -> Cause<'a> {
    let name = |method: Option<FrameId>| method.map(|method| subject.method(Some(method)));
    let shares = route.split.of_slow();
    if let Some(&(part, share)) = shares.parts.first().filter(|&&(_, share)| share >= LEAST_SHARE) {
        let method = name(part.method);
        let library = part.library.as_ref().map(|library| format!("the library {library}"));
        let place = place(method.or(library.as_deref()), part.call.as_deref());
        let share = whole_percent(100.0 * share);
        let words = format!("; the slow ones spend {share} of their time {}{place}", part.kind.describe());
        return Cause { kind: Some(part.kind), method, words };
    }
    if shares.unfollowed < LEAST_SHARE {
        return Cause::default();
    }
    let mut slowest = route.slowest.iter().filter(|example| example.length >= route.slow.longest / 2);
    let Some(example) = slowest.find(|example| example.method.is_some()) else {
        return Cause {
            words: "; none of the slowest was followed, so record for longer".to_owned(),
            ..Cause::default()
        };
    };
    let method = name(example.method);
    let words = format!("; one of the slowest spent long{}", place(method, example.call.as_deref()));
    Cause { kind: None, method, words }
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
