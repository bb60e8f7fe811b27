//! Tells from the names on a stack why its thread waits.
//!
//! The outermost framework call below the application's own code decides: `Task.Wait` blocks in
//! `Monitor.Wait`, which blocks in a futex, and only the first says what the program meant.

use serde::Serialize;

use super::frame::{CodeKind, Frame};

/// Why a thread is off the CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitKind {
    Lock,
    Sleep,
    SyncOverAsync,
    Io,
    GcSuspension,
    RunQueue,
    /// An event, a condition, a join or a child process.
    Other,
    /// A thread that is parked until there is work.
    Idle,
}

impl WaitKind {
    pub fn label(self) -> &'static str {
        match self {
            WaitKind::Lock => "lock",
            WaitKind::Sleep => "sleep",
            WaitKind::SyncOverAsync => "sync-over-async",
            WaitKind::Io => "I/O",
            WaitKind::GcSuspension => "GC suspension",
            WaitKind::RunQueue => "run queue",
            WaitKind::Other => "other wait",
            WaitKind::Idle => "idle",
        }
    }
}

/// What one frame says about a wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    /// Holds, whatever the framework calls next.
    Certain(WaitKind),
    /// Holds unless a deeper frame is certain.
    Likely(WaitKind),
}

/// By the start of a short name.
const MANAGED: &[(WaitKind, &[&str])] = &[
    (
        WaitKind::Idle,
        &[
            "LowLevelLifoSemaphore.Wait",
            "PortableThreadPool.GateThread.GateThreadStart",
            "PortableThreadPool.WaitThread.WaitThreadStart",
            "TimerQueue.TimerThread",
            "SocketAsyncEngine.EventLoop",
            "CounterGroup.PollForValues",
            "AggregationManager.CollectWorker",
            "AggregationManager.Start",
            "ConsoleLoggerProcessor.ProcessLogQueue",
            "Heartbeat.TimerLoop",
            "FileSystemWatcher.RunningInstance.ProcessEvents",
            "WebApplication.Run",
            "HostingAbstractionsHostExtensions.Run",
            "HostingAbstractionsHostExtensions.WaitForShutdown",
            "WebHostExtensions.Run",
        ],
    ),
    (
        WaitKind::Lock,
        &[
            "Monitor.Enter",
            "Monitor.TryEnter",
            "Monitor.ReliableEnter",
            "Lock.Enter",
            "Lock.TryEnter",
            "SpinLock.",
            "SemaphoreSlim.Wait",
            "ReaderWriterLockSlim.",
            "ReaderWriterLock.",
        ],
    ),
    (WaitKind::Sleep, &["Thread.Sleep", "SpinWait.Spin"]),
    (
        WaitKind::SyncOverAsync,
        &[
            "Task.Wait",
            "Task.InternalWait",
            "Task.SpinThenBlockingWait",
            "Task.GetResultCore",
            "Task.get_Result",
            "TaskAwaiter.HandleNonSuccess",
            "TaskAwaiter.GetResult",
        ],
    ),
    (
        WaitKind::Io,
        &[
            "Socket.",
            "SocketAsyncContext.",
            "NetworkStream.",
            "PipeStream.",
            "RandomAccess.",
            "HttpClient.Send",
            "Dns.Get",
        ],
    ),
    (WaitKind::Other, &["Thread.Join", "Monitor.Wait", "WaitHandle.Wait", "ManualResetEventSlim.Wait", "Parallel."]),
];

/// By a whole name in the C library or the kernel, without its leading underscores.
const NATIVE: &[(WaitKind, &[&str])] = &[
    (WaitKind::Idle, &["worker_thread", "smpboot_thread_fn", "ep_poll", "do_epoll_wait"]),
    (WaitKind::Sleep, &["nanosleep", "clock_nanosleep", "hrtimer_nanosleep", "do_nanosleep"]),
    (
        WaitKind::Lock,
        &["pthread_mutex_lock", "lll_lock_wait", "pthread_rwlock_rdlock", "pthread_rwlock_wrlock", "do_sys_flock"],
    ),
    (
        WaitKind::Io,
        &[
            "io_schedule",
            "vfs_read",
            "vfs_readv",
            "vfs_write",
            "vfs_writev",
            "vfs_fsync_range",
            "do_fsync",
            "do_sys_openat2",
            "do_sys_poll",
            "core_sys_select",
            "do_accept",
            "sys_connect",
            "sys_recvfrom",
            "sys_recvmsg",
            "sys_sendto",
            "sys_sendmsg",
            "sock_recvmsg",
            "sock_sendmsg",
        ],
    ),
];

pub fn hint_of(full_name: &str, short_name: &str, frame: &Frame) -> Option<Hint> {
    let find = |table: &[(WaitKind, &[&str])], fits: &dyn Fn(&str) -> bool| {
        table.iter().find(|(_, names)| names.iter().any(|name| fits(name))).map(|&(kind, _)| Hint::Certain(kind))
    };
    match frame.kind {
        // The compiler makes this method to wait for an async Main.
        CodeKind::Managed if full_name.contains(".<Main>(") => Some(Hint::Certain(WaitKind::Idle)),
        _ if frame.is_own => None,
        CodeKind::Managed => find(MANAGED, &|start| short_name.starts_with(start)),
        _ => {
            let bare = short_name.trim_start_matches("__GI_").trim_start_matches('_').split('@').next()?;
            find(NATIVE, &|name| bare == name)
        }
    }
}
