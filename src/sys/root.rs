//! Opens a target's files as the target sees them, without being led out of its root.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

/// The root directory of a process. It stays usable after the process has gone.
#[derive(Debug)]
pub struct Root(File);

impl Root {
    /// `process` is a name under `/proc`: a process id, a thread id or `self`.
    pub fn of(process: impl std::fmt::Display) -> io::Result<Root> {
        locate(Path::new(&format!("/proc/{process}/root"))).map(Root)
    }

    pub fn metadata(&self) -> io::Result<std::fs::Metadata> {
        self.0.metadata()
    }

    /// Returns an `O_PATH` descriptor, which has none of the side effects of opening a file.
    pub fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        // The kernel asks for another try when a rename or mount anywhere races with a `..`.
        let mut tries = std::iter::repeat_with(|| openat2(&self.0, path, how)).take(8);
        Ok(tries.find(|result| !matches!(result, Err(Errno::EAGAIN))).unwrap_or(Err(Errno::EAGAIN))?)
    }

    /// Opens a regular file for reading, and refuses every other kind.
    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        open_located(&File::from(self.locate(path)?))
    }
}

/// Returns an `O_PATH` descriptor for a path of our own, such as a link in `/proc/PID/map_files`.
pub fn locate(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

/// Opens what an `O_PATH` descriptor refers to, if it is a regular file that holds data.
pub fn open_located(located: &File) -> io::Result<File> {
    use nix::sys::statfs::{DEBUGFS_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC, TRACEFS_MAGIC, fstatfs};
    // The kernel's own files look regular, but reading one can block or have effects.
    let kernel_files = [PROC_SUPER_MAGIC, SYSFS_MAGIC, DEBUGFS_MAGIC, TRACEFS_MAGIC];
    if !located.metadata()?.is_file() || kernel_files.contains(&fstatfs(located)?.filesystem_type()) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    // Without O_NONBLOCK, a lease on the file would hold us for 45 seconds.
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(format!("/proc/self/fd/{}", located.as_raw_fd()))
}
