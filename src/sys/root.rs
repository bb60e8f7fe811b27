//! Opens a target's files as the target sees them, without being led out of its root.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::guarded_file::{GuardedFile, cached_identity};
use super::timed_call::{self, CallTarget};

/// The root directory of a process. It stays usable after the process has gone.
#[derive(Debug, Clone)]
pub struct Root {
    folder: Arc<File>,
    /// Its device and inode.
    pub identity: (u64, u64),
}

impl Root {
    /// `process` is a name under `/proc`: a process id, a thread id or `self`.
    pub fn of(process: impl std::fmt::Display) -> io::Result<Root> {
        Root::at(Path::new(&format!("/proc/{process}/root")))
    }

    pub fn at(folder: &Path) -> io::Result<Root> {
        let folder = locate(folder)?;
        Ok(Root { identity: cached_identity(&folder)?, folder: folder.into() })
    }

    /// Returns an `O_PATH` descriptor, which has none of the side effects of opening a file.
    /// It gives up on a path that leads into a hung file system.
    pub fn locate(&self, path: &Path) -> io::Result<File> {
        match self.resolve(path, ResolveFlag::from_bits_retain(libc::RESOLVE_CACHED)) {
            // The answer is not in the kernel's cache, or the kernel is older than 5.12.
            Err(Errno::EAGAIN | Errno::EINVAL) => {
                let place = CallTarget::Folder(self.identity, path.parent().unwrap_or(path).into());
                let (root, path) = (self.clone(), path.to_owned());
                timed_call::run(place, move || root.locate_patiently(&path))
            }
            result => Ok(result?),
        }
    }

    /// Like `locate`, however long it takes.
    pub fn locate_patiently(&self, path: &Path) -> io::Result<File> {
        // The kernel asks for another try when a rename or mount anywhere races with a `..`.
        let mut tries = std::iter::repeat_with(|| self.resolve(path, ResolveFlag::empty())).take(8);
        Ok(tries.find(|result| !matches!(result, Err(Errno::EAGAIN))).unwrap_or(Err(Errno::EAGAIN))?)
    }

    /// Opens a regular file for reading, and refuses every other kind.
    pub fn open_file(&self, path: &Path) -> io::Result<GuardedFile> {
        GuardedFile::new(self.locate(path)?)?.open()
    }

    fn resolve(&self, path: &Path, more: ResolveFlag) -> nix::Result<File> {
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS | more);
        openat2(&*self.folder, path, how).map(File::from)
    }
}

/// Returns an `O_PATH` descriptor for a path of our own, such as a link in `/proc/PID/map_files`.
pub fn locate(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}
