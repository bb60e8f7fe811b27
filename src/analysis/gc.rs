//! Follows one process's GC events, and makes a record of each collection.
//!
//! Pauses, heap sizes and allocated bytes are defined as in PerfView's GCStats, so that the two agree.

use std::ops::Range;

use crate::dotnet::clr_events::{GcEvent, GcKind, GenerationSizes, ObjectHeap, Suspension};

/// The reason of a full GC that follows an ephemeral one within the same pause.
const PROVISIONAL_FULL_GC: u32 = 12;
/// The generations that a program allocates in: 0, the large objects and the pinned objects.
const ALLOCATING_GENERATIONS: [usize; 3] = [0, 3, 4];

/// One GC. Times are nanoseconds from the start of the trace.
#[derive(Debug, Clone)]
pub struct Collection {
    pub number: u32,
    pub generation: u32,
    pub reason: u32,
    pub kind: GcKind,
    pub start: u64,
    pub pause_start: u64,
    /// When it had the program stopped: once, or more often for a background GC.
    pub stops: Vec<Range<u64>>,
    /// When the heap was measured, and its bytes.
    pub heap_after: Option<(u64, u64)>,
    pub is_complete: bool,
    has_ended: bool,
    /// The thread that stopped the program for it.
    starter: u32,
    /// For each heap, the sizes of [`ALLOCATING_GENERATIONS`].
    heaps: Vec<[GenerationSizes; 3]>,
    ticked: Ticked,
    /// The objects of all generations and heaps at its start.
    bytes_before: i64,
    bytes_after: i64,
}

impl Collection {
    pub fn heap_before(&self) -> Option<u64> {
        u64::try_from(self.bytes_before).ok().filter(|_| !self.heaps.is_empty())
    }

    /// Unlike `heap_after`, this leaves out the gaps between objects.
    pub fn objects_after(&self) -> Option<u64> {
        u64::try_from(self.bytes_after).ok().filter(|_| !self.heaps.is_empty())
    }

    fn add_heap(&mut self, generations: &[GenerationSizes]) {
        let none = GenerationSizes { before: 0, after: 0 };
        self.heaps.push(ALLOCATING_GENERATIONS.map(|index| generations.get(index).copied().unwrap_or(none)));
        for (generation, &sizes) in generations.iter().enumerate() {
            self.bytes_before = self.bytes_before.saturating_add(sizes.before);
            self.bytes_after = self.bytes_after.saturating_add(self.left_of(generation, sizes));
        }
    }

    /// A GC of generation 0 does not measure the large and pinned objects again.
    fn left_of(&self, generation: usize, sizes: GenerationSizes) -> i64 {
        if generation > 0 && sizes.after == 0 && self.generation == 0 { sizes.before } else { sizes.after }
    }
}

/// The bytes that allocation ticks have reported since the GC before.
#[derive(Debug, Default, Clone, Copy)]
struct Ticked {
    small: i64,
    all: i64,
}

/// A pause that is going on.
#[derive(Debug, Clone, Copy)]
struct Suspended {
    thread: u32,
    reason: Suspension,
    start: u64,
    stopped_at: Option<u64>,
}

/// One process's GCs so far.
#[derive(Debug, Default)]
pub struct GcHistory {
    pub collections: Vec<Collection>,
    /// From each suspension's start to its restart, in time order.
    pub pauses: Vec<Range<u64>>,
    suspended: Option<Suspended>,
    background: Option<usize>,
    ticked: Ticked,
}

impl GcHistory {
    /// Whether this thread has stopped the others in order to collect.
    pub fn is_collecting(&self, thread: u32) -> bool {
        self.suspended.is_some_and(|suspended| suspended.thread == thread)
    }

    /// Whether a thread that was blocked over this span was waiting for a GC to end.
    pub fn explains_wait(&self, blocked: &Range<u64>) -> bool {
        /// Threads are woken around the event that ends the pause.
        const WAKING_TIME: u64 = 1_000_000;
        let before = self.pauses.partition_point(|pause| pause.start <= blocked.start).checked_sub(1);
        let holds =
            |pause: &Range<u64>| blocked.start < pause.end && blocked.end <= pause.end.saturating_add(WAKING_TIME);
        self.suspended.is_some_and(|suspended| suspended.start <= blocked.start)
            || before.is_some_and(|index| holds(&self.pauses[index]))
    }

    /// Whether a thread that ends the present GC is one of the runtime's own for background GCs.
    pub fn ends_in_background(&self, thread: u32) -> bool {
        // A GC that was announced as a background one can be run by the thread that asked for it.
        let current = self.current().map(|index| &self.collections[index]);
        current.is_some_and(|gc| gc.kind == GcKind::Background && gc.starter != thread)
    }

    /// For a gap in the recording, in which whatever was going on has ended.
    pub fn interrupt(&mut self) {
        self.suspended = None;
        self.background = None;
        self.ticked = Ticked::default();
        self.collections.pop_if(|last| !last.is_complete);
    }

