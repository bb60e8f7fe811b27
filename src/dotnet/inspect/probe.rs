//! Readings of a running process that are cheap enough to repeat, and never pause it.

use std::collections::BTreeMap;

use super::collector::Collector;
use super::locks::{LockWait, cycles, lasting_waits, lock_waits};
use super::pool::Pool;
use super::threads::check_version;
use crate::dotnet::innermost_id;
use crate::dotnet::memory::Runtime;
use crate::model::Pid;

/// A runtime whose pool, heap and locks can be read.
pub struct Probe {
    pid: Pid,
    runtime: Runtime,
    collector: Collector,
    pool: Option<Pool>,
}

impl Probe {
    /// Fails with the reason. A runtime that is still starting may be readable later.
    pub fn open(pid: Pid) -> Result<Probe, String> {
        let runtime = Runtime::of_process(pid).map_err(|error| error.to_string())?;
        check_version(&runtime)?;
        let collector = Collector::find(&runtime).map_err(|error| error.to_string())?;
        Ok(Probe { pid, runtime, collector, pool: None })
    }

    /// The work items that wait for a thread of the pool. `None` if a collection got in the way.
    pub fn queue_length(&mut self) -> Option<u64> {
        if self.pool.is_none() {
            self.pool = Pool::find(&self.runtime).ok()?;
        }
        self.pool.map_or(Some(0), |pool| self.collector.between_moves(|| pool.queue_length(&self.runtime)))
    }

    /// The memory that the collector has committed to its generations. `None` if a collection got in the way.
    pub fn committed_bytes(&self) -> Option<u64> {
        self.collector.between_moves(|| self.collector.committed_bytes())
    }

    /// The cycles of threads that wait for each other's locks, with ids as ucollect numbers them.
    ///
    /// It sleeps for a moment to confirm one.
    pub fn deadlocks(&self) -> Vec<Vec<LockWait>> {
        if cycles(&lock_waits(&self.runtime).unwrap_or_default()).is_empty() {
            return Vec::new();
        }
        let ids = thread_ids(self.pid);
        let translated = |wait: LockWait| {
            Some(LockWait { tid: *ids.get(&wait.tid)?, waits_for_tid: *ids.get(&wait.waits_for_tid)?, ..wait })
        };
        let waits = lasting_waits(&self.runtime).unwrap_or_default();
        cycles(&waits.into_iter().filter_map(translated).collect::<Vec<_>>())
    }
}

/// From the ids that a process knows its threads by to ours. They differ in a container.
pub fn thread_ids(pid: Pid) -> BTreeMap<u32, u32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let pair = |entry: std::fs::DirEntry| {
        let ours = entry.file_name().to_str()?.parse().ok()?;
        Some((innermost_id(entry.path().join("status")).map_or(ours, |(own, _)| own), ours))
    };
    entries.filter_map(pair).collect()
}
