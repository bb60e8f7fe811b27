//! The garbage collector's table for debuggers, `GcDacVars`, and the regions and finalizer queues that it leads to.

use std::collections::BTreeMap;

use crate::dotnet::memory::{ReadError, ReadExt, Result, Runtime};
use crate::model::SharedMemory;

/// The table's words. Its layout changes only with its major version.
mod word {
    pub const VERSION: usize = 0;
    pub const GENERATION_SIZE: usize = 1;
    pub const GENERATION_COUNT: usize = 2;
    pub const MECHANISM_COUNTS: usize = 5;
    pub const GENERATIONS: usize = 6;
    pub const ALLOCATING_REGION: usize = 10;
    pub const ALLOCATION_END: usize = 15;
    pub const FINALIZER_QUEUE: usize = 18;
    pub const HEAP_COUNT: usize = 22;
    pub const HEAPS: usize = 23;
    pub const MOVING_COUNT: usize = 24;
    pub const HANDLE_MAP: usize = 29;
    pub const HEAP_OFFSETS: usize = 30;
    pub const GENERATION_OFFSETS: usize = 31;
    pub const COUNT: usize = 32;
}

const MAJOR_VERSION: u64 = 2;
/// Three of small objects, one of large ones and one of pinned ones.
const GENERATIONS: u64 = 5;
const MAX_HEAPS: u32 = 4096;
const MAX_REGIONS: usize = 1 << 20;
const MAX_REGION_BYTES: u64 = 1 << 40;
const MAX_FINALIZABLE: u64 = 1 << 27;
const READ_ONLY: u64 = 1;

/// The part of a region, or of a segment, that holds objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    /// Memory is committed up to here.
    pub committed_end: u64,
    /// It holds literals and the like, which are never collected.
    pub is_frozen: bool,
}

/// The addresses of one heap's variables. Server GC has several heaps.
struct Heap {
    allocation_end: u64,
    allocating_region: u64,
    finalizer_queue: u64,
    generations: u64,
}

/// A runtime's garbage collector.
pub struct Collector {
    memory: SharedMemory,
    table: Vec<u64>,
}

impl Collector {
    /// The table's position among the runtime's variables changes between versions, so it is found by its shape.
    pub fn find(runtime: &Runtime) -> Result<Collector> {
        Collector::among(runtime.memory(), runtime.dac_slots())
    }

    pub(super) fn among(memory: &SharedMemory, variables: &[u64]) -> Result<Collector> {
        let table_at = |&variable: &u64| {
            let table = memory.words(memory.u64(variable).ok()?, word::COUNT).ok()?;
            let fits = table[word::VERSION] & 0xff == MAJOR_VERSION
                && (64..1024).contains(&table[word::GENERATION_SIZE])
                && table[word::GENERATION_COUNT] == GENERATIONS;
            fits.then_some(table)
        };
        let table = variables.iter().find_map(table_at);
        let table = table.ok_or(ReadError::Invalid("garbage collector"))?;
        Ok(Collector { memory: memory.clone(), table })
    }

    /// Whether a collection is past its marking, and may be moving objects. A background one never moves any.
    pub fn is_moving_objects(&self) -> Result<bool> {
        Ok(self.memory.u32(self.table[word::MOVING_COUNT])? != 0)
    }

    /// The result of `read`, unless it failed or a collection moved objects meanwhile.
    pub fn between_moves<T>(&self, read: impl FnOnce() -> Result<T>) -> Option<T> {
        let compactions = || self.memory.u64(self.table[word::MECHANISM_COUNTS].wrapping_add(8)).ok();
        let before = compactions();
        if self.is_moving_objects().ok()? {
            return None;
        }
        let value = read().ok()?;
        (!self.is_moving_objects().ok()? && compactions() == before).then_some(value)
    }

    pub fn handle_map(&self) -> u64 {
        self.table[word::HANDLE_MAP]
    }

