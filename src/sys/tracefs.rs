//! Reaches the kernel's tracing file system without changing the host's mounts.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{TRACEFS_MAGIC, fstatfs};
use nix::sys::statvfs::FsFlags;

use super::lockdown::Lockdown;
use super::mount::mount_privately;

/// The longest file that [`Tracefs::read`] returns. A list of every tracepoint is some 100 KB.
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TracefsError {
    #[error("this kernel has no tracefs\nfix: boot a kernel built with CONFIG_FTRACE")]
    NotInKernel,
    #[error("lockdown shuts tracefs\nfix: {}", Lockdown::FIX)]
    LockedDown,
    #[error(
        "tracefs is mounted at {path}, but is closed to this user\n\
         fix: run as root, or mount it with -o gid=GROUP,mode=750 for a group of this user"
    )]
    Closed { path: PathBuf },
    #[error(
        "tracefs is not mounted, and a private mount failed: {0}\n\
         fix: run as root with CAP_SYS_ADMIN, or mount it first: mount -t tracefs nodev /sys/kernel/tracing"
    )]
    CannotMount(io::Error),
}

/// The root of tracefs. Paths are relative to it.
#[derive(Debug)]
pub struct Tracefs {
    root: OwnedFd,
    mount_point: Option<PathBuf>,
}

impl Tracefs {
    /// Takes a writable mount of the host's, else a private one, else a read-only one of the host's.
    pub fn open() -> Result<Tracefs, TracefsError> {
        // A kernel that boots locked down never mounts tracefs for itself. Ours would be the last mount,
        // and Linux 6.12 crashes when that goes. So nothing is mounted unless the mode is known to be safe.
        let lockdown = Lockdown::read();
        if lockdown == Lockdown::Confidentiality {
            return Err(TracefsError::LockedDown);
        }
        let mut read_only = None;
        let mut closed = None;
        for path in mount_points(&std::fs::read("/proc/self/mountinfo").unwrap_or_default()) {
            let root = match open(&path, OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty()) {
                Ok(root) => root,
                Err(Errno::EACCES) => {
                    closed = Some(path);
                    continue;
                }
                Err(_) => continue,
            };
            // The table also lists mounts that a later one hides.
            let Some(stats) = fstatfs(&root).ok().filter(|stats| stats.filesystem_type() == TRACEFS_MAGIC) else {
                continue;
            };
            let tracefs = Tracefs { root, mount_point: Some(path) };
            if !stats.flags().contains(FsFlags::ST_RDONLY) {
                return Ok(tracefs);
            }
            read_only = Some(tracefs);
        }
        let private =
            if lockdown == Lockdown::Unknown { Err(Errno::EPERM.into()) } else { mount_privately(c"tracefs") };
        match (private, read_only, closed) {
            (Ok(root), _, _) => Ok(Tracefs { root, mount_point: None }),
            (Err(_), Some(tracefs), _) => Ok(tracefs),
            (Err(_), None, Some(path)) => Err(TracefsError::Closed { path }),
            (Err(_), None, None) if !is_in_kernel() => Err(TracefsError::NotInKernel),
            (Err(error), None, None) => Err(TracefsError::CannotMount(error)),
        }
    }

    /// Where the host has it mounted; `None` for a private mount.
    pub fn mount_point(&self) -> Option<&Path> {
        self.mount_point.as_deref()
    }

    /// Opens a file for reading and writing, as `user_events_data` needs.
    pub fn open_read_write(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.open_with(path.as_ref(), OFlag::O_RDWR).map(File::from)
    }

    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<String> {
        let mut bytes = Vec::new();
        File::from(self.open_with(path.as_ref(), OFlag::O_RDONLY)?).take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The number by which perf knows a tracepoint.
    pub fn event_id(&self, system: &str, name: &str) -> io::Result<u16> {
        self.read(format!("events/{system}/{name}/id"))?.trim().parse().map_err(io::Error::other)
    }

    fn open_with(&self, path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
        Ok(openat(&self.root, path, flags | OFlag::O_CLOEXEC, Mode::empty())?)
    }
}

fn is_in_kernel() -> bool {
    // Without the list nothing is known, and the failed mount is the better report.
    std::fs::read_to_string("/proc/filesystems")
        .map_or(true, |list| list.split_whitespace().any(|name| name == "tracefs"))
}

/// The places where all of tracefs is mounted. The layout is `mountinfo` in proc(5).
fn mount_points(mountinfo: &[u8]) -> Vec<PathBuf> {
    let mount_point = |line: &[u8]| {
        let mut words = line.split(|&byte| byte == b' ').skip(3);
        let (root, path) = (words.next()?, words.next()?);
        let kind = words.skip_while(|word| *word != b"-").nth(1)?;
        (kind == b"tracefs" && root == b"/").then(|| unescape(path))
    };
    mountinfo.split(|&byte| byte == b'\n').filter_map(mount_point).collect()
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(mut text: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(text.len());
    loop {
        text = match text {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                bytes.push(((high & 7) << 6) | ((middle & 7) << 3) | (low & 7));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_whole_tracefs_mounts_wherever_they_are() {
        let table = b"21 1 0:20 / /sys rw,nosuid shared:7 - sysfs sysfs rw\n\
            30 21 0:12 / /mnt/my\\040traces rw,relatime shared:9 master:2 - tracefs nodev rw\n\
            31 21 0:12 /instances/a /mnt/part rw - tracefs nodev rw\n\
            32 21 0:33 / /mnt/tracefs rw - tmpfs tracefs rw\n\
            33 21 0:12 / /t ro - tracefs tracefs rw\n";
        assert_eq!(mount_points(table), [Path::new("/mnt/my traces"), Path::new("/t")]);
    }
}
