//! The readings of one target.

use procfs::FromRead;
use procfs::process::StatM;

use super::VitalsOptions;
use super::limits::Limits;
use crate::dotnet::inspect::{LockWait, Probe};
use crate::model::{Pid, Tid};
use crate::nettrace::vitals::{Deadlock, DeadlockLink, MemoryUse, PoolQueue, Vital};
use crate::record::Record;
use crate::source::tracker::proc;
use crate::sys::cgroup::{Controller, Membership};
use crate::sys::clock;

/// A process can be moved, so its cgroups are looked up again after this many rounds.
const CGROUP_ROUNDS: u64 = 3;
const DEADLOCK_ROUNDS: u64 = 2;

/// A process that has been running.
pub struct Target {
    pid: Pid,
    rounds: u64,
    cpu_cgroup: Option<Membership>,
    memory_cgroup: Option<Membership>,
    runtime: Option<Probe>,
    /// As last written. Each round writes one that is not zero again, so that any span of the file has it.
    queue_length: Option<u64>,
}

impl Target {
    pub fn new(pid: Pid) -> Target {
        Target { pid, rounds: 0, cpu_cgroup: None, memory_cgroup: None, runtime: None, queue_length: None }
    }

    pub fn has_runtime(&self) -> bool {
        self.runtime.is_some()
    }

    /// A runtime that is starting cannot be read yet, so this tries again, ever more seldom.
    pub fn open_runtime(&mut self) {
        if self.runtime.is_none() && (self.rounds + 1).is_power_of_two() {
            self.runtime = Probe::open(self.pid).ok();
        }
    }

    pub fn read(&mut self, options: VitalsOptions, threads: usize, limits: &mut Limits, records: &mut Vec<Record>) {
        if self.rounds.is_multiple_of(CGROUP_ROUNDS) {
            let cgroups = proc::read_text(self.pid.main_thread(), "cgroup").unwrap_or_default();
            self.cpu_cgroup = Membership::parse(&cgroups, Controller::Cpu);
            self.memory_cgroup = Membership::parse(&cgroups, Controller::Memory);
        }
        let quota = self.cpu_cgroup.as_ref().and_then(|cgroup| limits.quota(cgroup, self.pid));
        records.extend(quota.map(|quota| self.record(&Vital::CpuQuota(quota))));
        records.extend(self.read_memory(threads, limits).map(|memory| self.record(&Vital::Memory(memory))));
        if options.with_deadlocks && self.rounds.is_multiple_of(DEADLOCK_ROUNDS) {
            let cycles = self.runtime.as_ref().map(Probe::deadlocks).unwrap_or_default();
            records.extend(cycles.iter().map(|cycle| self.record(&Vital::Deadlock(deadlock(cycle)))));
        }
        self.queue_length.take_if(|length| *length > 0);
        self.rounds += 1;
    }

    /// `None` unless the length has changed.
    pub fn read_queue(&mut self) -> Option<Record> {
        let length = self.runtime.as_mut()?.queue_length()?;
        let has_changed = self.queue_length.replace(length) != Some(length);
        has_changed.then(|| self.record(&Vital::PoolQueue(PoolQueue { length })))
    }

    fn read_memory(&self, threads: usize, limits: &mut Limits) -> Option<MemoryUse> {
        let pages = StatM::from_read(proc::read_text(self.pid.main_thread(), "statm")?.as_bytes()).ok()?;
        // A kernel thread has none, and neither has a process that is exiting.
        if pages.resident == 0 {
            return None;
        }
        let limit = self.memory_cgroup.as_ref().and_then(|cgroup| limits.memory(cgroup, self.pid));
        Some(MemoryUse {
            resident_bytes: pages.resident * procfs::page_size(),
            anonymous_bytes: pages.resident.saturating_sub(pages.shared) * procfs::page_size(),
            limit_bytes: limit.map(|it| it.limit),
            cgroup_bytes: limit.map_or(0, |it| it.used),
            managed_bytes: self.runtime.as_ref().and_then(Probe::committed_bytes),
            threads: threads as u64,
        })
    }

    fn record(&self, vital: &Vital) -> Record {
        Record::vital(self.pid, clock::now(), vital)
    }
}

fn deadlock(cycle: &[LockWait]) -> Deadlock {
    let link = |wait: &LockWait| DeadlockLink {
        tid: Tid(wait.tid),
        waits_for_tid: Tid(wait.waits_for_tid),
        lock: wait.lock_type.to_string(),
    };
    Deadlock { cycle: cycle.iter().map(link).collect() }
}
