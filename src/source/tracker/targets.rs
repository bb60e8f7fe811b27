//! Which processes a recording is of.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, statfs};
use rustc_hash::FxHashSet;

use super::proc;
use crate::model::Pid;
use crate::sys::bpf::Filter;

/// A process is a target if any part says so.
#[derive(Debug, Default, Clone)]
pub struct Targets {
    pub all: bool,
    pub pids: Vec<Pid>,
    pub names: Vec<String>,
    pub cgroup: Option<Cgroup>,
    /// Its descendants are targets, but it is not.
    pub ancestor: Option<Pid>,
}

impl Targets {
    /// Fails for a PID that names no process.
    pub fn verify(&self) -> anyhow::Result<()> {
        for &pid in &self.pids {
            match proc::owner(pid.main_thread()) {
                Some(owner) if owner != pid => bail!("{pid} is a thread of process {owner}\nfix: pass -p {owner}"),
                Some(_) if proc::is_alive(pid) => {}
                _ => bail!("no such process: {pid}\nfix: find its PID with `ucollect ps` or `pgrep`, or pass -n NAME"),
            }
        }
        Ok(())
    }

    pub fn kernel_filter(&self) -> Filter {
        let cgroup_id = self.cgroup.as_ref().and_then(|cgroup| cgroup.id);
        let names = self.names.iter().flat_map(|typed| spellings(typed)).map(String::from).collect();
        Filter { all: self.all, names, ancestor: self.ancestor, cgroup_id }
    }

    /// Whether no process can become a target later.
    pub fn is_closed(&self) -> bool {
        !self.all && self.names.is_empty() && self.cgroup.is_none() && self.ancestor.is_none()
    }

    /// Whether the child of any target is one too, whatever it is called and wherever it goes.
    pub fn is_inherited(&self) -> bool {
        self.all || self.ancestor.is_some()
    }

    /// Whether `-p` or `-n` names it. The kernel's name for it is read unless it is given.
    pub fn is_named(&self, pid: Pid, kernel_name: Option<&str>) -> bool {
        if self.pids.contains(&pid) {
            return true;
        }
        if self.names.is_empty() {
            return false;
        }
        let Some(kernel_name) = kernel_name.map(String::from).or_else(|| proc::thread_name(pid.main_thread())) else {
            return false;
        };
        let is_asked = |name: &str| {
            self.names.iter().flat_map(|typed| spellings(typed)).any(|asked| asked.eq_ignore_ascii_case(name))
        };
        is_asked(&kernel_name) || proc::long_name(pid.main_thread(), &kernel_name).is_some_and(|name| is_asked(&name))
    }

    pub fn is_descendant(&self, pid: Pid) -> bool {
        let parent = |&pid: &Pid| proc::stat(pid).map(|stat| Pid(stat.ppid as u32));
        self.ancestor
            .is_some_and(|ancestor| std::iter::successors(Some(pid), parent).take(128).any(|pid| pid == ancestor))
    }
}

/// The names that a process may have, if it was asked for as `Shop`, `Shop.dll` or `/app/Shop.dll`.
fn spellings(typed: &str) -> impl Iterator<Item = &str> {
    let file_name = typed.rsplit_once('/').map(|(_, name)| name);
    let is_assembly = |extension: &str| ["dll", "exe"].iter().any(|known| known.eq_ignore_ascii_case(extension));
    let assembly = file_name.unwrap_or(typed).rsplit_once('.').filter(|(_, extension)| is_assembly(extension));
    [Some(typed), file_name, assembly.map(|(stem, _)| stem)].into_iter().flatten().filter(|name| !name.is_empty())
}

/// The living processes that `-n` selects by this name, but for ucollect itself.
pub fn processes_named(name: &str) -> Vec<Pid> {
    let targets = Targets { names: vec![name.trim().to_owned()], ..Targets::default() };
    let mut pids = proc::all_pids();
    pids.retain(|&pid| pid.0 != std::process::id() && targets.is_named(pid, None) && proc::is_alive(pid));
    pids
}

/// The name of a living process that was perhaps meant by one that none has.
pub fn nearest_process_name(typed: &str) -> Option<String> {
    let typed = spellings(typed).last()?.to_lowercase();
    let rated = proc::all_pids().into_iter().filter_map(|pid| {
        let kernel_name = proc::thread_name(pid.main_thread())?;
        let name = proc::long_name(pid.main_thread(), &kernel_name).unwrap_or(kernel_name);
        let lower = name.to_lowercase();
        let floor = if typed.len() > 2 && lower.contains(&typed) { 0.7 } else { 0.0 };
        Some((strsim::normalized_damerau_levenshtein(&typed, &lower).max(floor), name))
    });
    rated.filter(|&(likeness, _)| likeness >= 0.7).max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, name)| name)
}

/// The value of `--cgroup`.
#[derive(Debug, Clone)]
pub struct Cgroup {
    directory: PathBuf,
    /// Only version 2 has ids that the kernel can filter by.
    id: Option<u64>,
}

impl Cgroup {
    /// `path` is a cgroup's directory, or its name as `/proc/PID/cgroup` gives it.
    pub fn find(path: &Path) -> anyhow::Result<Cgroup> {
        let mut mounts = procfs::mounts().unwrap_or_default();
        mounts.retain(|mount| mount.fs_vfstype.starts_with("cgroup"));
        mounts.sort_by_key(|mount| mount.fs_vfstype != "cgroup2");
        let relative = path.strip_prefix("/").unwrap_or(path);
        let beneath = mounts.iter().map(|mount| Path::new(&mount.fs_file).join(relative));
        let open = |directory: PathBuf| {
            let (kind, metadata) = (statfs(&directory).ok()?.filesystem_type(), fs::metadata(&directory).ok()?);
            let id = (kind == CGROUP2_SUPER_MAGIC).then(|| metadata.ino());
            (metadata.is_dir() && (id.is_some() || kind == CGROUP_SUPER_MAGIC)).then_some(Cgroup { directory, id })
        };
        std::iter::once(path.to_owned()).chain(beneath).find_map(open).ok_or_else(|| {
            anyhow!(
                "no such cgroup: {}\nfix: pass a directory under /sys/fs/cgroup, or a name from /proc/PID/cgroup",
                path.display()
            )
        })
    }

    pub fn is_filtered_in_kernel(&self) -> bool {
        self.id.is_some()
    }

    /// The processes in it and below it.
    pub fn members(&self) -> FxHashSet<Pid> {
        let mut members = FxHashSet::default();
        let mut directories = vec![self.directory.clone()];
        while let Some(directory) = directories.pop() {
            let listed = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
            members.extend(listed.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid != 0).map(Pid));
            let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
            directories
                .extend(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
        }
        members
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_be_typed_as_it_is_on_the_command_line() {
        let selects = |typed: &str, kernel_name| {
            Targets { names: vec![typed.into()], ..Targets::default() }.is_named(Pid(u32::MAX), Some(kernel_name))
        };
        for typed in ["Shop.Api", "shop.api.DLL", "/app/Shop.Api.dll", "./Shop.Api"] {
            assert!(selects(typed, "Shop.Api"), "{typed}");
            assert!(!selects(typed, "Shop"), "{typed}");
        }
        assert!(selects("kworker/0:1", "kworker/0:1"));
    }
}
