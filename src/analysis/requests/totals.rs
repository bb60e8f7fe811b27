//! Sums the requests that have ended by route, and keeps the slowest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::follower::Open;
use super::latencies::Latencies;
use super::parts::{CodeOf, Place, first_method};
use super::routes;
use super::split::{SLOW, TimeSplit};
use crate::analysis::frame::FrameId;
use crate::analysis::origin::Origin;
use crate::dotnet::request_events::{Outcome, Request};

const MAX_ROUTES: usize = 2000;
const EXAMPLES_OF_ROUTE: usize = 10;
const NOT_FOUND: u16 = 404;
const SWITCHING_PROTOCOLS: u16 = 101;

/// One request. Times are nanoseconds.
#[derive(Debug, Clone)]
pub struct Example {
    pub process: usize,
    pub request: Request,
    pub start: u64,
    pub length: u64,
    /// `None` if it has not ended.
    pub status: Option<u16>,
    /// Its largest part, or where it was last seen to wait.
    pub method: Option<FrameId>,
    pub call: Option<Rc<str>>,
    places: Vec<Place>,
}

/// The requests of one process with one verb and template.
#[derive(Debug, Default, Clone)]
pub struct Route {
    pub process: usize,
    pub verb: String,
    pub template: String,
    pub latencies: Latencies,
    pub failed: u64,
    pub split: TimeSplit,
    /// Those that took [`SLOW`] or longer, but for WebSockets.
    pub slow: Latencies,
    /// When the first request began, and the first and the last slow one.
    pub first_start: u64,
    pub first_slow_start: Option<u64>,
    pub last_slow_start: u64,
    /// When the first quick request ended, and the last slow one.
    pub first_quick_end: Option<u64>,
    pub last_slow_end: u64,
    /// Slowest first.
    pub slowest: Vec<Example>,
}

/// A trace's requests.
#[derive(Default)]
pub struct Requests {
    /// The slowest in total first.
    pub routes: Vec<Route>,
    /// Oldest first, each with its route.
    pub unfinished: Vec<(String, Example)>,
    /// By process.
    first_starts: FxHashMap<usize, u64>,
}

impl Requests {
    pub fn first_start(&self, process: usize) -> Option<u64> {
        self.first_starts.get(&process).copied()
    }
}

/// The sums while the trace is being read.
#[derive(Default)]
pub struct Totals {
    /// By process, verb and pattern.
    routes: FxHashMap<(usize, String, String), Route>,
    /// By process.
    templates: FxHashMap<usize, Vec<String>>,
    first_starts: FxHashMap<usize, u64>,
}

impl Totals {
    pub fn add_template(&mut self, process: usize, template: String) {
        let known = self.templates.entry(process).or_default();
        if known.len() < MAX_ROUTES && !known.contains(&template) {
            known.push(template);
        }
    }

    pub fn note_start(&mut self, origin: Origin) {
        self.first_starts.entry(origin.process).or_insert(origin.time);
    }

    /// `payload` is that of its last event.
    pub fn add(&mut self, origin: Origin, payload: &[u8], outcome: Outcome, open: Option<Open>) {
        let seen = open.as_ref().map(|open| origin.time.saturating_sub(open.start));
        let length = seen.unwrap_or(outcome.duration.as_nanos() as u64);
        let start = origin.time.saturating_sub(length);
        let status = outcome.status;
        let route = self.route(origin.process, outcome, start);
        route.latencies.add(length);
        route.failed += u64::from(status >= 500);
        let is_web_socket = status == SWITCHING_PROTOCOLS;
        if length >= SLOW && !is_web_socket {
            route.slow.add(length);
            route.first_slow_start.get_or_insert(start);
            route.last_slow_start = route.last_slow_start.max(start);
            route.last_slow_end = route.last_slow_end.max(origin.time);
        } else {
            route.first_quick_end.get_or_insert(origin.time);
        }
        let followed = open.as_ref().filter(|open| open.is_followed);
        if is_web_socket {
            route.split.add_web_socket(length, followed)
        } else {
            route.split.add(length, followed)
        }
        if route.slowest.get(EXAMPLES_OF_ROUTE - 1).is_none_or(|last| last.length < length) {
            let (places, call) = open.and_then(|open| open.into_longest_part(length)).unwrap_or_default();
            let (process, status) = (origin.process, Some(status));
            route.keep_slowest([Example {
                process,
                request: Request::parse(payload).unwrap_or_default(),
                start,
                length,
                status,
                method: None,
                call,
                places,
            }]);
        }
    }

