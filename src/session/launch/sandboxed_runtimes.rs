//! Resumes runtimes that inherited the start-up pause but cannot see the port, as in a chroot or a sandbox.
//!
//! Such a runtime dials for ever, and nothing but an answer on that path lets it go on. So a socket is
//! put at the path in its root, for as long as one call takes.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::stat::{Mode, mkdirat, umask};
use nix::unistd::{UnlinkatFlags, unlinkat};
use procfs::process::Process;
use rustc_hash::FxHashSet;

use super::descendants::Descendants;
use super::port::{self, VARIABLE};
use crate::dotnet::{looks_like_dotnet_mapping, looks_like_dotnet_thread};
use crate::model::Pid;
use crate::sys::root::Root;

/// A runtime dials at least twice a second.
const DOOR_LIFE: Duration = Duration::from_millis(1500);

/// A process, and its second thread. A program that it executes later has the same PID but new threads.
type Runtime = (Pid, u32);

#[derive(Default)]
pub struct SandboxedRuntimes {
    descendants: Descendants,
    /// Runtimes that have been answered, or have had their door.
    seen: FxHashSet<Runtime>,
    doors: Vec<TemporarySocket>,
}

impl SandboxedRuntimes {
    /// Opens a door for each runtime that is newly found stranded, and returns those that none can be opened for.
    pub fn sweep(&mut self, port: &Path, is_known: impl Fn(Pid) -> bool) -> Vec<(Pid, io::Error)> {
        let mut failures = Vec::new();
        let mut seen = FxHashSet::default();
        for pid in self.descendants.descendants() {
            let Some(runtime) = second_thread(pid).map(|thread| (pid, thread)) else { continue };
            if self.seen.contains(&runtime) {
                seen.insert(runtime);
                continue;
            }
            let Ok(root) = Root::of(pid) else { continue };
            if root.locate_patiently(port).is_ok() {
                seen.extend(is_known(pid).then_some(runtime));
                continue;
            }
            if !is_runtime_with_port(pid, port) || is_stopped(pid) {
                continue;
            }
            seen.insert(runtime);
            match TemporarySocket::open(&root, port) {
                Ok(door) => self.doors.push(door),
                Err(error) if !is_known(pid) => failures.push((pid, error)),
                Err(_) => {}
            }
        }
        self.seen = seen;
        failures
    }

    pub fn listeners(&self) -> impl Iterator<Item = &UnixListener> {
        self.doors.iter().map(|door| &door.listener)
    }

    /// Closes the doors that have been open long enough, and returns when the next one will have been.
    pub fn close_doors(&mut self, now: Instant) -> Option<Instant> {
        self.doors.retain(|door| door.closes > now);
        self.doors.iter().map(|door| door.closes).min()
    }
}

fn threads(pid: Pid) -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn second_thread(pid: Pid) -> Option<u32> {
    threads(pid).nth(1)
}

fn is_stopped(pid: Pid) -> bool {
    Process::new(pid.0.cast_signed()).and_then(|process| process.stat()).is_ok_and(|stat| "Tt".contains(stat.state))
}

fn is_runtime_with_port(pid: Pid, port: &Path) -> bool {
    let read = |name: &str| {
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into_owned()
    };
    let names_port = |entry: &str| entry.starts_with(VARIABLE) && entry.contains(&*port.to_string_lossy());
    // Old runtimes do not name their diagnostics thread, and NativeAOT maps no library.
    read("environ").split('\0').any(names_port)
        && (threads(pid).any(|thread| looks_like_dotnet_thread(&read(&format!("task/{thread}/comm"))))
            || read("maps").lines().any(looks_like_dotnet_mapping))
}

/// A socket at the port's path in another root. Dropping it removes all that was made for it.
struct TemporarySocket {
    listener: UnixListener,
    closes: Instant,
    _made: Made,
}

#[derive(Default)]
struct Made(Vec<(OwnedFd, OsString, UnlinkatFlags)>);

impl TemporarySocket {
    fn open(root: &Root, port: &Path) -> io::Result<TemporarySocket> {
        let (folders, name) = port.parent().zip(port.file_name()).ok_or(Errno::EINVAL)?;
        let mut made = Made::default();
        let mut path = PathBuf::from("/");
        let mut folder = root.locate_patiently(&path)?;
        for part in folders.iter().skip(1) {
            let previous = umask(Mode::empty());
            let outcome = mkdirat(folder.as_fd(), part, Mode::from_bits_truncate(0o755));
            umask(previous);
            if outcome.is_ok() {
                made.0.push((folder.into(), part.to_owned(), UnlinkatFlags::RemoveDir));
            }
            path.push(part);
            folder = root.locate_patiently(&path).map_err(|error| outcome.err().map_or(error, io::Error::from))?;
        }
        let listener = port::listen(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))?;
        made.0.push((folder.into(), name.to_owned(), UnlinkatFlags::NoRemoveDir));
        Ok(TemporarySocket { listener, closes: Instant::now() + DOOR_LIFE, _made: made })
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        for (folder, name, flags) in self.0.drain(..).rev() {
            let _ = unlinkat(&folder, name.as_os_str(), flags);
        }
    }
}
