//! Which processes, threads and times a view covers.

use std::ops::Range;
use std::time::Duration;

use super::trace::{Process, Thread};
use crate::model::Pid;

/// The kernel keeps this many bytes of a process's or a thread's name.
const KERNEL_NAME_SIZE: usize = 15;

/// The choices of the command line. An empty list admits all.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Filter {
    pub pids: Vec<Pid>,
    pub names: Vec<String>,
    /// Thread ids or thread names.
    pub threads: Vec<String>,
    /// From the start of the trace.
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    /// Only the time from this event's Start to its Stop.
    pub during: Option<String>,
}

impl Filter {
    /// In nanoseconds from the start of the trace.
    pub fn window(&self) -> Range<u64> {
        let nanoseconds = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        self.from.map_or(0, nanoseconds)..self.to.map_or(u64::MAX, nanoseconds)
    }

    pub fn chooses_processes(&self) -> bool {
        !self.pids.is_empty() || !self.names.is_empty()
    }

    pub fn admits_process(&self, process: &Process) -> bool {
        let is_named = |wanted: &String| is_name(wanted, &process.program) || is_name(wanted, &process.entry_assembly);
        !self.chooses_processes() || self.pids.contains(&Pid(process.pid)) || self.names.iter().any(is_named)
    }

    pub fn admits_thread(&self, thread: &Thread) -> bool {
        let is_it = |wanted: &String| wanted.parse() == Ok(thread.tid) || is_name(wanted, &thread.name);
        self.threads.is_empty() || self.threads.iter().any(is_it)
    }
}

fn is_name(wanted: &str, name: &str) -> bool {
    let wanted = wanted.trim().as_bytes();
    let kept = if name.len() == KERNEL_NAME_SIZE { wanted.get(..KERNEL_NAME_SIZE).unwrap_or(wanted) } else { wanted };
    !name.is_empty() && kept.eq_ignore_ascii_case(name.as_bytes())
}
