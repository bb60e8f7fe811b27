//! Names, creates and retires the trace files. They hold sensitive data, and root writes them.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{anyhow, bail};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::sys::stat::{Mode, SFlag, fstatat};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{AccessFlags, UnlinkatFlags, faccessat, unlinkat};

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
    /// The files that count for `--keep`, oldest first.
    kept: VecDeque<OsString>,
    newest: OsString,
    is_newest_empty: bool,
}

impl Destination {
    /// Checks all that can be checked without touching a file.
    pub fn prepare(plan: OutputPlan) -> anyhow::Result<Destination> {
        if let Some(memory) = &plan.memory {
            let directory = memory.try_clone()?;
            return Ok(Destination::new(plan, directory, PathBuf::new(), "memory".into()));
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
        let mut output = Destination::new(plan, directory.into(), directory_path, name);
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
        if output.plan.keep.is_some() {
            output.kept = output.files_of_earlier_runs();
        }
        Ok(output)
    }

    fn new(plan: OutputPlan, directory: File, directory_path: PathBuf, name: OsString) -> Destination {
        let newest = name.clone();
        Destination {
            plan,
            directory,
            directory_path,
            name,
            created: 0,
            kept: VecDeque::new(),
            newest,
            is_newest_empty: false,
        }
    }

    pub fn is_in_memory(&self) -> bool {
        self.plan.memory.is_some()
    }

    /// The names of its rotated files, as a shell would match them.
    pub fn pattern(&self) -> String {
        format!("{}_*.nettrace", self.directory_path.join(self.stem()).display())
    }

    /// For a file that is created only much later.
    pub fn check_writable(&self) -> anyhow::Result<()> {
        faccessat(&self.directory, ".", AccessFlags::W_OK, AtFlags::AT_EACCESS).map_err(|error| {
            anyhow!(
                "cannot write {}: {}\nfix: choose a directory that you can write to with -o",
                self.pattern(),
                error.desc()
            )
        })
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
        let created = self.create_named(&name)?;
        if let Some(keep) = self.plan.keep {
            if keep == 1
                && self.is_newest_empty
                && let Some(empty) = self.kept.pop_back()
            {
                self.remove(&empty);
            }
            self.kept.push_back(name.clone());
            // The last file with rows stays until the new one has some.
            self.remove_all_but(keep.max(2));
        }
        self.newest = name;
        self.is_newest_empty = true;
        Ok(created)
    }

    pub fn newest_has_rows(&mut self) {
        self.is_newest_empty = false;
        self.remove_all_but(self.plan.keep.unwrap_or(usize::MAX));
    }

    /// Creates the newest file once more, after it was deleted, and its directory if that went with it.
    pub fn create_again(&mut self) -> anyhow::Result<(File, PathBuf)> {
        if self.directory.metadata()?.nlink() == 0 {
            DirBuilder::new().mode(0o700).recursive(true).create(&self.directory_path)?;
            let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW;
            self.directory = open(&self.directory_path, flags, Mode::empty())?.into();
        }
        self.create_named(&self.newest)
    }

    fn create_named(&self, name: &OsString) -> anyhow::Result<(File, PathBuf)> {
        let path = self.directory_path.join(name);
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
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
        loop {
            self.created += 1;
            let mut name = self.stem().to_owned();
            name.push(format!("_{}_{:04}.nettrace", local_stamp(SystemTime::now()), self.created));
            if fstatat(&self.directory, name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW).is_err() {
                return name;
            }
        }
    }

    fn stem(&self) -> &OsStr {
        let given = Path::new(&self.name);
        let has_extension = given.extension().is_some_and(|extension| extension == "nettrace");
        given.file_stem().filter(|_| has_extension).unwrap_or(&self.name)
    }

    /// Oldest first.
    fn files_of_earlier_runs(&self) -> VecDeque<OsString> {
        let entries = std::fs::read_dir(Path::new(".").join(&self.directory_path)).into_iter().flatten().flatten();
        let rotated = entries.filter(|entry| is_rotated_name(&entry.file_name(), self.stem()));
        let dated = rotated.filter_map(|entry| {
            let metadata = entry.metadata().ok().filter(|metadata| metadata.is_file())?;
            Some((metadata.modified().ok()?, entry.file_name()))
        });
        BTreeSet::from_iter(dated).into_iter().map(|(_, name)| name).collect()
    }

    fn remove_all_but(&mut self, count: usize) {
        while self.kept.len() > count
            && let Some(oldest) = self.kept.pop_front()
        {
            self.remove(&oldest);
        }
    }

    fn remove(&self, name: &OsString) {
        let _ = unlinkat(&self.directory, name.as_os_str(), UnlinkatFlags::NoRemoveDir);
    }
}

/// Whether `name` is `STEM_yyyyMMdd_HHmmss_NNNN.nettrace`.
fn is_rotated_name(name: &OsStr, stem: &OsStr) -> bool {
    let after_stem = name.as_encoded_bytes().strip_prefix(stem.as_encoded_bytes());
    let Some(numbers) = after_stem.and_then(|rest| rest.strip_suffix(b".nettrace")) else { return false };
    let parts: Vec<&[u8]> = numbers.split(|&byte| byte == b'_').collect();
    let lengths: Vec<usize> = parts.iter().map(|part| part.len()).collect();
    matches!(lengths[..], [0, 8, 6, 4..=20]) && parts.concat().iter().all(u8::is_ascii_digit)
}
