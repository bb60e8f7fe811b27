//! ucollect's share of the CPU.
//!
//! On a host with hundreds of busy threads, an equal share comes too late to empty the rings. Nice -20 weighs as much
//! as 87 of them. Raising needs CAP_SYS_NICE or a high RLIMIT_NICE, and goes as far as those allow.

use std::sync::LazyLock;

use procfs::process::Process;
use procfs::{Current, LoadAverage};
use rustix::process::{Pid, getpriority_process, setpriority_process};

use super::perf::online_cpus;

/// Runnable threads for each CPU.
const OVERLOAD: usize = 10;

/// The nice value that ucollect was started with.
static GIVEN: LazyLock<i32> = LazyLock::new(current);

fn current() -> i32 {
    getpriority_process(None).unwrap_or(0)
}

/// For all threads, and those that they start.
pub fn raise() {
    let given = *GIVEN;
    let allowed = ((given - 20).max(-20)..given).find(|&nice| setpriority_process(None, nice).is_ok());
    let (Some(nice), Ok(threads)) = (allowed, Process::myself().and_then(|process| process.tasks())) else { return };
    for thread in threads.flatten() {
        let _ = setpriority_process(Pid::from_raw(thread.tid), nice);
    }
}

/// For the start, whose work would otherwise hold a CPU for long. A server GC waits for its thread on each CPU, so
/// that stalls a whole service. But on an overloaded host, each millisecond of an equal share takes a second.
pub fn raise_if_overloaded() {
    let runnable = LoadAverage::current().map_or(0, |load| load.cur as usize);
    if runnable > OVERLOAD * online_cpus().map_or(1, |cpus| cpus.len()) {
        raise();
    }
}

/// Has a process that `start` starts inherit the priority that ucollect was given.
pub fn pass_on_given<T>(start: impl FnOnce() -> T) -> T {
    let before = current();
    // Lowering a priority needs no privilege.
    let _ = setpriority_process(None, *GIVEN);
    let started = start();
    let _ = setpriority_process(None, before);
    started
}
