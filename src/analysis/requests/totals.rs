//! Sums the requests that have ended by route, and keeps the slowest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::follower::Open;
use super::latencies::Latencies;
use super::parts::{Part, PartKind, Place};
use super::routes;
use crate::analysis::frame::FrameId;
use crate::analysis::origin::Origin;
use crate::dotnet::request_events::{Outcome, Request};

/// In nanoseconds. The parts of requests that took this long are also summed apart, since a mean hides a slow tail.
pub const SLOW: u64 = 100_000_000;
const MAX_ROUTES: usize = 2000;
const MAX_PARTS: usize = 20_000;
const EXAMPLES_OF_ROUTE: usize = 10;
const NOT_FOUND: u16 = 404;
const SWITCHING_PROTOCOLS: u16 = 101;

type MethodOf<'a> = &'a dyn Fn(Place) -> Option<FrameId>;

/// A part, now that its place has a name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamedPart {
    pub kind: PartKind,
    /// `None` outside the application's own code.
    pub method: Option<FrameId>,
    pub call: Option<Rc<str>>,
}

/// One request. Times are nanoseconds.
#[derive(Debug, Clone)]
pub struct Example {
    pub process: usize,
    pub request: Request,
    pub start: u64,
    pub length: u64,
    /// `None` if it has not ended.
    pub status: Option<u16>,
    /// Its largest part, or where it is stuck.
    pub method: Option<FrameId>,
    pub call: Option<Rc<str>>,
    places: Vec<Place>,
}

/// The time of some followed requests.
#[derive(Debug, Default, Clone)]
pub struct Followed {
    pub count: u64,
    total: u64,
    /// The part of it in which they had a thread.
    running: u64,
    /// The time of their threads that no timed wait accounts for.
    most_cpu: u64,
    parts: FxHashMap<Part, u64>,
    named: BTreeMap<NamedPart, u64>,
}

/// The requests of one process with one verb and template.
#[derive(Debug, Default, Clone)]
pub struct Route {
    pub process: usize,
    pub verb: String,
    pub template: String,
    pub latencies: Latencies,
    pub failed: u64,
    pub followed: Followed,
    pub slow_followed: Followed,
    /// Those that took [`SLOW`] or longer, but for WebSockets.
    pub slow: Latencies,
    /// When the first request began, and the last slow one.
    pub first_start: u64,
    pub last_slow_start: u64,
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

    pub fn add(&mut self, origin: Origin, request: &Request, outcome: &Outcome, open: Option<Open>) {
        let seen = open.as_ref().map(|open| origin.time.saturating_sub(open.start));
        let length = seen.unwrap_or(outcome.duration.as_nanos() as u64);
        let start = origin.time.saturating_sub(length);
        let route = self.route(origin.process, request, outcome, start);
        route.latencies.add(length);
        route.failed += u64::from(outcome.status >= 500);
        let is_slow = length >= SLOW && outcome.status != SWITCHING_PROTOCOLS;
        if is_slow {
            route.slow.add(length);
            route.last_slow_start = route.last_slow_start.max(start);
        }
        let followed = open.filter(|open| open.is_followed);
        if let Some(open) = &followed {
            route.followed.add(open, length);
            if is_slow {
                route.slow_followed.add(open, length);
            }
        }
        if route.slowest.get(EXAMPLES_OF_ROUTE - 1).is_none_or(|last| last.length < length) {
            let largest = followed.and_then(|open| open.parts.into_iter().max_by_key(|&(_, time)| time));
            let (places, call) = largest.map(|(part, _)| (vec![part.place], part.call)).unwrap_or_default();
            let (process, status) = (origin.process, Some(outcome.status));
            route.keep_slowest([Example {
                process,
                request: request.clone(),
                start,
                length,
                status,
                method: None,
                call,
                places,
            }]);
        }
    }

