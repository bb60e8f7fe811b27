//! Copies a heap and its roots. This is all that needs the process to stand still.

use std::collections::TryReserveError;
use std::ops::Range;

use zerocopy::IntoBytes;

use super::collector::Collector;
use super::handles::{self, Handles};
use super::heap_copy::HeapCopy;
use super::threads::ThreadList;
use crate::dotnet::memory::{ReadError, Runtime};
use crate::model::{Memory, Registers, SharedMemory};

/// A function may keep values this far below the stack pointer.
const RED_ZONE: u64 = 128;
const MAX_STACK_BYTES: u64 = 256 << 20;
/// Where the kernel lists `fs_base` among the registers. The C library keeps that at the top of a thread's stack.
const THREAD_POINTER: Option<usize> = if cfg!(target_arch = "x86_64") { Some(21) } else { None };

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("a garbage collection is moving its objects")]
    Collecting,
    #[error("its heap keeps outgrowing the copy")]
    Outgrown,
    #[error(transparent)]
    Read(#[from] ReadError),
}

/// A thread's registers and its stack. Any word of them may point into an object.
pub struct ThreadRoots {
    pub registers: Vec<u64>,
    pub stack_start: u64,
    pub stack: Vec<u64>,
}

impl ThreadRoots {
    /// `registers` are in the kernel's order. `mappings` are in order of address, and one holds the stack.
    pub fn read(memory: &dyn Memory, registers: &[u64], mappings: &[Range<u64>]) -> ThreadRoots {
        let pointer = Registers::from_kernel_words(registers).map_or(0, |registers| registers.sp());
        let mapping = mappings.get(mappings.partition_point(|it| it.end <= pointer)).filter(|it| it.start <= pointer);
        let mut range = mapping.map_or(0..0, |it| (pointer.saturating_sub(RED_ZONE) & !7).max(it.start)..it.end);
        // The kernel may have merged the mapping with the next.
        if let Some(&top) = THREAD_POINTER.and_then(|index| registers.get(index)).filter(|top| range.contains(top)) {
            range.end = top;
        }
        let mut stack = vec![0_u64; ((range.end - range.start).min(MAX_STACK_BYTES) / 8) as usize];
        let count = memory.read(range.start, stack.as_mut_bytes());
        stack.truncate(count / 8);
        ThreadRoots { registers: registers.to_vec(), stack_start: range.start, stack }
    }
}

/// A heap and its roots at one moment.
#[derive(Default)]
pub struct Capture {
    pub(super) heap: HeapCopy,
    pub(super) handles: Handles,
    pub(super) awaiting_finalizers: Vec<u64>,
    pub(super) thread_statics: Vec<u64>,
    pub(super) threads: Vec<ThreadRoots>,
}

impl Capture {
    /// Call this before the pause.
    pub fn make_room(&mut self, bytes: u64) -> Result<(), TryReserveError> {
        self.heap.make_room(bytes)
    }

    pub fn room(&self) -> u64 {
        self.heap.room()
    }
}

/// What can be looked up before the pause.
pub struct Capturer {
    memory: SharedMemory,
    collector: Collector,
    threads: ThreadList,
}

impl Capturer {
    pub fn new(runtime: &Runtime) -> Result<Capturer, ReadError> {
        let (collector, threads) = (Collector::find(runtime)?, ThreadList::find(runtime)?);
        Ok(Capturer { memory: runtime.memory().clone(), collector, threads })
    }

    /// The room that a capture would need now.
    pub fn heap_bytes(&self) -> Result<u64, CaptureError> {
        if self.collector.is_moving_objects()? {
            return Err(CaptureError::Collecting);
        }
        Ok(self.collector.used_bytes()?)
    }

    /// `bulk` is the fastest way to read the process.
    pub fn fill(
        &self,
        capture: &mut Capture,
        bulk: &(dyn Memory + Sync),
        threads: Vec<ThreadRoots>,
    ) -> Result<(), CaptureError> {
        if self.collector.is_moving_objects()? {
            return Err(CaptureError::Collecting);
        }
        let regions = self.collector.regions()?;
        if regions.iter().map(|region| region.end - region.start).sum::<u64>() > capture.room() {
            return Err(CaptureError::Outgrown);
        }
        capture.handles = handles::read(&self.memory, self.collector.handle_map())?;
        capture.awaiting_finalizers = self.collector.awaiting_finalizers()?;
        capture.thread_statics = self.threads.static_arrays()?;
        capture.threads = threads;
        capture.heap.fill(&regions, bulk);
        Ok(())
    }
}
