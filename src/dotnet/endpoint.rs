//! Finds a process's diagnostic socket, through its own root and `TMPDIR`.
//!
//! The folder belongs to the target, so a name proves nothing: a socket counts only if the kernel
//! says that this very process listens on it, and nothing is sent before that.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, getsockopt, socket, sockopt};

use crate::model::{Cause, Pid};
use crate::sys::root::Root;

const MAX_ENVIRONMENT_BYTES: u64 = 4 << 20;
const MAX_FOLDER_ENTRIES: usize = 200_000;
const MAX_CANDIDATES: usize = 64;
/// A socket address holds no longer path, and a runtime cuts its own to fit.
const MAX_SOCKET_PATH_BYTES: usize = 107;

/// Why a process cannot be spoken to, as a clause about it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unreachable {
    #[error("it has ended")]
    Gone,
    #[error("its diagnostics are switched off by {0}=0")]
    SwitchedOff(String),
    #[error("it has no diagnostic socket: the socket was deleted, its TMPDIR is not writable, or diagnostics are off")]
    NoSocket,
    #[error("its TMPDIR is too long for a diagnostic socket of its own, whose whole path must fit in 107 bytes")]
    LongTmpdir,
    #[error("the socket with its name belongs to another process")]
    Foreign,
    #[error("it is not answering, as when a process is stopped or frozen")]
    NotAnswering,
    #[error("its diagnostic socket is closed to this user")]
    Denied,
    #[error("its diagnostic socket cannot be reached: {0}")]
    Failed(String),
}

impl From<Unreachable> for Cause {
    fn from(reason: Unreachable) -> Cause {
        Cause::Other(reason.to_string())
    }
}

impl From<io::Error> for Unreachable {
    fn from(error: io::Error) -> Unreachable {
        match error.raw_os_error().unwrap_or_default() {
            libc::ENOENT | libc::ENOTDIR | libc::ELOOP | libc::ECONNREFUSED | libc::EPROTOTYPE => Unreachable::NoSocket,
            libc::ESRCH => Unreachable::Gone,
            libc::EAGAIN => Unreachable::NotAnswering,
            libc::EACCES | libc::EPERM => Unreachable::Denied,
            _ => Unreachable::Failed(error.to_string()),
        }
    }
}

/// A socket that its process was found listening on. It stays usable if its name is deleted or replaced.
#[derive(Debug)]
pub struct Endpoint(File);

impl Endpoint {
    /// Also returns the connection that proved the socket right.
    pub fn find(pid: Pid) -> Result<(Endpoint, UnixStream), Unreachable> {
        let search = Search::new(pid)?;
        let mut verdict = Unreachable::NoSocket;
        for path in search.expected_paths().chain(search.listed_paths()) {
            let attempt = search.root.locate(&path).map(Endpoint).and_then(|it| Ok((it.connect()?, it)));
            match attempt.map_err(Unreachable::from) {
                Ok((connection, endpoint)) if listener_of(&connection) == Some(pid) => {
                    return Ok((endpoint, connection));
                }
                Ok(_) => verdict = Unreachable::Foreign,
                Err(Unreachable::NoSocket) => {}
                Err(reason) => verdict = reason,
            }
        }
        if search.cut_path.is_some() && matches!(verdict, Unreachable::NoSocket | Unreachable::Foreign) {
            verdict = Unreachable::LongTmpdir;
        }
        Err(search.off_switch.map_or(verdict, Unreachable::SwitchedOff))
    }

    /// Whether there is a file where this process's runtime would put its socket. This is cheap, and connects to nothing.
    pub fn is_advertised(pid: Pid) -> bool {
        Search::new(pid).is_ok_and(|search| search.expected_paths().any(|path| search.root.locate(&path).is_ok()))
    }

    /// Fails with `WouldBlock` if the runtime's queue of connections is full.
    pub fn connect(&self) -> io::Result<UnixStream> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let connection = UnixStream::from(socket(AddressFamily::Unix, SockType::Stream, flags, None)?);
        // This path always fits in a socket address, however long the real one is.
        connect(connection.as_raw_fd(), &UnixAddr::new(&path_of(&self.0))?)?;
        connection.set_nonblocking(false)?;
        Ok(connection)
    }
}

fn listener_of(connection: &UnixStream) -> Option<Pid> {
    getsockopt(connection, sockopt::PeerCredentials).ok().map(|peer| Pid(peer.pid().cast_unsigned()))
}

fn path_of(descriptor: &File) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

/// The places where one process's socket may be.
struct Search {
    root: Root,
    folders: Vec<PathBuf>,
    /// The start of the socket's name, with the process's id as it sees it.
    prefix: String,
    start_ticks: u64,
    /// Where the socket is if its path is too long.
    cut_path: Option<PathBuf>,
    off_switch: Option<String>,
}

impl Search {
    fn new(pid: Pid) -> Result<Search, Unreachable> {
        let gone = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => Unreachable::Gone,
            _ => error.into(),
        };
        let root = Root::of(pid).map_err(gone)?;
        let environment = environment(pid).map_err(gone)?;
        let stat = std::fs::read(format!("/proc/{pid}/stat")).map_err(gone)?;
        let start_ticks = start_ticks(&String::from_utf8_lossy(&stat)).ok_or(Unreachable::Gone)?;
        let own_id = innermost_id(format!("/proc/{pid}/status")).map_or(pid.0, |(id, _)| id);

