//! A target's file. It may lie on a network or FUSE file system whose server hangs, and that must not hang us.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::statfs::{DEBUGFS_MAGIC, FsType, PROC_SUPER_MAGIC, SYSFS_MAGIC, TRACEFS_MAGIC, fstatfs};
use rustix::fs::{AtFlags, StatxFlags, statx};

use super::timed_call::{self, CallTarget};

/// As `statfs` gives them: NFS, FUSE and virtiofs, CIFS, SMB2, Ceph, 9P, kAFS, OpenAFS and Lustre.
const SERVED_KINDS: [u32; 9] =
    [0x6969, 0x6573_5546, 0xff53_4d42, 0xfe53_4d42, 0x00c3_6400, 0x0102_1997, 0x6b41_4653, 0x5346_414f, 0x0bd0_0bd0];
/// A device number goes to another file system after an unmount, so its kind is not remembered for long.
const KIND_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct GuardedFile(Access);

#[derive(Debug)]
enum Access {
    Local(File),
    /// Every call is a timed call to this device.
    Served(u64, BackgroundClose),
}

/// FUSE waits for its server even to close a file, so that is left to another thread.
#[derive(Debug)]
struct BackgroundClose(Option<Arc<File>>);

impl Drop for BackgroundClose {
    fn drop(&mut self) {
        let file = self.0.take();
        let _ = std::thread::Builder::new().name("errand".into()).spawn(move || drop(file));
    }
}

impl GuardedFile {
    /// For a file that the user named, and that is worth any wait.
    pub fn trusted(file: File) -> GuardedFile {
        GuardedFile(Access::Local(file))
    }

    /// `located` is an `O_PATH` descriptor.
    pub fn new(located: File) -> io::Result<GuardedFile> {
        let (device, _) = cached_identity(&located)?;
        let is_served = libc::major(device) == 0 && is_served(device, &located)?;
        Ok(GuardedFile::on(is_served.then_some(device), located))
    }

    fn on(served_device: Option<u64>, file: File) -> GuardedFile {
        GuardedFile(match served_device {
            Some(device) => Access::Served(device, BackgroundClose(Some(Arc::new(file)))),
            None => Access::Local(file),
        })
    }

    /// Opens it for reading, if it is a regular file that holds data.
    pub fn open(&self) -> io::Result<GuardedFile> {
        let served_device = if let Access::Served(device, _) = self.0 { Some(device) } else { None };
        self.ask(move |located| Ok(GuardedFile::on(served_device, open_regular(located)?)))
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.ask(File::metadata)
    }

    pub fn file_system(&self) -> io::Result<FsType> {
        self.ask(|file| Ok(fstatfs(file)?.filesystem_type()))
    }

    pub fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        if let Access::Local(file) = &self.0 {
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
                Ok(count) => (into, offset) = (&mut into[count..], offset + count as u64),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn ask<T: Send + 'static>(&self, call: impl FnOnce(&File) -> io::Result<T> + Send + 'static) -> io::Result<T> {
        match &self.0 {
            Access::Local(file) => call(file),
            Access::Served(device, BackgroundClose(file)) => {
                let file = file.clone().ok_or(io::ErrorKind::NotFound)?;
                timed_call::run(CallTarget::Device(*device), move || call(&file))
            }
        }
    }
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
