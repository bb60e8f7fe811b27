//! Stops every thread of a process for a moment, in a way that cannot outlast us.
//!
//! The threads are traced, and the kernel lets tracees go when their tracer ends. So the tracer is a thread of its
//! own, and it never detaches: it ends, just as it would if ucollect were killed. It never waits for a tracee
//! either, since that would take away a signal that the tracee had stopped to receive.

use std::collections::BTreeSet;
use std::io::{self, IoSliceMut};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::time::ClockId;
use nix::unistd::Pid as Task;

use crate::model::{Memory, Pid};

/// The threads that have stopped wait this long at most for one that the kernel holds, as on a hung disk.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_PERIOD: Duration = Duration::from_micros(100);
const RESUME_PERIOD: Duration = Duration::from_millis(100);
const MAX_REGISTERS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum PauseError {
    #[error("it has ended")]
    Gone,
    #[error("process {0} is tracing it, as a debugger does")]
    Traced(i32),
    #[error("the kernel refuses to let it be paused: {}", .0.desc())]
    Refused(Errno),
    #[error("its thread {0} does not stop, as when a thread is frozen or waits for a disk")]
    NotStopping(i32),
    #[error("it cannot be paused: {0}")]
    Io(#[from] io::Error),
}

/// A thread's general registers, in the kernel's order.
pub type RegisterWords = Vec<u64>;

/// Runs `work` while the process is stopped, and also returns how long that was. `work` must not wait for anything.
pub fn while_paused<T: Send>(
    pid: Pid,
    work: impl FnOnce(&[RegisterWords]) -> T + Send,
) -> Result<(T, Duration), PauseError> {
    let _timer = keep_ourselves_running();
    let began = Instant::now();
    let (tracer, outcome) = thread::scope(|scope| {
        let trace = || (nix::unistd::gettid(), stop_threads(pid).map(|threads| work(&threads)));
        let tracer = thread::Builder::new().name("pause".into()).spawn_scoped(scope, trace)?;
        io::Result::Ok(tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    // A thread can be joined a little before the kernel has let its tracees go.
    let joined = Instant::now();
    while Path::new(&format!("/proc/self/task/{tracer}")).exists() && joined.elapsed() < STOP_TIMEOUT {
        thread::sleep(POLL_PERIOD);
    }
    Ok((outcome?, began.elapsed()))
}

/// Ctrl+Z or SIGSTOP would hold the target too, so the kernel is told to continue us again and again.
fn keep_ourselves_running() -> Option<Vec<Timer>> {
    // A periodic timer ends at its first signal that is ignored, so these are separate, at doubling distances.
    let timer = |doublings: u32| {
        let event = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 });
        let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event).ok()?;
        let delay = RESUME_PERIOD * (1 << doublings);
        timer.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty()).ok().map(|()| timer)
    };
    (0..14).map(timer).collect()
}

fn stop_threads(pid: Pid) -> Result<Vec<RegisterWords>, PauseError> {
    let deadline = Instant::now() + STOP_TIMEOUT;
    let mut seen = BTreeSet::new();
    let mut threads = Vec::new();
    // A thread can start another until it has stopped.
    loop {
        let entries = std::fs::read_dir(format!("/proc/{pid}/task")).map_err(|_| PauseError::Gone)?;
        let ids = entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let fresh: Vec<Task> = ids.filter(|&id| seen.insert(id)).map(Task::from_raw).collect();
        if fresh.is_empty() {
            return if threads.is_empty() { Err(PauseError::Gone) } else { Ok(threads) };
        }
        // Seizing stops nothing, so a refusal costs the target no time.
        for &task in &fresh {
            match ptrace::seize(task, ptrace::Options::empty()) {
                Err(error) if !has_ended(task) => return Err(refusal(task, error)),
                _ => {}
            }
        }
        for &task in &fresh {
            let _ = ptrace::interrupt(task);
        }
        for task in fresh {
            threads.extend(registers_once_stopped(task, deadline)?);
        }
    }
}

fn status(task: Task) -> Option<procfs::process::Status> {
    procfs::process::Process::new(task.as_raw()).ok()?.status().ok()
}

fn has_ended(task: Task) -> bool {
    let stat = std::fs::read(format!("/proc/{task}/stat")).unwrap_or_default();
    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    matches!(after_name.get(1), None | Some(b'Z' | b'X'))
}

fn refusal(task: Task, error: Errno) -> PauseError {
    match status(task).map_or(0, |status| status.tracerpid) {
        0 => PauseError::Refused(error),
        tracer => PauseError::Traced(tracer),
    }
}

/// Returns `None` for a thread that has ended.
fn registers_once_stopped(task: Task, deadline: Instant) -> Result<Option<RegisterWords>, PauseError> {
    loop {
        match registers(task) {
            Ok(words) => return Ok(Some(words)),
            Err(_) if has_ended(task) => return Ok(None),
            Err(Errno::ESRCH) if Instant::now() < deadline => thread::sleep(POLL_PERIOD),
            Err(Errno::ESRCH) => return Err(PauseError::NotStopping(task.as_raw())),
            Err(error) => return Err(PauseError::Refused(error)),
        }
    }
}

/// Fails with `ESRCH` until the thread has stopped.
fn registers(task: Task) -> nix::Result<RegisterWords> {
    let mut words = vec![0_u64; MAX_REGISTERS];
    let mut buffer = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: 8 * words.len() };
    let set = libc::NT_PRSTATUS as usize;
    // SAFETY: `buffer` describes all of `words`, and both outlive the call. The kernel writes at most `iov_len`
    // bytes there, stores the count in `buffer`, and keeps neither pointer.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, task.as_raw(), set, &raw mut buffer) })?;
    words.truncate(buffer.iov_len / 8);
    Ok(words)
}

/// A process's memory, read with one copy where `/proc/PID/mem` makes two.
pub struct DirectMemory(pub Pid);

impl DirectMemory {
    /// Some sandboxes allow `/proc/PID/mem` and refuse this call.
    pub fn can_read(&self, address: u64) -> bool {
        self.read(address, &mut [0]) == 1
    }
}

impl Memory for DirectMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let remote = RemoteIoVec { base: address as usize, len: into.len() };
        process_vm_readv(Task::from_raw(self.0.0.cast_signed()), &mut [IoSliceMut::new(into)], &[remote]).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_process_is_stopped_only_meanwhile_and_keeps_its_signals() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let (pid, task) = (Pid(child.id()), Task::from_raw(child.id().cast_signed()));
        let state = || status(task).map(|status| (status.state.starts_with('t'), status.tracerpid != 0));
        let (inside, _) = while_paused(pid, |threads| (threads.len(), state())).unwrap();
        assert_eq!(inside, (1, Some((true, true))));
        assert_eq!(state(), Some((false, false)));

        let (second, _) = while_paused(pid, |_| {
            nix::sys::signal::kill(task, Signal::SIGTERM).unwrap();
            while_paused(pid, |_| ())
        })
        .unwrap();
        assert!(matches!(second, Err(PauseError::Traced(_))));
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
        assert!(matches!(while_paused(pid, |_| ()), Err(PauseError::Gone)));
    }
}
