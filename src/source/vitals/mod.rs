//! What is seen of each target from outside: its CPU quota, its memory, its pool's queue, its locks and its end.
//!
//! The readings are taken on a thread of their own, since a target's memory can be slow to answer.

mod crash_report;
mod exit;
mod limits;
mod target;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

pub use self::exit::exit_records;
use self::limits::Limits;
use self::target::Target;
use super::inbox::Inbox;
use super::tracker::LivingTarget;
use crate::model::{Pid, Timestamp};
use crate::sys::clock;

const QUEUE_PERIOD: Duration = Duration::from_millis(100);
/// Most processes of a build or a script are gone by this age.
const LEAST_AGE: Duration = Duration::from_millis(500);

/// Which readings of a .NET runtime's memory are taken.
#[derive(Debug, Clone, Copy)]
pub struct VitalsOptions {
    pub with_heap: bool,
    pub with_queue: bool,
    pub with_deadlocks: bool,
}

/// The thread ends when this is dropped.
pub struct Vitals(Sender<Vec<LivingTarget>>);

impl Vitals {
    pub fn start(options: VitalsOptions, inbox: Inbox) -> std::io::Result<Vitals> {
        let (lists, received) = mpsc::channel();
        let reader = Reader { options, inbox, targets: FxHashMap::default(), limits: Limits::default() };
        std::thread::Builder::new().name("ucollect-vitals".into()).spawn(move || reader.run(&received))?;
        Ok(Vitals(lists))
    }

    /// Has these targets read. Call it once a second.
    pub fn read(&self, mut living: Vec<LivingTarget>) {
        let now = clock::now();
        living.retain(|target| target.is_dotnet || target.has_run && now.since(target.since) > LEAST_AGE);
        let _ = self.0.send(living);
    }
}

/// The work of the thread.
struct Reader {
    options: VitalsOptions,
    inbox: Inbox,
    /// With the time of its last exec, after which it is another program.
    targets: FxHashMap<(Pid, Timestamp), Target>,
    limits: Limits,
}

impl Reader {
    fn run(mut self, lists: &Receiver<Vec<LivingTarget>>) {
        let mut next_look = Instant::now();
        loop {
            let has_queues = self.options.with_queue && self.targets.values().any(Target::has_runtime);
            let wait = if has_queues { next_look.saturating_duration_since(Instant::now()) } else { Duration::MAX };
            match lists.recv_timeout(wait) {
                // After a stall, only the latest list counts.
                Ok(living) => self.read_all(lists.try_iter().last().unwrap_or(living)),
                Err(RecvTimeoutError::Timeout) => {
                    next_look = Instant::now() + QUEUE_PERIOD;
                    self.inbox.post(&mut self.targets.values_mut().filter_map(Target::read_queue).collect());
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn read_all(&mut self, living: Vec<LivingTarget>) {
        let mut earlier = std::mem::take(&mut self.targets);
        let mut records = Vec::new();
        self.limits.begin_round();
        for LivingTarget { pid, since, is_dotnet, threads, .. } in living {
            let mut target = earlier.remove(&(pid, since)).unwrap_or_else(|| Target::new(pid));
            if is_dotnet && (self.options.with_heap || self.options.with_deadlocks) {
                target.open_runtime();
            }
            target.read(self.options, threads, &mut self.limits, &mut records);
            self.targets.insert((pid, since), target);
        }
        self.inbox.post(&mut records);
    }
}
