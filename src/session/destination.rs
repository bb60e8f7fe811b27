//! Names, creates and retires the trace files. They hold sensitive data, and root writes them.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{anyhow, bail};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::sys::stat::{Mode, SFlag, fstatat};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::model::describe_size;
use crate::sys::clock::local_stamp;

const SPACE_TO_LEAVE: u64 = 64 << 20;

#[derive(Debug, Default, Clone)]
pub struct OutputPlan {
    pub path: Option<PathBuf>,
    pub force: bool,
    pub rotates: bool,
    pub keep: Option<usize>,
    /// Takes the trace in place of any file on disk.
    pub memory: Option<Arc<File>>,
}

pub struct Destination {
    plan: OutputPlan,
    /// Held open, so that nobody can redirect a later file by renaming a part of the path.
    directory: File,
    directory_path: PathBuf,
    name: OsString,
    created: u64,
    kept: VecDeque<OsString>,
}

impl Destination {
    /// Checks all that can be checked without touching a file.
    pub fn prepare(plan: OutputPlan) -> anyhow::Result<Destination> {
        if let Some(memory) = &plan.memory {
            let (directory, directory_path, name) = (memory.try_clone()?, PathBuf::new(), "memory".into());
            return Ok(Destination { plan, directory, directory_path, name, created: 0, kept: VecDeque::new() });
        }
        let path = plan.path.clone().unwrap_or_else(|| {
            let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().replace('/', "_");
            let stamp = if plan.rotates { String::new() } else { format!("_{}", local_stamp(SystemTime::now())) };
            format!("{host}{stamp}.nettrace").into()
        });
        let shown = path.display();
        let name = match path.file_name() {
            _ if path == Path::new("-") => bail!("a trace cannot go to stdout, which cannot seek\nfix: pass -o FILE"),
            Some(name) if !path.is_dir() && !shown.to_string().ends_with('/') => name.to_owned(),
            _ => bail!("{shown} is a directory\nfix: give -o the name of a file in it"),
        };
        let directory_path = path.parent().unwrap_or(Path::new("")).to_owned();
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let directory = open(&Path::new(".").join(&directory_path), flags, Mode::empty()).map_err(|error| {
            anyhow!("cannot write {shown}: {}\nfix: create its directory, or choose another with -o", error.desc())
        })?;
        let output =
            Destination { plan, directory: directory.into(), directory_path, name, created: 0, kept: VecDeque::new() };
        let existing = fstatat(&output.directory, output.name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW);
        match existing
            .ok()
            .filter(|_| !output.plan.rotates)
            .map(|it| SFlag::from_bits_truncate(it.st_mode) & SFlag::S_IFMT)
        {
            Some(SFlag::S_IFLNK) => bail!(
                "{shown} is a symlink, and a trace is never written through one\nfix: choose another name with -o"
            ),
            Some(SFlag::S_IFREG) if !output.plan.force => {
                bail!("{shown} already exists\nfix: choose another name with -o, or pass --force to replace it")
            }
            Some(SFlag::S_IFREG) | None => {}
            Some(_) => bail!(
                "{shown} is not a regular file, and a trace needs one that can seek\nfix: choose another name with -o"
            ),
        }
        output.check_space()?;
        Ok(output)
    }

    /// Creates the next file, and removes the oldest beyond `--keep`.
    pub fn create(&mut self) -> anyhow::Result<(File, PathBuf)> {
        if let Some(memory) = &self.plan.memory {
            return Ok((memory.try_clone()?, self.name.clone().into()));
        }
        let name = if self.plan.rotates { self.next_rotated_name() } else { self.name.clone() };
        // A new file, rather than the old one emptied, has none of its owners, readers or other names.
        if self.plan.force {
            self.remove(&name);
        }
        let path = self.directory_path.join(&name);
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file =
            openat(&self.directory, name.as_os_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR).map_err(|error| {
                let fix = if error == Errno::EEXIST {
                    "choose another name"
                } else {
                    "choose a directory that you can write to"
                };
                anyhow!("cannot write {}: {}\nfix: {fix} with -o", path.display(), error.desc())
            })?;
        let sudo_id = |variable: &str| std::env::var(variable).ok()?.parse().ok();
        // Some file systems have no owners, and the trace is worth having all the same.
        let _ = std::os::unix::fs::fchown(&file, sudo_id("SUDO_UID"), sudo_id("SUDO_GID"));
        if let Some(keep) = self.plan.keep {
            self.kept.push_back(name);
            if let Some(oldest) = (self.kept.len() > keep).then(|| self.kept.pop_front()).flatten() {
                self.remove(&oldest);
            }
        }
        Ok((file.into(), path))
    }

    /// Fails when the file system is about to fill: the host needs its last space more than we do.
    pub fn check_space(&self) -> anyhow::Result<()> {
        let Ok(usage) = fstatvfs(&self.directory) else { return Ok(()) };
        let (free, size) = (usage.blocks_available() * usage.fragment_size(), usage.blocks() * usage.fragment_size());
        if free < SPACE_TO_LEAVE.min(size / 20) {
            let (path, free) = (self.directory_path.join(&self.name), describe_size(free));
            bail!(
                "the disk under {} is short of space: {free} left\nfix: free some, or choose another disk with -o",
                path.display()
            );
        }
        Ok(())
    }

    /// A run that began in the same second may have taken a number, which is then skipped.
    fn next_rotated_name(&mut self) -> OsString {
        let given = Path::new(&self.name);
        let stem = given.file_stem().filter(|_| given.extension().is_some_and(|extension| extension == "nettrace"));
        loop {
            self.created += 1;
            let mut name = stem.unwrap_or(&self.name).to_owned();
            name.push(format!("_{}_{:04}.nettrace", local_stamp(SystemTime::now()), self.created));
            if fstatat(&self.directory, name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW).is_err() {
                return name;
            }
        }
    }

    fn remove(&self, name: &OsString) {
        let _ = unlinkat(&self.directory, name.as_os_str(), UnlinkatFlags::NoRemoveDir);
    }
}