    fn route(&mut self, process: usize, request: &Request, outcome: &Outcome, start: u64) -> &mut Route {
        let mut key = (process, request.verb.clone(), routes::pattern(&request.path, &outcome.route_values));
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

    pub fn finish(self, open: Vec<(usize, Open)>, end: u64, method: MethodOf<'_>) -> Requests {
        let template = |process: usize, pattern: String| {
            let templates = self.templates.get(&process).filter(|_| pattern.starts_with('/'));
            match templates.and_then(|templates| routes::template_of(&pattern, templates)) {
                Some(template) => format!("/{}", template.trim_start_matches('/')),
                None => pattern,
            }
        };
        let mut merged = BTreeMap::<(usize, String, String), Route>::new();
        for ((process, verb, pattern), route) in self.routes {
            let template = template(process, pattern);
            let new = || Route {
                process,
                verb: verb.clone(),
                template: template.clone(),
                first_start: u64::MAX,
                ..Route::default()
            };
            merged.entry((process, verb.clone(), template.clone())).or_insert_with(new).merge(route, method);
        }
        let mut routes: Vec<Route> = merged.into_values().collect();
        routes.sort_by_key(|route| Reverse(route.latencies.total));
        let mut unfinished = Vec::new();
        for (process, open) in open.into_iter().filter(|(_, open)| open.start < end) {
            let route = template(process, routes::pattern(&open.request.path, ""));
            let (method, call) = (open.places().find_map(method), open.call());
            let (start, length) = (open.start, end - open.start);
            unfinished.push((
                route,
                Example {
                    process,
                    request: open.request,
                    start,
                    length,
                    status: None,
                    method,
                    call,
                    places: Vec::new(),
                },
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

    fn merge(&mut self, other: Route, method: MethodOf<'_>) {
        self.latencies.merge(&other.latencies);
        self.slow.merge(&other.slow);
        self.failed += other.failed;
        self.first_start = self.first_start.min(other.first_start);
        self.last_slow_start = self.last_slow_start.max(other.last_slow_start);
        self.followed.merge(other.followed, method);
        self.slow_followed.merge(other.slow_followed, method);
        let named =
            |example: Example| Example { method: example.places.iter().find_map(|&place| method(place)), ..example };
        self.keep_slowest(other.slowest.into_iter().map(named));
    }
}

impl Followed {
    fn add(&mut self, open: &Open, length: u64) {
        self.count += 1;
        self.total = self.total.saturating_add(length);
        self.running = self.running.saturating_add(open.running);
        self.most_cpu = self.most_cpu.saturating_add(open.thread_time.saturating_sub(open.timed_waits));
        for (part, &time) in &open.parts {
            let has_room = self.parts.len() < MAX_PARTS || self.parts.contains_key(part);
            let part =
                if has_room { part.clone() } else { Part { kind: part.kind, place: Place::default(), call: None } };
            let total = self.parts.entry(part).or_default();
            *total = total.saturating_add(time);
        }
    }

    fn merge(&mut self, other: Followed, method: MethodOf<'_>) {
        self.count += other.count;
        self.total = self.total.saturating_add(other.total);
        self.running = self.running.saturating_add(other.running);
        self.most_cpu = self.most_cpu.saturating_add(other.most_cpu);
        for (Part { kind, place, call }, time) in other.parts {
            let total = self.named.entry(NamedPart { kind, method: method(place), call }).or_default();
            *total = total.saturating_add(time);
        }
    }

    /// Each part's share of their time, the largest first.
    pub fn shares(&self) -> Vec<(&NamedPart, f64)> {
        let sampled: f64 =
            self.named.iter().filter(|(part, _)| part.kind == PartKind::Cpu).map(|(_, &time)| time as f64).sum();
        // A few samples can stand for more time than there was, which must not be taken from the waits.
        let cpu_scale = (self.most_cpu as f64 / sampled.max(1.0)).min(1.0);
        let scale = |part: &NamedPart| if part.kind == PartKind::Cpu { cpu_scale } else { 1.0 };
        let times = || self.named.iter().map(|(part, &time)| (part, time as f64 * scale(part)));

        let on_threads: f64 = times().filter(|(part, _)| part.kind.holds_thread()).map(|(_, time)| time).sum();
        // Several threads can work for one request at once.
        let overlap = (on_threads / self.running.max(1) as f64).max(1.0);
        let share = |part: &NamedPart, time: f64| {
            time / self.total.max(1) as f64 / if part.kind.holds_thread() { overlap } else { 1.0 }
        };
        let mut shares: Vec<_> = times().map(|(part, time)| (part, share(part, time))).collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::super::follower::{Follower, Measure};
    use super::super::parts::Places;
    use super::*;
    use crate::analysis::stack_table::StackId;
    use crate::dotnet::request_events::RequestEvent;

    const PERIOD: u64 = 5;

    /// The split of a request of length 100, whose first thread waits for 97 of that and is sampled twice.
    fn split(has_busy_helper: bool) -> Vec<(PartKind, f64)> {
        let at = |thread, time| Origin { process: 0, thread, time };
        let mut follower = Follower::default();
        let places = &mut Places::default();
        let stack = StackId::EMPTY;
        follower.step(at(0, 0), RequestEvent::Following(true), stack, places);
        follower.start(at(0, 0), Request { id: "a".into(), ..Request::default() });
        if has_busy_helper {
            follower.step(at(0, 0), RequestEvent::TaskCreated { task: 1, is_server_loop: false }, stack, places);
            follower.step(at(1, 0), RequestEvent::TaskResumed(1), stack, places);
            for _ in 0..100 / PERIOD {
                follower.charge_thread(1, PartKind::Cpu, stack, Measure::Sample { period: PERIOD }, places);
            }
        }
        follower.charge_thread(0, PartKind::Cpu, stack, Measure::Sample { period: PERIOD }, places);
        follower.charge_thread(0, PartKind::Blocked, stack, Measure::Wait { span: 1..98, count: 1 }, places);
        follower.charge_thread(0, PartKind::Cpu, stack, Measure::Sample { period: PERIOD }, places);

        let mut unnamed = Followed::default();
        unnamed.add(&follower.finish(at(0, 100), "a").unwrap(), 100);
        let mut followed = Followed::default();
        followed.merge(unnamed, &|_| None);
        followed.shares().into_iter().map(|(part, share)| (part.kind, (1000.0 * share).round() / 10.0)).collect()
    }

    #[test]
    fn coarse_samples_take_nothing_from_a_timed_wait() {
        assert_eq!(split(false), [(PartKind::Blocked, 97.0), (PartKind::Cpu, 3.0)]);
    }

    #[test]
    fn threads_that_work_at_once_share_the_time() {
        assert_eq!(split(true), [(PartKind::Cpu, 51.5), (PartKind::Blocked, 48.5)]);
    }
}