    fn route(&mut self, process: usize, outcome: Outcome, start: u64) -> &mut Route {
        let mut key = (process, outcome.verb, routes::pattern(&outcome.path, &outcome.route_values));
        if !self.routes.contains_key(&key) {
            let templates = self.templates.get(&process).map_or(&[][..], Vec::as_slice);
            // Scanners try thousands of paths.
            if outcome.status == NOT_FOUND
                && outcome.route_values.is_empty()
                && routes::template_of(&key.2, templates).is_none()
            {
                key.2 = "(not found)".to_owned();
            } else if self.routes.len() >= MAX_ROUTES {
                key = (process, "*".to_owned(), "(other routes)".to_owned());
            }
        }
        self.routes.entry(key).or_insert_with(|| Route { process, first_start: start, ..Route::default() })
    }

    pub fn finish(self, open: Vec<(usize, Open)>, end: u64, code: CodeOf<'_>) -> Requests {
        let template = |process: usize, pattern: String| {
            let templates = self.templates.get(&process).filter(|_| pattern.starts_with('/'));
            match templates.and_then(|templates| routes::template_of(&pattern, templates)) {
                Some(template) => format!("/{}", template.trim_start_matches('/')),
                None => pattern,
            }
        };
        let mut merged = BTreeMap::<(usize, String, String), Route>::new();
        // Routing ignores letter case, and the commonest spelling is the one that is shown.
        let mut by_pattern = Vec::from_iter(self.routes);
        by_pattern.sort_by(|a, b| b.1.latencies.count.cmp(&a.1.latencies.count).then_with(|| a.0.cmp(&b.0)));
        for ((process, verb, pattern), route) in by_pattern {
            let template = template(process, pattern);
            let new = || Route {
                process,
                verb: verb.clone(),
                template: template.clone(),
                first_start: u64::MAX,
                ..Route::default()
            };
            merged.entry((process, verb.clone(), template.to_lowercase())).or_insert_with(new).merge(route, code);
        }
        let mut routes: Vec<Route> = merged.into_values().collect();
        routes.sort_by_key(|route| Reverse(route.latencies.total));
        let mut unfinished = Vec::new();
        for (process, open) in open.into_iter().filter(|(_, open)| open.start < end) {
            let Some(request) = Request::parse(&open.payload) else { continue };
            let route = template(process, routes::pattern(&request.path, ""));
            let (method, call) = (first_method(open.places(), code), open.call());
            let (start, length) = (open.start, end - open.start);
            unfinished.push((
                route,
                Example { process, request, start, length, status: None, method, call, places: Vec::new() },
            ));
        }
        unfinished.sort_by_key(|(_, example)| example.start);
        Requests { routes, unfinished, first_starts: self.first_starts }
    }
}

impl Route {
    fn keep_slowest(&mut self, more: impl IntoIterator<Item = Example>) {
        self.slowest.extend(more);
        self.slowest.sort_by_key(|example| Reverse(example.length));
        self.slowest.truncate(EXAMPLES_OF_ROUTE);
    }

    fn merge(&mut self, other: Route, code: CodeOf<'_>) {
        self.latencies.merge(&other.latencies);
        self.slow.merge(&other.slow);
        self.failed += other.failed;
        self.first_start = self.first_start.min(other.first_start);
        self.first_slow_start = self.first_slow_start.into_iter().chain(other.first_slow_start).min();
        self.last_slow_start = self.last_slow_start.max(other.last_slow_start);
        self.first_quick_end = self.first_quick_end.into_iter().chain(other.first_quick_end).min();
        self.last_slow_end = self.last_slow_end.max(other.last_slow_end);
        self.split.merge(other.split, code);
        let named =
            |example: Example| Example { method: first_method(example.places.iter().copied(), code), ..example };
        self.keep_slowest(other.slowest.into_iter().map(named));
    }
}
