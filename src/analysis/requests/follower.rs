//! Tells which request each thread and task of one process works for, and splits each request's time.
//!
//! A task belongs to the request of the thread that made it, and a thread to that of the task which it runs. Time in
//! which a request has no thread goes to the task that ends it: of several awaits, that is the one that it waited for.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::parts::{Part, PartKind, Place, Places};
use crate::analysis::origin::Origin;
use crate::analysis::stack_table::StackId;
use crate::dotnet::request_events::{CallKind, RequestEvent};

/// Limits far above what a service needs, for when the events that would end things are lost.
const MAX_OPEN: usize = 100_000;
const MAX_QUEUED: usize = 200_000;
const MAX_TASKS_OF_REQUEST: usize = 10_000;
const MAX_NESTING: usize = 256;
const MAX_CALLS: usize = 64;
/// An await whose end is not seen is worth naming, if it had lasted this many nanoseconds when its spell ended.
const LONG_AWAIT: u64 = 1_000_000_000;
/// Or this share of the whole request.
const LONG_AWAIT_SHARE: f64 = 0.3;

/// The hash of a request's id.
type RequestNumber = u64;

/// What tells of some of a thread's time.
pub enum Measure {
    Sample {
        period: u64,
    },
    /// It stands for `count` waits like this one.
    Wait {
        span: Range<u64>,
        count: u64,
    },
}

/// A request that has begun and not ended.
pub struct Open {
    /// That of its first event.
    pub payload: Box<[u8]>,
    pub start: u64,
    /// Every step since its start has been seen.
    pub is_followed: bool,
    /// How long it had been in an await when its spell ended.
    last_seen_await: u64,
    pub parts: FxHashMap<Part, u64>,
    /// The time in which it had a thread.
    pub running: u64,
    /// The same, summed over its threads.
    pub thread_time: u64,
    /// The part of that in waits which were timed one by one.
    pub timed_waits: u64,
    threads: u32,
    /// When it last got or lost a thread, or was charged for waiting.
    changed: u64,
    /// Those that have not ended, oldest first, but each before the task that made it.
    tasks: Vec<(u32, Place)>,
    calls: Vec<(CallKind, Rc<str>)>,
    /// Where one of its threads was last seen.
    last_place: Place,
}

impl Open {
    /// Where it may be stuck, the likeliest first. An inner async method awaits before its caller does.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        let on_thread = (self.threads > 0).then_some(self.last_place);
        on_thread.into_iter().chain(self.tasks.iter().map(|&(_, place)| place))
    }

    pub fn call(&self) -> Option<Rc<str>> {
        self.calls.last().map(|(_, call)| call.clone())
    }

    /// The places that may hold most of its time, the likeliest first, and the call that it made there.
    pub fn into_longest_part(self, length: u64) -> Option<(Vec<Place>, Option<Rc<str>>)> {
        if !self.is_followed {
            let is_long = self.last_seen_await > LONG_AWAIT.min((LONG_AWAIT_SHARE * length as f64) as u64);
            return is_long.then(|| (self.places().collect(), self.call()));
        }
        let (part, _) = self.parts.into_iter().max_by_key(|&(_, time)| time)?;
        Some((vec![part.place], part.call))
    }

    fn charge(&mut self, kind: PartKind, place: Place, nanoseconds: u64) {
        if nanoseconds > 0 {
            let call = self.call().filter(|_| matches!(kind, PartKind::Awaiting | PartKind::Blocked));
            let total = self.parts.entry(Part { kind, place, call }).or_default();
            *total = total.saturating_add(nanoseconds);
        }
    }

    /// Charges the time since it lost its last thread. `queued` is when the work that goes on now lay in the pool's queue.
    fn wake(&mut self, time: u64, place: Place, queued: Option<Range<u64>>) {
        if self.threads > 0 {
            return;
        }
        let idle = time.saturating_sub(self.changed);
        let queued = queued.map_or(0, |span| span.end.saturating_sub(span.start.max(self.changed))).min(idle);
        self.charge(PartKind::Queued, place, queued);
        self.charge(PartKind::Awaiting, place, idle - queued);
        self.changed = time;
    }

    /// Adds up the time with its old number of threads. Time with none must have been charged by `wake`.
    fn set_threads(&mut self, threads: u32, time: u64) {
        let elapsed = time.saturating_sub(self.changed);
        if self.threads > 0 {
            self.running = self.running.saturating_add(elapsed);
        }
        self.thread_time = self.thread_time.saturating_add(elapsed.saturating_mul(self.threads.into()));
        self.threads = threads;
        self.changed = time;
    }
}

/// Whom a thread or a task works for, and where.
#[derive(Debug, Clone, Copy)]
struct Owner {
    request: RequestNumber,
    place: Place,
}

