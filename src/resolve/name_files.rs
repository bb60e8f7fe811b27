//! Finds the files in which a process lists its generated code, and keeps reading them.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use crate::model::Timestamp;
use crate::process::{FileId, Mapping, ProcessInfo};
use crate::symbols::{JitCode, JitDump, JitNames, PerfMap};

const PERF_MAP_RETRY: Duration = Duration::from_secs(1);
/// The file is looked at again this often while its process runs code that it lacks.
const REFRESH_ON_MISS: Duration = Duration::from_millis(100);
/// A process's start is known only to a clock tick, and a file's time is as coarse.
const START_TOLERANCE: Duration = Duration::from_millis(20);

/// The name files of one process.
#[derive(Default)]
pub struct NameFiles {
    perf_map: Option<PerfMap>,
    jit_dump: Option<(FileId, JitDump)>,
    next_search: Timestamp,
    next_refresh: Timestamp,
}

impl NameFiles {
    /// A runtime maps its jitdump as code, so that profilers learn of it.
    pub fn see_mapping(&mut self, mapping: &Mapping) {
        let name = mapping.path.rsplit('/').next().unwrap_or_default();
        let Some(mapped) = mapping.file.as_ref().filter(|_| name.starts_with("jit-") && name.ends_with(".dump")) else {
            return;
        };
        if self.jit_dump.as_ref().is_none_or(|(known, _)| known.inode != mapped.id.inode) {
            self.jit_dump = Some((mapped.id, JitDump::new(mapped.file.clone())));
        }
    }

    /// A jitdump comes first, since it says when each piece of code came.
    fn sources(&mut self) -> impl Iterator<Item = &mut dyn JitNames> {
        let jit_dump = self.jit_dump.iter_mut().map(|(_, dump)| dump as &mut dyn JitNames);
        jit_dump.chain(self.perf_map.iter_mut().map(|map| map as &mut dyn JitNames))
    }

    /// Call this before a lookup. It returns the addresses for which earlier answers are outdated.
    pub fn catch_up(&mut self, now: Timestamp, info: &ProcessInfo) -> Vec<Range<u64>> {
        if self.perf_map.is_none() && now >= self.next_search {
            self.next_search = now + PERF_MAP_RETRY;
            self.perf_map = open_perf_map(info);
        }
        if self.sources().next().is_none() || now < self.next_refresh {
            return Vec::new();
        }
        self.next_refresh = now + REFRESH_ON_MISS;
        self.refresh(now)
    }

    pub fn lookup(&mut self, address: u64, now: Timestamp) -> Option<JitCode> {
        self.sources().find_map(|source| source.lookup(address, now))
    }

    pub fn refresh(&mut self, now: Timestamp) -> Vec<Range<u64>> {
        self.sources().flat_map(|source| source.refresh(now)).collect()
    }
}

/// One that another user wrote, or that an earlier process with this PID left, would give wrong names.
fn open_perf_map(info: &ProcessInfo) -> Option<PerfMap> {
    let file = info.root.as_ref()?.open_file(Path::new(&format!("/tmp/perf-{}.map", info.own_pid))).ok()?;
    let metadata = file.metadata().ok()?;
    let is_current = metadata.modified().ok()? + START_TOLERANCE >= info.started?;
    (is_current && [0, info.user].contains(&metadata.uid())).then(|| PerfMap::new(file))
}
