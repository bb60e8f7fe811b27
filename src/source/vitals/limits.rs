//! The CPU quota and memory limit of each cgroup, read once a round for all of its processes.

use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::model::Pid;
use crate::nettrace::vitals::CpuQuota;
use crate::sys::cgroup::{Group, Membership, Throttling, tightest_memory_limit};

/// A cgroup that no running target has been in for this many rounds is closed.
const IDLE_ROUNDS: u64 = 10;

/// One cgroup, with those above it.
struct Lineage {
    groups: Vec<Group>,
    /// For each group with a quota, by its place: the counts of the last reading.
    counts: FxHashMap<usize, (Instant, Throttling)>,
    /// When `quota` or `memory` was read.
    round: u64,
    quota: Option<CpuQuota>,
    memory: Option<MemoryLimit>,
}

/// In bytes.
#[derive(Debug, Clone, Copy)]
pub struct MemoryLimit {
    pub limit: u64,
    pub used: u64,
}

/// The cgroups of all targets.
#[derive(Default)]
pub struct Limits {
    lineages: FxHashMap<Membership, Lineage>,
    round: u64,
}

impl Limits {
    pub fn begin_round(&mut self) {
        self.round += 1;
        self.lineages.retain(|_, lineage| self.round - lineage.round < IDLE_ROUNDS);
    }

    pub fn quota(&mut self, cgroup: &Membership, member: Pid) -> Option<CpuQuota> {
        self.read(cgroup, member, |lineage| lineage.quota = lineage.read_quota()).quota.clone()
    }

    pub fn memory(&mut self, cgroup: &Membership, member: Pid) -> Option<MemoryLimit> {
        self.read(cgroup, member, |lineage| lineage.memory = lineage.read_memory()).memory
    }

    fn read(&mut self, cgroup: &Membership, member: Pid, update: impl FnOnce(&mut Lineage)) -> &Lineage {
        let open = || Lineage {
            groups: cgroup.open(member),
            counts: FxHashMap::default(),
            round: 0,
            quota: None,
            memory: None,
        };
        let lineage = self.lineages.entry(cgroup.clone()).or_insert_with(open);
        if lineage.round != self.round {
            lineage.round = self.round;
            update(lineage);
        }
        lineage
    }
}

impl Lineage {
    /// Of several quotas, the one that has throttled most since the last reading.
    fn read_quota(&mut self) -> Option<CpuQuota> {
        let now = Instant::now();
        let readings = self.groups.iter().enumerate().filter_map(|(place, group)| {
            let quota = group.quota()?;
            let counts = group.throttling()?;
            let (then, before) = self.counts.insert(place, (now, counts))?;
            Some(CpuQuota {
                quota_us: quota.quota_us,
                period_us: quota.period_us,
                interval_us: (now - then).as_micros() as u64,
                periods: counts.periods.saturating_sub(before.periods),
                throttled_periods: counts.throttled_periods.saturating_sub(before.throttled_periods),
                throttled_us: counts.throttled_us.saturating_sub(before.throttled_us),
                cgroup: group.path.display().to_string(),
            })
        });
        readings.min_by_key(|quota| std::cmp::Reverse(quota.throttled_periods))
    }

    fn read_memory(&self) -> Option<MemoryLimit> {
        let (group, limit) = tightest_memory_limit(&self.groups)?;
        Some(MemoryLimit { limit, used: group.memory_used()? })
    }
}