/// One level of what a thread runs: a task can resume another in its own call.
#[derive(Clone, Copy)]
struct Level {
    task: Option<u32>,
    owner: Option<Owner>,
}

#[derive(Default)]
struct Thread {
    /// Innermost last. Only that one counts.
    levels: Vec<Level>,
    /// Since when it has worked for the owner of that level.
    since: u64,
    /// When its work item lay in the queue, until a request has been charged for that.
    queued: Option<Range<u64>>,
}

impl Thread {
    fn owner(&self) -> Option<Owner> {
        self.levels.last()?.owner
    }
}

/// One process's open requests.
#[derive(Default)]
pub struct Follower {
    open: FxHashMap<RequestNumber, Open>,
    /// `None` until the recording has said, or a step has shown.
    is_following: Option<bool>,
    tasks: FxHashMap<u32, Owner>,
    threads: FxHashMap<usize, Thread>,
    /// When each work item was put in the pool's queue.
    queued: FxHashMap<u64, u64>,
}

impl Follower {
    pub fn start(&mut self, origin: Origin, number: RequestNumber, payload: &[u8]) {
        if self.open.len() >= MAX_OPEN {
            return;
        }
        self.remove(number);
        let is_followed = self.is_following == Some(true);
        let open = Open {
            payload: payload.into(),
            start: origin.time,
            is_followed,
            last_seen_await: 0,
            parts: FxHashMap::default(),
            running: 0,
            thread_time: 0,
            timed_waits: 0,
            threads: 0,
            changed: origin.time,
            tasks: Vec::new(),
            calls: Vec::new(),
            last_place: Place::default(),
        };
        self.open.insert(number, open);
        if !is_followed {
            return;
        }
        // The task in hand is the server's loop over one connection, which now works for this request.
        let owner = Owner { request: number, place: Place::default() };
        let mut server_loop = None;
        self.change_thread(origin, |levels| {
            server_loop = levels.pop().and_then(|level| level.task);
            levels.push(Level { task: server_loop, owner: Some(owner) });
        });
        if let Some(task) = server_loop {
            self.add_task(task, owner, None);
        }
    }

    pub fn finish(&mut self, origin: Origin, number: RequestNumber) -> Option<Open> {
        let mut open = self.remove(number)?;
        if open.is_followed {
            open.wake(origin.time, Place::default(), None);
            open.set_threads(0, origin.time);
        }
        Some(open)
    }

    fn remove(&mut self, number: RequestNumber) -> Option<Open> {
        let open = self.open.remove(&number)?;
        for (task, _) in &open.tasks {
            if self.tasks.get(task).is_some_and(|owner| owner.request == number) {
                self.tasks.remove(task);
            }
        }
        Some(open)
    }

    pub fn into_open(self) -> impl Iterator<Item = Open> {
        self.open.into_values()
    }

    pub fn step(&mut self, origin: Origin, step: RequestEvent, stack: StackId, places: &mut Places) {
        match step {
            RequestEvent::Following(is_following) => self.set_following(is_following, origin.time),
            _ if self.is_following == Some(false) => {}
            RequestEvent::CallStarted(kind, target) => self.start_call(origin, kind, &target),
            RequestEvent::CallEnded(kind) => self.end_call(origin, kind),
            step => {
                // A file from the middle of a recording has no word of it.
                self.is_following = Some(true);
                self.task_step(origin, &step, stack, places);
            }
        }
    }

    fn task_step(&mut self, origin: Origin, step: &RequestEvent, stack: StackId, places: &mut Places) {
        match *step {
            RequestEvent::TaskCreated { task, is_server_loop } => {
                let Some(owner) = self.owner_of(origin.thread) else { return };
                if is_server_loop {
                    // A connection's first request awaits, so the loop returns the thread.
                    self.add_task(task, Owner { place: Place::default(), ..owner }, None);
                    self.change_thread(origin, |levels| {
                        if let Some(level) = levels.last_mut() {
                            level.owner = None;
                        }
                    });
                } else {
                    let maker = self.threads.get(&origin.thread).and_then(|thread| thread.levels.last()?.task);
                    self.add_task(task, Owner { place: places.within(owner.place, stack), ..owner }, maker);
                }
            }
            RequestEvent::TaskEnded(task) => {
                let Some(owner) = self.tasks.remove(&task) else { return };
                if let Some(open) = self.wake(origin, owner) {
                    open.tasks.retain(|&(other, _)| other != task);
                }
            }
            RequestEvent::TaskResumed(task) => {
                let owner = self.tasks.get(&task).copied();
                if let Some(owner) = owner {
                    self.wake(origin, owner);
                }
                self.change_thread(origin, |levels| levels.push(Level { task: Some(task), owner }));
            }
            RequestEvent::TaskPaused => self.change_thread(origin, |levels| _ = levels.pop()),
            RequestEvent::WorkQueued(work) => {
                if self.queued.len() >= MAX_QUEUED {
                    self.queued.clear();
                }
                self.queued.insert(work, origin.time);
            }
            RequestEvent::WorkDequeued(work) => {
                self.change_thread(origin, Vec::clear);
                let queued = self.queued.remove(&work).map(|since| since..origin.time);
                self.threads.entry(origin.thread).or_default().queued = queued;
            }
            _ => {}
        }
    }

