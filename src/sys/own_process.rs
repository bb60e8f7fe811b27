//! ucollect's own process: its signals, limits, heap and namespace.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use procfs::FromRead;

/// The signals that end a recording. Create this before any thread, which would otherwise get them.
pub struct StopSignals(SignalFd);

impl StopSignals {
    pub fn catch() -> nix::Result<StopSignals> {
        let mut stops = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        // A blocked signal arrives even if it is ignored, which would defeat nohup.
        if status().is_none_or(|status| status.sigign >> (Signal::SIGHUP as u32 - 1) & 1 == 0) {
            stops.add(Signal::SIGHUP);
        }
        // With SIGXFSZ blocked, a write past `ulimit -f` fails like any other.
        (stops | Signal::SIGXFSZ).thread_block()?;
        SignalFd::with_flags(&stops, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC).map(StopSignals)
    }

    pub fn take(&self) -> bool {
        matches!(self.0.read_signal(), Ok(Some(_)))
    }
}

impl AsFd for StopSignals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// SIGUSR1, which fires a trigger by hand. Create this before any thread.
pub struct FireSignal(SignalFd);

impl FireSignal {
    pub fn catch() -> nix::Result<FireSignal> {
        let signal = SigSet::from(Signal::SIGUSR1);
        signal.thread_block()?;
        SignalFd::with_flags(&signal, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC).map(FireSignal)
    }

    pub fn take(&self) -> bool {
        matches!(self.0.read_signal(), Ok(Some(_)))
    }
}

/// Runs `start` with every signal blocked, so that the threads which it starts never get one.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let started = start();
    if let Ok(before) = before {
        let _ = before.thread_set_mask();
    }
    started
}

/// Raises the soft limits on descriptors and locked memory to the hard ones, and returns the first.
pub fn raise_limits() -> u64 {
    let raise = |resource: Resource| {
        let (soft, hard) = getrlimit(resource).unwrap_or((1024, 1024));
        if setrlimit(resource, hard, hard).is_ok() { hard } else { soft }
    };
    raise(Resource::RLIMIT_MEMLOCK);
    raise(Resource::RLIMIT_NOFILE)
}

/// glibc gives each thread an arena, and returns freed pages only to fault them in again for the next batch.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    for (option, value) in
        [(libc::M_ARENA_MAX, 2), (libc::M_TRIM_THRESHOLD, 4 << 20), (libc::M_MMAP_THRESHOLD, 1 << 20)]
    {
        // SAFETY: the call takes no pointers, and these options only move thresholds.
        unsafe { libc::mallopt(option, value) };
    }
}

/// Gives the free pages in the middle of the heap back to the kernel.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointers, and touches only memory that is free.
    let _ = unsafe { libc::malloc_trim(4 << 20) };
}

/// Our resident memory, less the program itself and the kernel's buffers.
pub fn heap_bytes() -> Option<u64> {
    let pages = procfs::process::StatM::from_file("/proc/self/statm").ok()?;
    Some(pages.resident.saturating_sub(pages.shared) * procfs::page_size())
}

fn status() -> Option<procfs::process::Status> {
    procfs::process::Process::myself().ok()?.status().ok()
}

/// The first PID namespace has this number, even in a kernel that has no others.
const FIRST_PID_NAMESPACE: u32 = 0xefff_fffc;

pub fn pid_namespace() -> u32 {
    static INODE: LazyLock<u32> =
        LazyLock::new(|| std::fs::metadata("/proc/self/ns/pid").map_or(FIRST_PID_NAMESPACE, |ns| ns.ino() as u32));
    *INODE
}

pub fn is_in_first_pid_namespace() -> bool {
    pid_namespace() == FIRST_PID_NAMESPACE
}
