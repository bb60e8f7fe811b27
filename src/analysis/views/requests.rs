//! Web requests by route, with where their time goes.

use std::cmp::Reverse;

use serde::Serialize;

use crate::analysis::figures::{ratio, seconds};
use crate::analysis::requests::{Example, PartKind, Route};
use crate::analysis::{FrameId, Trace};

/// Stands for time under none of the application's methods.
pub const FRAMEWORK: &str = "[framework]";

/// The requests view.
#[derive(Serialize)]
pub struct Requests<'a> {
    pub count: u64,
    pub route_count: usize,
    /// The slowest in total first.
    pub routes: Vec<RouteRow<'a>>,
    pub slowest: Vec<RequestRow<'a>>,
    pub unfinished_count: usize,
    /// Oldest first.
    pub unfinished: Vec<RequestRow<'a>>,
}

/// One route of one process.
#[derive(Serialize)]
pub struct RouteRow<'a> {
    pub route: &'a str,
    pub verb: &'a str,
    pub pid: u32,
    pub process: &'a str,
    pub count: u64,
    pub failed: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
    pub mean_ms: f64,
    /// The requests that the split is taken from.
    pub followed: u64,
    pub split_ms: Split,
    /// The part of the mean that is not split, since no request of that length was followed.
    pub unfollowed_ms: f64,
    #[serde(rename = "where")]
    pub parts: Vec<PartRow<'a>>,
}

/// The time of the mean request.
#[derive(Serialize)]
pub struct Split {
    pub cpu: f64,
    pub blocked: f64,
    pub awaiting: f64,
    pub queued: f64,
    pub gc: f64,
}

/// One part of it.
#[derive(Serialize)]
pub struct PartRow<'a> {
    pub method: &'a str,
    /// The assembly that was at work, where no own method was.
    pub library: Option<&'a str>,
    pub kind: PartKind,
    pub ms: f64,
    pub call: Option<&'a str>,
}

/// One request.
#[derive(Serialize)]
pub struct RequestRow<'a> {
    pub route: &'a str,
    pub verb: &'a str,
    pub path: &'a str,
    pub pid: u32,
    pub trace_id: &'a str,
    pub at_seconds: f64,
    pub ms: f64,
    pub status: Option<u16>,
    pub method: Option<&'a str>,
    pub call: Option<&'a str>,
}

pub fn requests(trace: &Trace, top: usize) -> Requests<'_> {
    let is_selected = |process: usize| trace.processes[process].is_selected;
    let routes: Vec<&Route> = trace.requests.routes.iter().filter(|route| is_selected(route.process)).collect();
    let mut slowest: Vec<_> =
        routes.iter().flat_map(|route| route.slowest.iter().map(|it| (&route.template, it))).collect();
    slowest.sort_by_key(|(_, example)| Reverse(example.length));
    let unfinished = || trace.requests.unfinished.iter().filter(|(_, example)| is_selected(example.process));
    Requests {
        count: routes.iter().map(|route| route.latencies.count).sum(),
        route_count: routes.len(),
        routes: routes.iter().take(top).map(|route| route_row(trace, route, top)).collect(),
        slowest: slowest.iter().take(top).map(|(route, example)| request_row(trace, route, example)).collect(),
        unfinished_count: unfinished().count(),
        unfinished: unfinished().take(top).map(|(route, example)| request_row(trace, route, example)).collect(),
    }
}

pub fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

fn route_row<'a>(trace: &'a Trace, route: &'a Route, top: usize) -> RouteRow<'a> {
    let (process, latencies) = (&trace.processes[route.process], &route.latencies);
    let mean_ms = ratio(milliseconds(latencies.total), latencies.count as f64);
    let shares = route.split.of_all();
    let of_kind = |kind| {
        shares.parts.iter().filter(|(part, _)| part.kind == kind).fold(0.0, |sum, (_, share)| sum + share * mean_ms)
    };
    let parts = shares.parts.iter().take(top).map(|&(part, share)| PartRow {
        method: name(trace, part.method).unwrap_or(FRAMEWORK),
        library: part.library.as_deref(),
        kind: part.kind,
        ms: share * mean_ms,
        call: part.call.as_deref(),
    });
    RouteRow {
        route: &route.template,
        verb: &route.verb,
        pid: process.pid,
        process: process.name(),
        count: latencies.count,
        failed: route.failed,
        p50_ms: milliseconds(latencies.percentile(50)),
        p99_ms: milliseconds(latencies.percentile(99)),
        max_ms: milliseconds(latencies.longest),
        mean_ms,
        followed: route.split.followed_count(),
        split_ms: Split {
            cpu: of_kind(PartKind::Cpu),
            blocked: of_kind(PartKind::Blocked),
            awaiting: of_kind(PartKind::Awaiting),
            queued: of_kind(PartKind::Queued),
            gc: of_kind(PartKind::Gc),
        },
        unfollowed_ms: shares.unfollowed * mean_ms,
        parts: parts.collect(),
    }
}

fn request_row<'a>(trace: &'a Trace, route: &'a str, example: &'a Example) -> RequestRow<'a> {
    RequestRow {
        route,
        verb: &example.request.verb,
        path: &example.request.path,
        pid: trace.processes[example.process].pid,
        trace_id: example.request.trace_id(),
        at_seconds: seconds(example.start),
        ms: milliseconds(example.length),
        status: example.status,
        method: name(trace, example.method),
        call: example.call.as_deref(),
    }
}

fn name(trace: &Trace, method: Option<FrameId>) -> Option<&str> {
    method.map(|method| trace.frame(method).name.as_str())
}
