//! Works out where a route's time goes, from those of its requests that were followed.
//!
//! A short request is likelier to be followed to its end than a long one. So each stands only for those of a like length.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::follower::Open;
use super::parts::{Code, CodeOf, Part, PartKind, Place};
use crate::analysis::frame::FrameId;

/// In nanoseconds. The parts of requests that took this long can be had apart, since a mean hides a slow tail.
pub const SLOW: u64 = 100_000_000;
/// The lengths at which each class but the first begins.
const CLASS_STARTS: [u64; 3] = [SLOW, 4 * SLOW, 16 * SLOW];
const MAX_PARTS: usize = 20_000;

/// A part, now that its place has a name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamedPart {
    pub kind: PartKind,
    /// `None` outside the application's own code.
    pub method: Option<FrameId>,
    /// The assembly that was at work then.
    pub library: Option<String>,
    pub call: Option<Rc<str>>,
}

/// Where the time of some requests goes.
pub struct Shares<'a> {
    /// Each part's share of the time, the largest first.
    pub parts: Vec<(&'a NamedPart, f64)>,
    /// The share in requests of a length of which none was followed.
    pub unfollowed: f64,
}

/// The time of a route's requests: WebSockets, whose length is no slowness, and then the others from the shortest.
#[derive(Debug, Default, Clone)]
pub struct TimeSplit([LengthClass; CLASS_STARTS.len() + 2]);

impl TimeSplit {
    pub fn add(&mut self, length: u64, followed: Option<&Open>) {
        self.0[1 + CLASS_STARTS.partition_point(|&start| start <= length)].add(length, followed);
    }

    pub fn add_web_socket(&mut self, length: u64, followed: Option<&Open>) {
        self.0[0].add(length, followed);
    }

    pub fn merge(&mut self, other: TimeSplit, code: CodeOf<'_>) {
        for (class, other) in self.0.iter_mut().zip(other.0) {
            class.merge(other, code);
        }
    }

    pub fn followed_count(&self) -> u64 {
        self.0.iter().map(|class| class.followed_count).sum()
    }

    pub fn of_all(&self) -> Shares<'_> {
        shares_of(&self.0)
    }

    pub fn of_slow(&self) -> Shares<'_> {
        shares_of(&self.0[2..])
    }
}

fn shares_of(classes: &[LengthClass]) -> Shares<'_> {
    let total: f64 = classes.iter().map(|class| class.total as f64).sum();
    let mut by_part = BTreeMap::<&NamedPart, f64>::new();
    let mut unfollowed = 0.0;
    for class in classes {
        let weight = class.total as f64 / total.max(1.0);
        if class.followed_count == 0 {
            unfollowed += weight;
        }
        for (part, share) in class.shares() {
            *by_part.entry(part).or_default() += weight * share;
        }
    }
    let mut parts = Vec::from_iter(by_part);
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    Shares { parts, unfollowed }
}

/// Requests of a like length. All but `total` is of the followed ones alone.
#[derive(Debug, Default, Clone)]
struct LengthClass {
    total: u64,
    followed_count: u64,
    followed_total: u64,
    /// The part of it in which they had a thread.
    running: u64,
    /// The time of their threads that no timed wait accounts for.
    most_cpu: u64,
    parts: FxHashMap<Part, u64>,
    named: BTreeMap<NamedPart, u64>,
}

impl LengthClass {
    fn add(&mut self, length: u64, followed: Option<&Open>) {
        self.total = self.total.saturating_add(length);
        let Some(open) = followed else { return };
        self.followed_count += 1;
        self.followed_total = self.followed_total.saturating_add(length);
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

    fn merge(&mut self, other: LengthClass, code: CodeOf<'_>) {
        self.total = self.total.saturating_add(other.total);
        self.followed_count += other.followed_count;
        self.followed_total = self.followed_total.saturating_add(other.followed_total);
        self.running = self.running.saturating_add(other.running);
        self.most_cpu = self.most_cpu.saturating_add(other.most_cpu);
        for (Part { kind, place, call }, time) in other.parts {
            let Code { method, library, .. } = code(place);
            let part = NamedPart { kind, method, library: library.map(str::to_owned), call };
            let total = self.named.entry(part).or_default();
            *total = total.saturating_add(time);
        }
    }

    /// Each part's share of the followed time.
    fn shares(&self) -> Vec<(&NamedPart, f64)> {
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
            time / self.followed_total.max(1) as f64 / if part.kind.holds_thread() { overlap } else { 1.0 }
        };
        times().map(|(part, time)| (part, share(part, time))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::follower::{Follower, Measure};
    use super::super::parts::Places;
    use super::*;
    use crate::analysis::origin::Origin;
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
        follower.start(at(0, 0), 1, &[]);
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

        let mut unnamed = TimeSplit::default();
        unnamed.add(100, follower.finish(at(0, 100), 1).as_ref());
        percents(&named(unnamed).of_all())
    }

    fn named(unnamed: TimeSplit) -> TimeSplit {
        let mut split = TimeSplit::default();
        split.merge(unnamed, &|_| Code::default());
        split
    }

    fn percents(shares: &Shares<'_>) -> Vec<(PartKind, f64)> {
        shares.parts.iter().map(|(part, share)| (part.kind, (1000.0 * share).round() / 10.0)).collect()
    }

    #[test]
    fn quick_requests_do_not_stand_for_slow_ones() {
        let at = |time| Origin { process: 0, thread: 0, time };
        let (mut follower, places) = (Follower::default(), &mut Places::default());
        follower.step(at(0), RequestEvent::Following(true), StackId::EMPTY, places);
        follower.start(at(0), 1, &[]);
        follower.step(at(0), RequestEvent::TaskPaused, StackId::EMPTY, places);
        let mut unnamed = TimeSplit::default();
        unnamed.add(SLOW / 2, follower.finish(at(SLOW / 2), 1).as_ref());
        unnamed.add(SLOW / 2, None);
        unnamed.add(3 * SLOW, None);

        let split = named(unnamed);
        assert_eq!((percents(&split.of_all()), split.of_all().unfollowed), (vec![(PartKind::Awaiting, 25.0)], 0.75));
        assert_eq!((percents(&split.of_slow()), split.of_slow().unfollowed), (vec![], 1.0));
    }

    #[test]
    fn a_web_socket_is_no_slow_request() {
        let mut split = TimeSplit::default();
        split.add_web_socket(100 * SLOW, None);
        assert_eq!([split.of_all().unfollowed, split.of_slow().unfollowed], [1.0, 0.0]);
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
