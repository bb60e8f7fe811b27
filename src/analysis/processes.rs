//! Tells which process and thread an event is about, although ids are reused.

use rustc_hash::FxHashMap;

use super::trace::{Process, Thread};
use crate::nettrace::reader::Event;

/// Linux's thread ids fit in these bits. ucollect uses those above to keep a reused PID's threads apart.
const LINUX_TID_MASK: u32 = (1 << 22) - 1;

#[derive(Default)]
pub struct Processes {
    has_linux_tids: bool,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    /// The latest process of each PID.
    by_pid: FxHashMap<u32, usize>,
    by_tid: FxHashMap<(usize, u32), usize>,
}

impl Processes {
    pub fn new(has_linux_tids: bool) -> Processes {
        Processes { has_linux_tids, ..Processes::default() }
    }

    /// The indexes of an event's process and thread.
    #[inline]
    pub fn of(&mut self, event: &Event<'_>) -> (usize, usize) {
        let process = *self.by_pid.entry(event.pid).or_insert_with(|| {
            self.processes.push(Process { pid: event.pid, ..Process::default() });
            self.processes.len() - 1
        });
        let index = *self.by_tid.entry((process, event.tid)).or_insert_with(|| {
            let tid = if self.has_linux_tids { event.tid & LINUX_TID_MASK } else { event.tid };
            self.threads.push(Thread { process, tid, ..Thread::default() });
            self.threads.len() - 1
        });
        let thread = &mut self.threads[index];
        if !event.thread_name.is_empty() && thread.name != event.thread_name {
            thread.name = event.thread_name.to_owned();
        }
        (process, index)
    }

    /// Makes the next event of this PID start a new process, unless the present one is yet to be announced.
    pub fn created(&mut self, pid: u32) {
        if self.by_pid.get(&pid).is_some_and(|&index| !self.processes[index].program.is_empty()) {
            self.by_pid.remove(&pid);
        }
    }
}
