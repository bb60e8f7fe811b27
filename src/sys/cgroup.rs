//! The CPU quotas and memory limits that hold for a process, under cgroup v1 or v2.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC};
use procfs::process::Process;

use super::guarded_file::GuardedFile;
use super::root::Root;
use crate::model::Pid;

/// Version 1 spells "no limit" as a number near the top of the range.
const NO_LIMIT: u64 = 1 << 60;

/// What a cgroup limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Controller {
    Cpu,
    Memory,
}

impl Controller {
    fn name(self) -> &'static str {
        match self {
            Controller::Cpu => "cpu",
            Controller::Memory => "memory",
        }
    }
}

/// A process's place in the hierarchy that has one controller.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Membership {
    controller: Controller,
    is_v1: bool,
    path: PathBuf,
}

impl Membership {
    /// `cgroups` is the text of `/proc/PID/cgroup`.
    pub fn parse(cgroups: &str, controller: Controller) -> Option<Membership> {
        let rows = || cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let v1 = rows().find(|(names, _)| names.split(',').any(|name| name == controller.name()));
        let (_, path) = v1.or_else(|| rows().find(|(names, _)| names.is_empty()))?;
        Some(Membership { controller, is_v1: v1.is_some(), path: path.into() })
    }

    /// The cgroup and those above it, as far as they can be seen. `member` is a process in it.
    pub fn open(&self, member: Pid) -> Vec<Group> {
        // From a sidecar the cgroup is out of sight, but a container has its own mounted.
        let viewers = [Pid(std::process::id()), member];
        viewers.into_iter().find_map(|viewer| self.open_as(viewer)).unwrap_or_default()
    }

    fn open_as(&self, viewer: Pid) -> Option<Vec<Group>> {
        let mounts = Process::new(viewer.0.cast_signed()).ok()?.mountinfo().ok()?;
        let root = Root::of(viewer).ok()?;
        mounts.into_iter().find_map(|mount| {
            let has_controller = match mount.fs_type.as_str() {
                "cgroup" => self.is_v1 && mount.super_options.contains_key(self.controller.name()),
                kind => !self.is_v1 && kind == "cgroup2",
            };
            let below = self.path.strip_prefix(&mount.root).ok().filter(|_| has_controller)?;
            if below.components().any(|part| part == Component::ParentDir) {
                return None;
            }
            let open = |level: &Path| {
                let folder = root.locate(&mount.mount_point.join(level)).ok()?;
                // A target may have mounted something else over it.
                let kind = GuardedFile::new(folder.try_clone().ok()?).ok()?.file_system().ok()?;
                let path: PathBuf = Path::new(&mount.root).join(level).components().collect();
                [CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC].contains(&kind).then_some(Group {
                    folder,
                    is_v1: self.is_v1,
                    path,
                })
            };
            below.ancestors().map(open).collect()
        })
    }
}

/// One cgroup's folder.
#[derive(Debug)]
pub struct Group {
    folder: File,
    is_v1: bool,
    pub path: PathBuf,
}

/// How long a cgroup may run in each period.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quota {
    pub quota_us: u64,
    pub period_us: u64,
}

/// What a quota has done since its cgroup was made.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Throttling {
    pub periods: u64,
    pub throttled_periods: u64,
    pub throttled_us: u64,
}

impl Group {
    pub fn quota(&self) -> Option<Quota> {
        if self.is_v1 {
            // No quota is -1.
            let quota_us = self.number("cpu.cfs_quota_us")?;
            return Some(Quota { quota_us, period_us: self.number("cpu.cfs_period_us")? });
        }
        let text = self.read("cpu.max")?;
        let (quota, period) = text.trim().split_once(' ')?;
        Some(Quota { quota_us: quota.parse().ok()?, period_us: period.parse().ok()? })
    }

    pub fn throttling(&self) -> Option<Throttling> {
        let text = self.read("cpu.stat")?;
        let throttled_us =
            if self.is_v1 { statistic(&text, "throttled_time")? / 1000 } else { statistic(&text, "throttled_usec")? };
        let periods = statistic(&text, "nr_periods")?;
        Some(Throttling { periods, throttled_periods: statistic(&text, "nr_throttled")?, throttled_us })
    }

    /// Past this many bytes, the kernel kills.
    pub fn memory_limit(&self) -> Option<u64> {
        self.number(if self.is_v1 { "memory.limit_in_bytes" } else { "memory.max" }).filter(|&limit| limit < NO_LIMIT)
    }

    /// With the page cache.
    pub fn memory_used(&self) -> Option<u64> {
        self.number(if self.is_v1 { "memory.usage_in_bytes" } else { "memory.current" })
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.read(name)?.trim().parse().ok()
    }

    fn read(&self, name: &str) -> Option<String> {
        let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_XDEV);
        let file = File::from(openat2(&self.folder, name, how).ok()?);
        let mut text = String::with_capacity(4096);
        file.take(64 << 10).read_to_string(&mut text).ok()?;
        Some(text)
    }
}

/// Of `groups`, the one with the lowest memory limit, and that limit.
pub fn tightest_memory_limit(groups: &[Group]) -> Option<(&Group, u64)> {
    groups.iter().filter_map(|group| Some((group, group.memory_limit()?))).min_by_key(|&(_, limit)| limit)
}

fn statistic(lines: &str, name: &str) -> Option<u64> {
    lines.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group_with(is_v1: bool, files: &[(&str, &str)]) -> (tempfile::TempDir, Group) {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let group = Group { folder: File::open(folder.path()).unwrap(), is_v1, path: PathBuf::new() };
        (folder, group)
    }

    #[test]
    fn a_controller_is_in_version_1_if_it_is_listed_there() {
        let cgroups = "4:memory:/a:b\n3:cpuset:/set\n1:cpu,cpuacct:/c\n0::/unified\n";
        let found = |text, controller| Membership::parse(text, controller).map(|it| (it.is_v1, it.path));
        assert_eq!(found(cgroups, Controller::Cpu), Some((true, "/c".into())));
        assert_eq!(found(cgroups, Controller::Memory), Some((true, "/a:b".into())));
        assert_eq!(found("3:cpuset:/set\n0::/pod\n", Controller::Cpu), Some((false, "/pod".into())));
    }

    #[test]
    fn both_versions_give_the_same_figures() {
        let v1_stat = "nr_periods 40\nnr_throttled 30\nthrottled_time 7000000\n";
        let v1 = [("cpu.cfs_quota_us", "10000\n"), ("cpu.cfs_period_us", "50000\n"), ("cpu.stat", v1_stat)];
        let v2_stat = "usage_usec 1\nnr_periods 40\nnr_throttled 30\nthrottled_usec 7000\n";
        let v2 = [("cpu.max", "10000 50000\n"), ("cpu.stat", v2_stat)];
        for (_folder, group) in [group_with(true, &v1), group_with(false, &v2)] {
            assert_eq!(group.quota(), Some(Quota { quota_us: 10_000, period_us: 50_000 }));
            assert_eq!(group.throttling(), Some(Throttling { periods: 40, throttled_periods: 30, throttled_us: 7000 }));
        }
    }

    #[test]
    fn no_limit_is_none_however_it_is_spelled() {
        let v1 = [("cpu.cfs_quota_us", "-1\n"), ("memory.limit_in_bytes", "9223372036854771712\n")];
        let v2 = [("cpu.max", "max 100000\n"), ("memory.max", "max\n")];
        for (_folder, group) in [group_with(true, &v1), group_with(false, &v2)] {
            assert_eq!((group.quota(), group.memory_limit()), (None, None));
        }
    }
}
