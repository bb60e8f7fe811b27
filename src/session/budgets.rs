//! How much the records that wait for the pipeline may hold, within ucollect's own memory limit.

use anyhow::ensure;

use crate::dotnet::Selection;
use crate::model::{HostNote, Pid, describe_size};
use crate::source::runtime::FreeMemory;

const MIB: usize = 1 << 20;
/// The BPF maps, the tables of a few binaries and the shortest queues.
const LEAST_MEMORY: usize = 24 * MIB;
/// Enough for the ordering window of a busy CPU.
const SAMPLES_PER_CPU: usize = 2 * MIB;

/// With waits, every thread's whole stack arrives at the start.
const STACKS_OF_ALL_THREADS: usize = 128 * MIB;

/// A service with 60,000 requests a second sends 150 MB of events a second during a spell of following.
const EVENTS_FACTOR_FOR_REQUESTS: usize = 4;

/// In bytes.
#[derive(Debug, Clone, Copy)]
pub struct Budgets {
    pub samples: usize,
    pub events: usize,
    /// The events that are on their way to the pipeline.
    pub inbox: usize,
    /// Processes, threads, mappings and methods.
    pub facts: usize,
    /// The room under the limit, if that has shortened the queues.
    room: Option<usize>,
}

impl Budgets {
    /// Fails under a limit at which the kernel would kill us.
    pub fn for_own_limit(cpu_count: usize, selection: &Selection) -> anyhow::Result<Budgets> {
        let with_waits = selection.thread_time || selection.prefers_waits;
        let events_factor = if selection.follows_requests { EVENTS_FACTOR_FOR_REQUESTS } else { 1 };
        let least_samples = if with_waits { STACKS_OF_ALL_THREADS } else { 32 * MIB };
        let usual = Budgets {
            samples: least_samples.max(SAMPLES_PER_CPU * cpu_count),
            events: events_factor * 24 * MIB,
            inbox: events_factor * 16 * MIB,
            facts: 12 * MIB,
            room: None,
        };
        let free = FreeMemory::of(Pid(std::process::id()));
        let room = free.bytes() as usize;
        // The caches take as much again as the queues.
        let queues = room.saturating_sub(LEAST_MEMORY) / 2;
        if free.limit.is_none() || queues >= usual.samples + usual.events + usual.facts {
            return Ok(usual);
        }
        ensure!(
            room >= LEAST_MEMORY,
            "ucollect has {} under its own memory limit, and needs {}\nfix: raise the limit, best to 256 MiB",
            describe_size(room as u64),
            describe_size(LEAST_MEMORY as u64)
        );
        let share = |usual: usize, divisor: usize| (queues / divisor).clamp(MIB, usual);
        Ok(Budgets {
            samples: share(usual.samples, 2),
            events: share(usual.events, 3),
            inbox: share(usual.inbox, 3),
            facts: share(usual.facts, 6),
            room: Some(room),
        })
    }

    pub fn is_shortened(&self) -> bool {
        self.room.is_some()
    }

    pub fn note(&self) -> Option<HostNote> {
        self.room.map(|room| HostNote::LittleMemory(room as u64))
    }
}
