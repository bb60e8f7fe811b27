//! A target's file. It may lie on a network or FUSE file system whose server hangs, and that must not hang us.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::statfs::{DEBUGFS_MAGIC, FsType, PROC_SUPER_MAGIC, SYSFS_MAGIC, TRACEFS_MAGIC, fstatfs};
use rustix::fs::{AtFlags, StatxFlags, statx};

use super::background_close;
use super::timed_call::{self, CallTarget};

/// As `statfs` gives them: NFS, FUSE and virtiofs, CIFS, SMB2, Ceph, 9P, kAFS, OpenAFS and Lustre.
const SERVED_KINDS: [u32; 9] =
    [0x6969, 0x6573_5546, 0xff53_4d42, 0xfe53_4d42, 0x00c3_6400, 0x0102_1997, 0x6b41_4653, 0x5346_414f, 0x0bd0_0bd0];
/// A device number goes to another file system after an unmount, so its kind is not remembered for long.
const KIND_LIFETIME: Duration = Duration::from_secs(1);

/// Told of the bytes that each read asks for.
pub type ReadWatcher = Box<dyn Fn(Range<u64>) + Send + Sync>;

/// A file whose calls give up if its server does not answer.
pub struct GuardedFile {
    access: Access,
    on_read: Option<ReadWatcher>,
}

impl std::fmt::Debug for GuardedFile {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.access.fmt(out)
    }
}

#[derive(Debug)]
enum Access {
    Local(File),
    Served(ServedFile),
}

/// Every call is a timed call to its device, and it is closed in the background.
#[derive(Debug)]
struct ServedFile {
    device: u64,
    file: Option<Arc<File>>,
}

impl Drop for ServedFile {
    fn drop(&mut self) {
        background_close::close(self.device, Box::new(self.file.take()));
    }
}

impl GuardedFile {
    /// For a file that the user named, and that is worth any wait.
    pub fn trusted(file: File) -> GuardedFile {
        GuardedFile::on(None, file)
    }

    pub fn watched(self, on_read: ReadWatcher) -> GuardedFile {
        GuardedFile { on_read: Some(on_read), ..self }
    }

    /// `located` is an `O_PATH` descriptor.
    pub fn new(located: File) -> io::Result<GuardedFile> {
        let (device, _) = cached_identity(&located)?;
        let is_served = libc::major(device) == 0 && is_served(device, &located)?;
        if is_served && background_close::is_backed_up(device) {
            return Err(timed_call::no_answer());
        }
        Ok(GuardedFile::on(is_served.then_some(device), located))
    }

    fn on(served_device: Option<u64>, file: File) -> GuardedFile {
        let access = match served_device {
            Some(device) => Access::Served(ServedFile { device, file: Some(Arc::new(file)) }),
            None => Access::Local(file),
        };
        GuardedFile { access, on_read: None }
    }

    /// Opens it for reading, if it is a regular file that holds data.
    pub fn open(&self) -> io::Result<GuardedFile> {
        let served_device = if let Access::Served(served) = &self.access { Some(served.device) } else { None };
        self.ask(move |located| Ok(GuardedFile::on(served_device, open_regular(located)?)))
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.ask(File::metadata)
    }

    pub fn file_system(&self) -> io::Result<FsType> {
        self.ask(|file| Ok(fstatfs(file)?.filesystem_type()))
    }

    pub fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        if let Some(on_read) = &self.on_read {
            on_read(offset..offset.saturating_add(into.len() as u64));
        }
        if let Access::Local(file) = &self.access {
            return file.read_at(into, offset);
        }
        let mut bytes = vec![0; into.len()];
        let (count, bytes) = self.ask(move |file| Ok((file.read_at(&mut bytes, offset)?, bytes)))?;
        into[..count].copy_from_slice(&bytes[..count]);
        Ok(count)
    }

    pub fn read_exact_at(&self, mut into: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !into.is_empty() {
            match self.read_at(into, offset) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => {
                    into = &mut into[count..];
                    offset += count as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn ask<T: Send + 'static>(&self, call: impl FnOnce(&File) -> io::Result<T> + Send + 'static) -> io::Result<T> {
        match &self.access {
            Access::Local(file) => call(file),
            Access::Served(ServedFile { device, file }) => {
                let file = file.clone().ok_or(io::ErrorKind::NotFound)?;
                timed_call::run(CallTarget::Device(*device), move || call(&file))
            }
        }
    }
}

/// Whether files on the device are refused for now, since its server has not been answering.
pub fn is_given_up(device: u64) -> bool {
    timed_call::is_given_up(&CallTarget::Device(device)) || background_close::is_backed_up(device)
}

/// The device and inode, without a question to any server.
pub fn cached_identity(file: &File) -> io::Result<(u64, u64)> {
    let status = statx(file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::INO)?;
    Ok((libc::makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino))
}

fn is_served(device: u64, located: &File) -> io::Result<bool> {
    static KNOWN: Mutex<Vec<(u64, bool, Instant)>> = Mutex::new(Vec::new());
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known().retain(|(.., learnt)| learnt.elapsed() < KIND_LIFETIME);
    if let Some(&(_, is_served, _)) = known().iter().find(|&&(other, ..)| other == device) {
        return Ok(is_served);
    }
    let located = located.try_clone()?;
    let kind = timed_call::run(CallTarget::Device(device), move || Ok(fstatfs(&located)?.filesystem_type()))?;
    let is_served = SERVED_KINDS.contains(&(kind.0 as u32));
    known().push((device, is_served, Instant::now()));
    Ok(is_served)
}

/// Opens what an `O_PATH` descriptor refers to, if it is a regular file that holds data. This can block.
pub fn open_regular(located: &File) -> io::Result<File> {
    // The kernel's own files look regular, but reading one can block or have effects.
    let kernel_files = [PROC_SUPER_MAGIC, SYSFS_MAGIC, DEBUGFS_MAGIC, TRACEFS_MAGIC];
    if !located.metadata()?.is_file() || kernel_files.contains(&fstatfs(located)?.filesystem_type()) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    // Without O_NONBLOCK, a lease on the file would hold us for 45 seconds.
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(format!("/proc/self/fd/{}", located.as_raw_fd()))
}
