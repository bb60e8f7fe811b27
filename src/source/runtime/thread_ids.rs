//! Gives the threads of a process in a nested PID namespace the ids that we know them by.

use std::sync::{Mutex, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};

use super::threads::lock;
use crate::dotnet::innermost_id;
use crate::model::{Pid, Tid, Timestamp};
use crate::sys::clock;

/// When this many threads have been learnt, those of the batch before are forgotten.
const BATCH: usize = 32 << 10;

/// The ids on the host of one process's threads.
pub struct ThreadIds {
    pid: Pid,
    /// `None` inside if the process shares our namespace.
    table: OnceLock<Option<Mutex<Table>>>,
}

/// By the id that a thread has in its own namespace.
#[derive(Default)]
struct Table {
    recent: FxHashMap<u32, Tid>,
    older: FxHashMap<u32, Tid>,
    /// The values of `recent`, whose files a scan need not read again.
    known: FxHashSet<Tid>,
    scanned_at: Timestamp,
}

impl ThreadIds {
    pub fn new(pid: Pid) -> ThreadIds {
        ThreadIds { pid, table: OnceLock::new() }
    }

    /// Learns the threads that exist now. Those that start later are told to `learn`.
    pub fn prepare(&self) {
        let is_nested = innermost_id(format!("/proc/{}/status", self.pid)).is_some_and(|(_, is_nested)| is_nested);
        if let Some(table) = self.table.get_or_init(|| is_nested.then(Mutex::default)) {
            self.scan(table);
        }
    }

    pub fn learn(&self, tid: Tid) {
        if let Some(table) = self.nested()
            && let Some((inner, _)) = innermost_id(format!("/proc/{}/task/{tid}/status", self.pid))
        {
            let mut table = lock(table);
            if table.known.len() >= BATCH {
                table.older = std::mem::take(&mut table.recent);
                table.known.clear();
            }
            table.recent.insert(inner, tid);
            table.known.insert(tid);
        }
    }

    /// `time` is a moment at which the thread lived. `None` if it ended unseen.
    pub fn translate(&self, inner: u32, time: Timestamp) -> Option<Tid> {
        let Some(shared) = self.nested() else { return Some(Tid(inner)) };
        let mut table = lock(shared);
        // A thread that lived before the last scan, and that the scan missed, is gone.
        if table.get(inner).is_none() && table.scanned_at < time && time < clock::now() {
            drop(table);
            self.scan(shared);
            table = lock(shared);
        }
        table.get(inner)
    }

    fn nested(&self) -> Option<&Mutex<Table>> {
        self.table.get()?.as_ref()
    }

    fn scan(&self, table: &Mutex<Table>) {
        lock(table).scanned_at = clock::now();
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        let tids = tasks.filter_map(|task| task.file_name().to_str()?.parse().ok().map(Tid));
        for tid in tids.filter(|tid| !lock(table).known.contains(tid)) {
            self.learn(tid);
        }
    }
}

impl Table {
    fn get(&self, inner: u32) -> Option<Tid> {
        self.recent.get(&inner).or_else(|| self.older.get(&inner)).copied()
    }
}