    pub fn allocation_tick(&mut self, heap: ObjectHeap, bytes: u64) {
        self.ticked.all = self.ticked.all.saturating_add_unsigned(bytes);
        if heap == ObjectHeap::Small {
            self.ticked.small = self.ticked.small.saturating_add_unsigned(bytes);
        }
    }

    pub fn apply(&mut self, time: u64, thread: u32, event: GcEvent) {
        let current = self.current();
        match event {
            GcEvent::SuspendBegin(Suspension::Other) => {}
            GcEvent::SuspendBegin(reason) => {
                self.suspended = Some(Suspended { thread, reason, start: time, stopped_at: None });
            }
            GcEvent::SuspendEnd => {
                if let Some(suspended) = self.suspended.as_mut().filter(|it| it.thread == thread) {
                    suspended.stopped_at = Some(time);
                }
            }
            GcEvent::RestartEnd => {
                if let Some(suspended) = self.suspended.take_if(|it| it.thread == thread) {
                    self.restart(time, suspended);
                }
            }
            GcEvent::Start { number, generation, reason, kind } => self.start(time, number, generation, reason, kind),
            GcEvent::End => {
                if let Some(index) = current {
                    self.collections[index].has_ended = true;
                }
            }
            GcEvent::HeapStats { bytes } => self.measure(time, bytes),
            GcEvent::HeapHistory(generations) => {
                // A server's background GC reports its heaps after it has ended.
                let last_background = || self.collections.iter().rposition(|gc| gc.kind == GcKind::Background);
                if let Some(index) = current.or_else(last_background) {
                    self.collections[index].add_heap(&generations);
                }
            }
        }
    }

    fn current(&self) -> Option<usize> {
        let is_running = self.collections.last().is_some_and(|last| !last.is_complete);
        if is_running { Some(self.collections.len() - 1) } else { self.background }
    }

    fn start(&mut self, time: u64, number: u32, generation: u32, reason: u32, kind: GcKind) {
        let Some(suspended) = self.suspended.filter(|it| it.reason == Suspension::ForGc) else { return };
        let mut pause_start = suspended.start;
        match self.collections.last_mut() {
            Some(last) if last.number == number => return,
            Some(last) if !last.is_complete && reason == PROVISIONAL_FULL_GC => {
                last.is_complete = true;
                pause_start = time;
            }
            // A background GC can open with an ephemeral one, which is charged the rest of the pause.
            Some(last) if !last.is_complete && last.kind == GcKind::Background && kind == GcKind::Blocking => {
                pause_start = time;
            }
            _ => {}
        }
        let mut stops = Vec::new();
        if kind == GcKind::Background {
            self.background = Some(self.collections.len());
            stops.push(suspended.start..suspended.stopped_at.unwrap_or(time));
        }
        self.collections.push(Collection {
            number,
            generation,
            reason,
            kind,
            start: time,
            pause_start,
            stops,
            heap_after: None,
            is_complete: false,
            has_ended: false,
            starter: suspended.thread,
            heaps: Vec::new(),
            ticked: Ticked::default(),
            bytes_before: 0,
            bytes_after: 0,
        });
    }

    fn restart(&mut self, time: u64, suspended: Suspended) {
        self.pauses.push(suspended.start..time);
        let Some(gc) = self.current().map(|index| &mut self.collections[index]) else { return };
        if gc.kind == GcKind::Background && suspended.reason == Suspension::ForGcPreparation {
            gc.stops.push(suspended.start..time);
        } else {
            gc.stops.clear();
            gc.stops.push(gc.pause_start..time);
        }
        gc.is_complete = gc.kind != GcKind::Background && gc.has_ended && gc.heap_after.is_some();
    }

    fn measure(&mut self, time: u64, bytes: u64) {
        let ticked = std::mem::take(&mut self.ticked);
        let Some(gc) = self.current().map(|index| &mut self.collections[index]) else { return };
        gc.heap_after = Some((time, bytes));
        gc.ticked = ticked;
        if gc.kind == GcKind::Background {
            gc.is_complete = true;
            self.background = None;
        }
    }

    /// The bytes that the program allocated between the GC before and the GC at `index`.
    pub fn allocated_before(&self, index: usize) -> i64 {
        let gc = &self.collections[index];
        let previous = index.checked_sub(1).map(|index| &self.collections[index]);
        let Some(previous) = previous.filter(|previous| !previous.heaps.is_empty() && !gc.heaps.is_empty()) else {
            // PerfView counts the large objects twice here.
            return gc.ticked.all;
        };
        let left_by_previous = |heap: usize, generation: usize| {
            previous.heaps.get(heap).map_or(0, |heap| previous.left_of(generation, heap[generation]))
        };
        let growth = |generation: usize| {
            let heaps = gc.heaps.iter().enumerate();
            heaps.fold(0_i64, |sum, (heap, sizes)| {
                sum.saturating_add(sizes[generation].before.saturating_sub(left_by_previous(heap, generation)))
            })
        };
        let small = if gc.kind == GcKind::Background { gc.ticked.small } else { growth(0) };
        small.saturating_add(growth(1)).saturating_add(growth(2))
    }
}