    fn set_following(&mut self, is_following: bool, time: u64) {
        if self.is_following.replace(is_following) == Some(true) && !is_following {
            self.tasks.clear();
            self.threads.clear();
            self.queued.clear();
            for open in self.open.values_mut().filter(|open| open.is_followed) {
                open.last_seen_await = if open.threads == 0 { time.saturating_sub(open.changed) } else { 0 };
                open.is_followed = false;
            }
        }
    }

    fn owner_of(&self, thread: usize) -> Option<Owner> {
        self.threads.get(&thread)?.owner()
    }

    fn add_task(&mut self, task: u32, owner: Owner, maker: Option<u32>) {
        if let Some(open) = self.open.get_mut(&owner.request).filter(|open| open.tasks.len() < MAX_TASKS_OF_REQUEST) {
            let of_maker = open.tasks.iter().rposition(|&(other, _)| Some(other) == maker);
            open.tasks.insert(of_maker.unwrap_or(open.tasks.len()), (task, owner.place));
            self.tasks.insert(task, owner);
        }
    }

    fn wake(&mut self, origin: Origin, owner: Owner) -> Option<&mut Open> {
        let open = self.open.get_mut(&owner.request)?;
        let queued = self.threads.get_mut(&origin.thread).and_then(|thread| thread.queued.take());
        open.wake(origin.time, owner.place, queued);
        Some(open)
    }

    /// Applies `change`, and moves the thread from its old request to its new one.
    fn change_thread(&mut self, origin: Origin, change: impl FnOnce(&mut Vec<Level>)) {
        let thread = self.threads.entry(origin.thread).or_default();
        let old = thread.owner();
        if thread.levels.len() >= MAX_NESTING {
            thread.levels.clear();
        }
        change(&mut thread.levels);
        let new = thread.owner();
        if old.map(|owner| owner.request) == new.map(|owner| owner.request) {
            return;
        }
        thread.since = origin.time;
        if let Some(open) = old.and_then(|owner| self.open.get_mut(&owner.request)) {
            open.set_threads(open.threads.saturating_sub(1), origin.time);
        }
        if let Some(owner) = new
            && let Some(open) = self.open.get_mut(&owner.request)
        {
            open.wake(origin.time, owner.place, None);
            open.set_threads(open.threads + 1, origin.time);
        }
    }

    fn start_call(&mut self, origin: Origin, kind: CallKind, target: &str) {
        let Some(open) = self.owner_of(origin.thread).and_then(|owner| self.open.get_mut(&owner.request)) else {
            return;
        };
        let words = match kind {
            CallKind::Http => format!("an HTTP call to {target}"),
            CallKind::Dns => format!("a DNS lookup of {target}"),
            CallKind::Database if target.is_empty() => "a database command".to_owned(),
            CallKind::Database => format!("a command to the database {target}"),
        };
        if open.calls.len() < MAX_CALLS {
            open.calls.push((kind, words.into()));
        }
    }

    fn end_call(&mut self, origin: Origin, kind: CallKind) {
        let Some(open) = self.owner_of(origin.thread).and_then(|owner| self.open.get_mut(&owner.request)) else {
            return;
        };
        if let Some(index) = open.calls.iter().position(|(other, _)| *other == kind) {
            open.calls.remove(index);
        }
        // A lookup can end on a thread of no request, and is over when the call that needed it is.
        open.calls.retain(|(other, _)| *other != CallKind::Dns || kind == CallKind::Dns);
    }

    /// Charges a sample or a wait to the thread's request.
    pub fn charge_thread(
        &mut self,
        thread: usize,
        kind: PartKind,
        stack: StackId,
        measure: Measure,
        places: &mut Places,
    ) {
        let Some(thread) = self.threads.get(&thread) else { return };
        let Some(owner) = thread.owner() else { return };
        let Some(open) = self.open.get_mut(&owner.request) else { return };
        open.last_place = places.within(owner.place, stack);
        let length = match measure {
            Measure::Sample { period } => period,
            Measure::Wait { span, count } => {
                let length = span.end.saturating_sub(span.start.max(thread.since));
                if count == 1 {
                    open.timed_waits = open.timed_waits.saturating_add(length);
                }
                length.saturating_mul(count)
            }
        };
        open.charge(kind, open.last_place, length);
    }
}