        let tmpdir = tmpdir(&environment);
        let mut folders = Vec::from_iter(tmpdir.map(|folder| absolute(pid, folder)));
        folders.push("/tmp".into());
        folders.dedup();
        let prefix = format!("dotnet-diagnostic-{own_id}-");
        let whole_path = tmpdir.map(|folder| folder.join(format!("{prefix}{start_ticks}-socket")));
        let cut_path = whole_path.as_deref().and_then(cut_to_fit).map(|path| absolute(pid, path));
        Ok(Search { root, folders, prefix, start_ticks, cut_path, off_switch: off_switch(&environment) })
    }

    fn expected_paths(&self) -> impl Iterator<Item = PathBuf> {
        let name = format!("{}{}-socket", self.prefix, self.start_ticks);
        self.folders.iter().map(move |folder| folder.join(&name)).chain(self.cut_path.clone())
    }

    /// A runtime that is in a time namespace, or has no `/proc` of its own, puts another start time in the name.
    fn listed_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.folders.iter().flat_map(|folder| {
            let entries = self.root.locate(folder).and_then(|located| std::fs::read_dir(path_of(&located)));
            let entries = entries.into_iter().flatten().take(MAX_FOLDER_ENTRIES).flatten();
            let matching = entries.filter(|entry| entry.file_name().as_bytes().starts_with(self.prefix.as_bytes()));
            let mut found: Vec<_> = matching
                .map(|entry| (Reverse(entry.metadata().and_then(|it| it.modified()).ok()), entry.file_name()))
                .collect();
            found.sort_unstable();
            let paths = found.into_iter().take(MAX_CANDIDATES).map(|(_, name)| folder.join(name));
            paths.filter(|path| self.expected_paths().all(|tried| tried != *path))
        })
    }
}

/// A process's `TMPDIR`, or else `/tmp`, as a path below its own root.
pub fn temporary_folder(pid: Pid) -> PathBuf {
    let environment = environment(pid).unwrap_or_default();
    tmpdir(&environment).map_or_else(|| "/tmp".into(), |folder| absolute(pid, folder))
}

fn environment(pid: Pid) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(format!("/proc/{pid}/environ"))?.take(MAX_ENVIRONMENT_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn tmpdir(environment: &[u8]) -> Option<&Path> {
    variable(environment, "TMPDIR").filter(|folder| !folder.is_empty()).map(|folder| OsStr::from_bytes(folder).as_ref())
}

/// `None` if the path fits as it is.
fn cut_to_fit(path: &Path) -> Option<&Path> {
    let bytes = path.as_os_str().as_bytes();
    (bytes.len() > MAX_SOCKET_PATH_BYTES).then(|| OsStr::from_bytes(&bytes[..MAX_SOCKET_PATH_BYTES]).as_ref())
}

/// Reads a `status` file: the id that a task has in its own PID namespace, and whether that is nested in ours.
pub fn innermost_id(status: impl AsRef<Path>) -> Option<(u32, bool)> {
    let status = std::fs::read(status).ok()?;
    let status = String::from_utf8_lossy(&status);
    let mut ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_whitespace();
    Some((ids.next_back()?.parse().ok()?, ids.next().is_some()))
}

fn start_ticks(stat: &str) -> Option<u64> {
    stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}

fn absolute(pid: Pid, folder: &Path) -> PathBuf {
    let link = |name| std::fs::read_link(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let current = link("cwd");
    Path::new("/").join(current.strip_prefix(link("root")).unwrap_or(&current)).join(folder)
}

fn variable<'a>(environment: &'a [u8], name: &str) -> Option<&'a [u8]> {
    environment.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

fn off_switch(environment: &[u8]) -> Option<String> {
    ["EnableDiagnostics", "EnableDiagnostics_IPC"].into_iter().find_map(|setting| {
        let names = ["DOTNET", "COMPlus"].into_iter().map(|prefix| format!("{prefix}_{setting}"));
        let (value, name) = names.filter_map(|name| Some((variable(environment, &name)?, name))).next()?;
        (value == b"0").then_some(name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newer_spelling_of_a_switch_wins() {
        assert_eq!(off_switch(b"A=1\0COMPlus_EnableDiagnostics=0\0").as_deref(), Some("COMPlus_EnableDiagnostics"));
        assert_eq!(off_switch(b"DOTNET_EnableDiagnostics_IPC=0\0").as_deref(), Some("DOTNET_EnableDiagnostics_IPC"));
        assert_eq!(off_switch(b"COMPlus_EnableDiagnostics=0\0DOTNET_EnableDiagnostics=1\0"), None);
        assert_eq!(off_switch(b"DOTNET_EnableDiagnostics_Profiler=0\0"), None);
    }

    #[test]
    fn a_name_with_brackets_does_not_shift_the_start_time() {
        let stat = "7 (a) 1 2) S 1 7 7 0 -1 4194560 90 0 0 0 0 0 0 0 20 0 1 0 4242 5 6";
        assert_eq!(start_ticks(stat), Some(4242));
    }
}
