//! Tells which process and thread an event is about, although ids are reused.

use rustc_hash::FxHashMap;

use super::trace::{Process, Thread};
use crate::nettrace::reader::Event;

/// To keep a reused PID's threads apart, ucollect adds a multiple of this to their ids.
const TID_SHIFT_STEP: u32 = 1 << 22;

/// Every process and thread so far.
#[derive(Default)]
pub struct Processes {
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    /// The host of the file in hand.
    host: String,
    /// The latest process of each PID on that host.
    by_pid: FxHashMap<u32, usize>,
    /// The same, for the other hosts.
    set_aside: FxHashMap<String, FxHashMap<u32, usize>>,
    by_tid: FxHashMap<(usize, u32), usize>,
    /// By process: what the file in hand adds to its thread ids, once it has announced the process.
    tid_shifts: FxHashMap<usize, u32>,
    /// By PID: the thread ids under which it is in `known`.
    known_tids: FxHashMap<u32, Vec<u32>>,
    /// By the ids that the file in hand uses.
    known: FxHashMap<(u32, u32), (usize, usize)>,
}

impl Processes {
    /// A process that has not exited goes on in the next file of its host.
    pub fn begin_file(&mut self, host: &str) {
        let previous_host = std::mem::replace(&mut self.host, host.to_owned());
        self.set_aside.insert(previous_host, std::mem::take(&mut self.by_pid));
        self.by_pid = self.set_aside.remove(host).unwrap_or_default();
        self.by_pid.retain(|_, &mut index| self.processes[index].exited.is_none());
        self.tid_shifts.clear();
        self.known_tids.clear();
        self.known.clear();
    }

    /// The processes of the file's host that may go on in it.
    pub fn living(&self) -> Vec<usize> {
        self.by_pid.values().copied().collect()
    }

    /// The indexes of an event's process and thread.
    #[inline]
    pub fn of(&mut self, event: &Event<'_>) -> (usize, usize) {
        let known = self.known.get(&(event.pid, event.tid)).copied();
        let (process, index) = known.unwrap_or_else(|| self.find(event));
        let thread = &mut self.threads[index];
        if !event.thread_name.is_empty() && thread.name != event.thread_name {
            thread.name = event.thread_name.to_owned();
        }
        (process, index)
    }

    #[cold]
    fn find(&mut self, event: &Event<'_>) -> (usize, usize) {
        let process = self.process(event.pid);
        let shift = self.tid_shifts.get(&process).copied().unwrap_or(0);
        let tid = event.tid.checked_sub(shift).unwrap_or(event.tid);
        let thread = *self.by_tid.entry((process, tid)).or_insert_with(|| {
            self.threads.push(Thread { process, tid, ..Thread::default() });
            self.threads.len() - 1
        });
        self.known_tids.entry(event.pid).or_default().push(event.tid);
        self.known.insert((event.pid, event.tid), (process, thread));
        (process, thread)
    }

    /// The index of a thread that has had an event.
    pub fn thread_of(&self, process: usize, tid: u32) -> Option<usize> {
        self.by_tid.get(&(process, tid)).copied()
    }

    fn process(&mut self, pid: u32) -> usize {
        *self.by_pid.entry(pid).or_insert_with(|| {
            self.processes.push(Process { pid, host: self.host.clone(), ..Process::default() });
            self.processes.len() - 1
        })
    }

    /// Takes in the row that names a process. It is a new one if it was just created, or if it has another name
    /// than its PID had before a gap in the recording.
    pub fn announce(&mut self, event: &Event<'_>, program: String, is_created: bool, follows_gap: bool) {
        let mut index = self.process(event.pid);
        let old = &self.processes[index];
        let is_other = follows_gap && !self.tid_shifts.contains_key(&index) && old.program != program;
        // Other rows of a process can precede its announcement.
        if !old.program.is_empty() && (is_created || is_other) {
            for tid in self.known_tids.remove(&event.pid).unwrap_or_default() {
                self.known.remove(&(event.pid, tid));
            }
            self.by_pid.remove(&event.pid);
            index = self.process(event.pid);
        }
        self.processes[index].program = program;
        // The row is on the main thread, whose real id is the PID.
        let shift = event.tid.checked_sub(event.pid).filter(|shift| shift.is_multiple_of(TID_SHIFT_STEP));
        self.tid_shifts.insert(index, shift.unwrap_or(0));
    }
}