    fn heaps(&self) -> Result<Vec<Heap>> {
        let table = &self.table;
        let list = if table[word::HEAPS] == 0 { 0 } else { self.memory.u64(table[word::HEAPS])? };
        if list == 0 {
            return Ok(vec![Heap {
                allocation_end: table[word::ALLOCATION_END],
                allocating_region: table[word::ALLOCATING_REGION],
                finalizer_queue: table[word::FINALIZER_QUEUE],
                generations: table[word::GENERATIONS],
            }]);
        }
        let offset = |index: u64| self.memory.u32(table[word::HEAP_OFFSETS].wrapping_add(4 * index)).map(u64::from);
        let offsets = [offset(0)?, offset(1)?, offset(2)?, offset(18)?];
        let count = self.memory.u32(table[word::HEAP_COUNT])?.min(MAX_HEAPS);
        let heap_at = |heap: u64| {
            let [allocation_end, allocating_region, finalizer_queue, generations] =
                offsets.map(|it| heap.wrapping_add(it));
            Heap { allocation_end, allocating_region, finalizer_queue, generations }
        };
        Ok(self.memory.words(list, count as usize)?.into_iter().map(heap_at).collect())
    }

    /// Those that hold objects, in order of address. None overlaps another.
    pub fn regions(&self) -> Result<Vec<Region>> {
        let mut regions = self.listed_regions()?;
        regions.retain(|region| region.start < region.end);
        regions.sort_by_key(|region| region.start);
        if regions.windows(2).any(|pair| pair[0].end > pair[1].start) {
            return Err(ReadError::Invalid("list of heap regions"));
        }
        Ok(regions)
    }

    fn listed_regions(&self) -> Result<Vec<Region>> {
        let first_region = u64::from(self.memory.u32(self.table[word::GENERATION_OFFSETS].wrapping_add(4))?);
        // With segments in place of regions, several generations list the same one.
        let mut by_header = BTreeMap::new();
        for heap in self.heaps()? {
            let allocating = self.memory.u64(heap.allocating_region)?;
            for generation in 0..GENERATIONS {
                let offset = generation * self.table[word::GENERATION_SIZE] + first_region;
                let mut header = self.memory.u64(heap.generations.wrapping_add(offset))?;
                while header != 0 && !by_header.contains_key(&header) && by_header.len() < MAX_REGIONS {
                    let newer_end = if header == allocating { self.memory.u64(heap.allocation_end)? } else { 0 };
                    let (region, next) = self.region_at(header, newer_end)?;
                    by_header.insert(header, region);
                    header = next;
                }
            }
        }
        Ok(by_header.into_values().collect())
    }

    /// Also returns the next header. The header of the region that a heap allocates from lags behind `newer_end`.
    fn region_at(&self, header: u64, newer_end: u64) -> Result<(Region, u64)> {
        const NOT_A_REGION: ReadError = ReadError::Invalid("list of heap regions");
        let [allocated, committed, reserved, _, start, flags, next] = self.memory.words(header, 7)?[..] else {
            return Err(NOT_A_REGION);
        };
        let end = if (start..=reserved).contains(&newer_end) { allocated.max(newer_end) } else { allocated };
        if end.saturating_sub(start) > MAX_REGION_BYTES || end > reserved || !start.is_multiple_of(8) {
            return Err(NOT_A_REGION);
        }
        Ok((
            Region { start, end: end & !7, committed_end: committed.min(reserved), is_frozen: flags & READ_ONLY != 0 },
            next,
        ))
    }

    pub fn used_bytes(&self) -> Result<u64> {
        Ok(self.regions()?.iter().map(|region| region.end - region.start).sum())
    }

    /// Without the free regions that the collector keeps for reuse, and its own tables.
    pub fn committed_bytes(&self) -> Result<u64> {
        let sizes = self.listed_regions()?.into_iter().map(|region| region.committed_end.saturating_sub(region.start));
        Ok(sizes.fold(0, u64::saturating_add))
    }

    /// The objects that are dead, and kept until their finalizers have run.
    pub fn awaiting_finalizers(&self) -> Result<Vec<u64>> {
        let mut objects = Vec::new();
        for heap in self.heaps()? {
            // One array has a part for each generation, and then two for such objects. These are the parts' ends.
            let ends = self.memory.words(self.memory.u64(heap.finalizer_queue)?, GENERATIONS as usize + 2)?;
            let (start, end) = (ends[GENERATIONS as usize - 1], ends[GENERATIONS as usize + 1]);
            let count = end.checked_sub(start).map(|bytes| bytes / 8).filter(|&count| count <= MAX_FINALIZABLE);
            let count = count.ok_or(ReadError::Invalid("finalizer queue"))?;
            for first in (0..count).step_by(1 << 16) {
                objects.extend(self.memory.words(start + 8 * first, (count - first).min(1 << 16) as usize)?);
            }
        }
        Ok(objects)
    }
}
