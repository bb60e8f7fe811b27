//! The sums of one push interval, in a form that both protocols are written from.

use std::time::{Duration, SystemTime};

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::identity::Identity;
use crate::process::ProcessKey;

type Set<T> = IndexSet<T, FxBuildHasher>;
type Map<K, V> = IndexMap<K, V, FxBuildHasher>;

/// What a profile measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Measure {
    CpuNanoseconds,
    AllocatedBytes,
    WaitingNanoseconds,
}

/// A frame, as a back end shows it.
#[derive(PartialEq, Eq, Hash)]
pub struct Location {
    pub function: String,
    pub module: String,
}

/// One process's total for each stack, by the stack's index in [`Interval::stacks`].
pub type Sums = Map<usize, u64>;

/// The profiles of all processes over one stretch of time.
pub struct Interval {
    pub start: SystemTime,
    pub duration: Duration,
    /// The CPU time that one sample stands for.
    pub sample_period: Duration,
    pub locations: Set<Location>,
    /// Indexes into `locations`, leaf first.
    pub stacks: Set<Box<[u32]>>,
    pub processes: Map<ProcessKey, ProcessProfiles>,
    frames: usize,
}

/// The profiles of one process.
pub struct ProcessProfiles {
    pub identity: Identity,
    pub profiles: Map<Measure, Sums>,
}

impl Interval {
    pub fn new(start: SystemTime, sample_period: Duration) -> Interval {
        Interval {
            start,
            duration: Duration::ZERO,
            sample_period,
            locations: Set::default(),
            stacks: Set::default(),
            processes: Map::default(),
            frames: 0,
        }
    }

    /// Its index in `locations`.
    pub fn location(&mut self, location: Location) -> u32 {
        self.locations.insert_full(location).0 as u32
    }

    pub fn add(
        &mut self,
        process: ProcessKey,
        identity: impl FnOnce() -> Identity,
        measure: Measure,
        stack: Box<[u32]>,
        value: u64,
    ) {
        let depth = stack.len();
        let (stack, is_new) = self.stacks.insert_full(stack);
        if is_new {
            self.frames += depth;
        }
        let new_process = || ProcessProfiles { identity: identity(), profiles: Map::default() };
        let profiles = &mut self.processes.entry(process).or_insert_with(new_process).profiles;
        let sum = profiles.entry(measure).or_default().entry(stack).or_default();
        *sum = sum.saturating_add(value);
    }

    /// The frames of all its stacks.
    pub fn frames(&self) -> usize {
        self.frames
    }

    pub fn profile_count(&self) -> usize {
        self.processes.values().map(|process| process.profiles.len()).sum()
    }
}
