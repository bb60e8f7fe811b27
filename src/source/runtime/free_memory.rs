//! How much more memory a process can take before a limit bites. Its sessions' buffers count against it.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use procfs::process::Process;

use crate::model::Pid;
use crate::sys::guarded_file::open_regular;
use crate::sys::root::Root;

const MIB: u64 = 1 << 20;
/// cgroup v1 spells "no limit" as a number near the top of the range.
const NO_LIMIT: u64 = 1 << 60;

/// Tells one cgroup from another.
pub type LimitId = u64;

/// The room under a process's nearest limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FreeMemory {
    bytes: u64,
    /// The cgroup whose limit is the nearest, unless the host's free memory is less.
    pub limit: Option<LimitId>,
}

/// The names of a memory controller's files and statistics.
struct Layout {
    limits: &'static [&'static str],
    usage: &'static str,
    cached: [&'static str; 2],
    /// The parts of the cache that cannot be given up at once, or not without slowing the process.
    pinned: [&'static str; 2],
    usual_mount: &'static str,
}

const V1: Layout = Layout {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cached: ["total_active_file", "total_inactive_file"],
    pinned: ["total_mapped_file", "total_dirty"],
    usual_mount: "/sys/fs/cgroup/memory",
};
const V2: Layout = Layout {
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    cached: ["active_file", "inactive_file"],
    pinned: ["file_mapped", "file_dirty"],
    usual_mount: "/sys/fs/cgroup",
};

impl FreeMemory {
    pub fn of(pid: Pid) -> FreeMemory {
        let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let bytes = statistic(&meminfo, "MemAvailable:").map_or(u64::MAX, |kib| kib.saturating_mul(1024));
        let limits = cgroup_limits(pid).unwrap_or_default();
        limits.into_iter().fold(FreeMemory { bytes, limit: None }, |a, b| if b.bytes < a.bytes { b } else { a })
    }

    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// `None` if there is no room for any.
    pub fn for_live_sessions(self) -> Option<Buffers> {
        let share = |divisor: u64, most: u64| (self.bytes / divisor / MIB).clamp(1, most) as u32;
        let buffers = Buffers {
            events_mib: share(4, 256),
            names_mib: share(16, 64),
            requests_mib: share(16, 256),
            counters_mib: share(64, 16),
        };
        (self.bytes >= 4 * MIB).then_some(buffers)
    }

    /// In MiB. A rundown takes only what it needs of its buffer.
    pub fn for_rundown(self) -> u32 {
        (self.bytes / 2 / MIB).clamp(1, 512) as u32
    }
}

/// The most that each of a process's sessions may hold.
///
/// A runtime hands a buffer out in blocks of 100 KB or more, one to each thread that writes, and takes no more memory
/// than it hands out. So a large buffer is what lets hundreds of threads write, and costs a quiet process nothing.
#[derive(Debug, Clone, Copy)]
pub struct Buffers {
    pub events_mib: u32,
    pub names_mib: u32,
    /// For the session of requests, and again for that of their steps.
    pub requests_mib: u32,
    pub counters_mib: u32,
}

/// The headroom under each limit of the process's cgroup and those above it.
fn cgroup_limits(pid: Pid) -> Option<Vec<FreeMemory>> {
    let groups = Process::new(pid.0.cast_signed()).ok()?.cgroups().ok()?.0;
    let v1 = groups.iter().find(|group| group.controllers.iter().any(|name| name == "memory"));
    let group = v1.or_else(|| groups.iter().find(|group| group.hierarchy == 0))?;
    let layout = if v1.is_some() { &V1 } else { &V2 };
    let Some((mount, below)) = own_view(Path::new(&group.pathname), v1.is_some()) else {
        // From a sidecar the cgroup is out of sight, but a container has its own mounted.
        return Some(Vec::from_iter(under_limit(&Root::of(pid).ok()?, Path::new(layout.usual_mount), layout)));
    };
    let root = Root::of("self").ok()?;
    Some(below.ancestors().filter_map(|group| under_limit(&root, &mount.join(group), layout)).collect())
}

/// A mount of ours that shows the cgroup, and the cgroup's path below it.
fn own_view(group: &Path, is_v1: bool) -> Option<(PathBuf, &Path)> {
    Process::myself().ok()?.mountinfo().ok()?.into_iter().find_map(|mount| {
        let has_memory = match mount.fs_type.as_str() {
            "cgroup" => is_v1 && mount.super_options.contains_key("memory"),
            kind => !is_v1 && kind == "cgroup2",
        };
        let below = group.strip_prefix(&mount.root).ok().filter(|_| has_memory)?;
        let is_inside = below.components().all(|part| part != Component::ParentDir);
        (is_inside && mount.mount_point.join(below).exists()).then_some((mount.mount_point, below))
    })
}

fn under_limit(root: &Root, folder: &Path, layout: &Layout) -> Option<FreeMemory> {
    let read = |name: &str| {
        let mut text = String::new();
        // A limit that is missed could cost the target its life, so this waits as long as it takes.
        let file = open_regular(&root.locate_patiently(&folder.join(name)).ok()?).ok()?;
        file.take(64 << 10).read_to_string(&mut text).ok().map(|_| text)
    };
    let number = |name: &str| read(name)?.trim().parse::<u64>().ok();
    let limit = layout.limits.iter().filter_map(|name| number(name)).min().filter(|&limit| limit < NO_LIMIT)?;
    let statistics = read("memory.stat").unwrap_or_default();
    let sum =
        |names: [&str; 2]| names.iter().filter_map(|name| statistic(&statistics, name)).fold(0, u64::saturating_add);
    let in_use = number(layout.usage)?.saturating_sub(sum(layout.cached).saturating_sub(sum(layout.pinned)));
    let id = root.locate_patiently(folder).ok()?.metadata().ok()?.ino();
    Some(FreeMemory { bytes: limit.saturating_sub(in_use), limit: Some(id) })
}

fn statistic(lines: &str, name: &str) -> Option<u64> {
    lines.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mib_under(layout: &Layout, files: &[(&str, String)]) -> Option<u64> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        under_limit(&Root::of("self").unwrap(), folder.path(), layout).map(|headroom| headroom.bytes / MIB)
    }

    fn mib(count: u64) -> String {
        format!("{}\n", count * MIB)
    }

    #[test]
    fn clean_unmapped_cache_counts_as_free_under_the_nearer_limit() {
        let stat = format!("inactive_file {}active_file {}file_mapped {}", mib(30), mib(20), mib(15));
        let files =
            [("memory.max", mib(200)), ("memory.high", mib(100)), ("memory.current", mib(99)), ("memory.stat", stat)];
        assert_eq!(mib_under(&V2, &files), Some(36));
        assert_eq!(mib_under(&V2, &[("memory.max", "max\n".into()), ("memory.current", mib(9))]), None);
    }

    #[test]
    fn cgroup_v1_has_other_names_and_a_huge_number_for_no_limit() {
        let stat = format!("inactive_file {}total_inactive_file {}", mib(1), mib(10));
        let mut files = [("memory.limit_in_bytes", mib(64)), ("memory.usage_in_bytes", mib(60)), ("memory.stat", stat)];
        assert_eq!(mib_under(&V1, &files), Some(14));
        files[0].1 = "9223372036854771712\n".into();
        assert_eq!(mib_under(&V1, &files), None);
    }

    #[test]
    fn all_live_buffers_together_leave_half_of_the_room() {
        for count in 16..3000 {
            let buffers = FreeMemory { bytes: count * MIB, limit: None }.for_live_sessions().unwrap();
            let taken = buffers.events_mib + buffers.names_mib + 2 * buffers.requests_mib + buffers.counters_mib;
            assert!(2 * u64::from(taken) <= count, "{count} MiB");
        }
    }
}
