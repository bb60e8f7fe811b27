//! What a recording saw of one process from outside: its CPU quota, its memory, its queue and its locks.

use crate::nettrace::vitals::{CpuQuota, Deadlock, MemoryUse, Trigger, UnhandledException, Vital};

/// A shorter queue of the thread pool is no backlog.
pub const LEAST_BACKLOG: u64 = 20;
const MAX_DEADLOCKS: usize = 100;

/// The rows of the chosen time. Times are nanoseconds from the start of the trace.
#[derive(Debug, Default)]
pub struct Vitals {
    /// The last quota, with the sums of all counts.
    pub quota: Option<CpuQuota>,
    pub memory: Vec<(u64, MemoryUse)>,
    pub queue: Vec<QueueLook>,
    /// Each cycle once.
    pub deadlocks: Vec<Deadlock>,
    pub triggers: Vec<(u64, Trigger)>,
    pub unhandled_exception: Option<UnhandledException>,
}

/// The length of a thread pool's queue, which holds until the next look.
#[derive(Debug, Clone, Copy)]
pub struct QueueLook {
    pub time: u64,
    pub length: u64,
    /// How many samples the process had had by then.
    pub samples: u64,
}

impl Vitals {
    /// As of the last row.
    pub fn has_backlog(&self) -> bool {
        self.queue.last().is_some_and(|look| look.length >= LEAST_BACKLOG)
    }

    pub fn add(&mut self, time: u64, samples: u64, vital: Vital) {
        match vital {
            Vital::CpuQuota(quota) => self.add_quota(quota),
            Vital::Memory(memory) => self.memory.push((time, memory)),
            Vital::PoolQueue(queue) => self.queue.push(QueueLook { time, length: queue.length, samples }),
            Vital::Deadlock(deadlock) => self.add_deadlock(deadlock),
            Vital::Trigger(trigger) => self.triggers.push((time, trigger)),
            Vital::UnhandledException(exception) => self.unhandled_exception = Some(exception),
            Vital::Exit(_) | Vital::FatalSignal(_) => {}
        }
    }

    fn add_quota(&mut self, new: CpuQuota) {
        let old = self.quota.take().unwrap_or_default();
        // A quota that was raised in mid-recording is not the one that throttled.
        let is_old_limit = new.throttled_periods == 0 && old.throttled_periods > 0;
        self.quota = Some(CpuQuota {
            interval_us: old.interval_us.saturating_add(new.interval_us),
            periods: old.periods.saturating_add(new.periods),
            throttled_periods: old.throttled_periods.saturating_add(new.throttled_periods),
            throttled_us: old.throttled_us.saturating_add(new.throttled_us),
            ..if is_old_limit { old } else { new }
        });
    }

    fn add_deadlock(&mut self, deadlock: Deadlock) {
        let Some(first) = deadlock.cycle.first() else { return };
        let is_known = self.deadlocks.iter().any(|known| known.cycle.iter().any(|link| link.tid == first.tid));
        if !is_known && self.deadlocks.len() < MAX_DEADLOCKS {
            self.deadlocks.push(deadlock);
        }
    }
}
