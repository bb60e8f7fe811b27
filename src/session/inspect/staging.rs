//! The file in a target's own file system that its runtime writes a dump to.
//!
//! We make the file and hold it open, so its name can go as soon as the runtime has opened it too. From then on
//! nothing is left behind, whatever happens to either process.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::output::usable_bytes;
use crate::dotnet::temporary_folder;
use crate::model::{Pid, describe_size};
use crate::source::runtime::FreeMemory;
use crate::sys::root::Root;

/// An open file in the target's file system.
pub struct Staging {
    pub file: File,
    /// As the target sees it.
    pub path: PathBuf,
    pub is_in_memory: bool,
    /// Until the name is gone.
    folder: Option<File>,
}

impl Staging {
    /// Takes the first of the target's temporary folders that can hold `size` bytes without harm.
    pub fn create(pid: Pid, size: u64) -> anyhow::Result<Staging> {
        let root = Root::of(pid)
            .map_err(|error| anyhow!("cannot reach the files of process {pid}: {error}\nfix: use sudo"))?;
        let mut folders = vec![temporary_folder(pid), "/tmp".into(), "/var/tmp".into()];
        folders.dedup();
        let mut reasons = Vec::new();
        for folder in &folders {
            match Staging::create_in(&root, folder, pid, size) {
                Ok(staging) => return Ok(staging),
                Err(reason) => reasons.push(format!("{}: {reason}", folder.display())),
            }
        }
        bail!(
            "process {pid} has nowhere to write a dump of about {} ({})\n\
             fix: pass --type mini, or use `ucollect heap` and `ucollect stacks`, which need no room there",
            describe_size(size),
            reasons.join("; ")
        )
    }

    fn create_in(root: &Root, path: &Path, pid: Pid, size: u64) -> anyhow::Result<Staging> {
        let folder = root.locate(path)?;
        let free = usable_bytes(&fstatvfs(&folder)?);
        if free < size {
            bail!("{} free", describe_size(free));
        }
        let is_in_memory = fstatfs(&folder)?.filesystem_type() == TMPFS_MAGIC;
        let memory = FreeMemory::of(pid).bytes();
        if is_in_memory && memory < size {
            bail!(
                "it is in memory, and counts against the process's memory limit, with {} left",
                describe_size(memory)
            );
        }
        let name = format!("ucollect-{}-{}.core", std::process::id(), jiff::Timestamp::now().as_nanosecond());
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = File::from(openat(&folder, name.as_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        let staging = Staging { file, path: path.join(name), is_in_memory, folder: Some(folder) };
        let status = procfs::process::Process::new(pid.0.cast_signed())?.status()?;
        if staging.file.metadata()?.uid() != status.fuid {
            std::os::unix::fs::fchown(&staging.file, Some(status.fuid), Some(status.fgid))?;
        }
        Ok(staging)
    }

    pub fn size(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    pub fn device(&self) -> Option<u64> {
        self.file.metadata().ok().map(|metadata| metadata.dev())
    }

    pub fn remove_name(&mut self) {
        if let (Some(folder), Some(name)) = (self.folder.take(), self.path.file_name()) {
            let _ = unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir);
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.remove_name();
    }
}
