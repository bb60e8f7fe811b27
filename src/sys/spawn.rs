//! Starts and collects children, in ways that `std::process::Command` cannot express.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{Gid, Pid, Uid, setgid, setgroups, setuid};

static STARTED_IGNORING_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so only a constructor sees what the parent had set.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        STARTED_IGNORING_SIGPIPE.store(is_ignored(Signal::SIGPIPE), Ordering::Relaxed);
    }
    note
};

fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only writes the current one, into memory of the right type.
    unsafe { libc::sigaction(signal as libc::c_int, ptr::null(), action.as_mut_ptr()) };
    // SAFETY: all zeros is a valid `sigaction`, and so is whatever the call wrote.
    unsafe { action.assume_init() }.sa_sigaction == libc::SIG_IGN
}

fn set_ignored(which: Signal, ignore: bool) -> nix::Result<()> {
    // SAFETY: neither disposition runs code of ours, and the previous handler is never looked at.
    unsafe { signal(which, if ignore { SigHandler::SigIgn } else { SigHandler::SigDfl }) }.map(drop)
}

/// The parts of the signal state that a child inherits and that this program changes for itself.
#[derive(Clone, Copy)]
pub struct SignalState {
    mask: SigSet,
    ignores_sigpipe: bool,
    ignores_sigchld: bool,
}

impl SignalState {
    /// What a child would get, had it been started by this process's parent. Call it before blocking anything.
    pub fn inherited() -> io::Result<SignalState> {
        Ok(SignalState {
            mask: SigSet::thread_get_mask()?,
            ignores_sigpipe: STARTED_IGNORING_SIGPIPE.load(Ordering::Relaxed),
            ignores_sigchld: is_ignored(Signal::SIGCHLD),
        })
    }
}

/// While SIGCHLD is ignored, the kernel throws children's exit statuses away.
pub fn keep_exit_statuses() -> io::Result<()> {
    Ok(set_ignored(Signal::SIGCHLD, false)?)
}

#[derive(Clone)]
pub struct Credentials {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

/// Starts `command` with these signals, as this user, and with `pass` left open in it.
pub fn spawn(
    mut command: Command,
    signals: SignalState,
    user: Option<Credentials>,
    pass: Option<BorrowedFd<'_>>,
) -> io::Result<Child> {
    let pass = pass.map(|fd| fd.as_raw_fd());
    let prepare = move || {
        if let Some(fd) = pass {
            set_descriptor_flags(fd, 0)?;
        }
        if let Some(user) = &user {
            setgroups(&user.groups)?;
            setgid(user.gid)?;
            setuid(user.uid)?;
        }
        set_ignored(Signal::SIGPIPE, signals.ignores_sigpipe)?;
        set_ignored(Signal::SIGCHLD, signals.ignores_sigchld)?;
        Ok(signals.mask.thread_set_mask()?)
    };
    // SAFETY: between fork and exec the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) }.spawn()
}

pub enum Reaped {
    /// `status` is as a shell gives it: the exit code, or 128 and the number of the signal.
    Child {
        pid: Pid,
        status: u8,
    },
    NoneEnded,
    NoChildren,
}

/// Collects one child that has ended. nix's `waitpid` would lose one that a real-time signal killed.
pub fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: the call writes one `c_int`, into a live one.
    match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) } {
        0 => Reaped::NoneEnded,
        ..0 => Reaped::NoChildren,
        pid => {
            let status =
                if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
            Reaped::Child { pid: Pid::from_raw(pid), status: status as u8 }
        }
    }
}

fn set_descriptor_flags(fd: RawFd, flags: libc::c_int) -> nix::Result<()> {
    // SAFETY: the call takes only integers, and fails on a descriptor that is not open.
    Errno::result(unsafe { libc::fcntl(fd, libc::F_SETFD, flags) }).map(drop)
}

/// Everything that Rust opens closes on exec, so a descriptor that does not has no owner in this process.
fn is_unowned(fd: RawFd) -> bool {
    // SAFETY: the call takes only integers, and fails on a descriptor that is not open.
    fd > libc::STDERR_FILENO && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0
}

/// Takes a descriptor that the parent left open. Each can be taken once, and is then kept from children.
pub fn adopt(fd: RawFd) -> io::Result<OwnedFd> {
    if !is_unowned(fd) {
        return Err(Errno::EBADF.into());
    }
    set_descriptor_flags(fd, libc::FD_CLOEXEC)?;
    // SAFETY: it is open and had no owner, and the flag just set stops it from being taken again.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Closes all that the parent left open, stdio included, so that nobody waits on this process for an end of file.
pub fn close_inherited() -> io::Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let numbers: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    numbers.into_iter().for_each(|fd| drop(adopt(fd)));
    // A pipe with no writer stands in for /dev/null, which a bare root lacks.
    let (nothing, _) = io::pipe()?;
    nix::unistd::dup2_stdin(&nothing)?;
    nix::unistd::dup2_stdout(&nothing)?;
    Ok(nix::unistd::dup2_stderr(&nothing)?)
}
