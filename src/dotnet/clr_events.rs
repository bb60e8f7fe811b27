//! Decodes the CLR events that reports are made from.
//!
//! A later version of an event appends fields, so the payload's length decides what is there. Some
//! collectors do not record the version.

use crate::nettrace::cursor::Cursor;

/// The runtime samples one allocated byte in this many, on average.
const ALLOCATION_SAMPLING_MEAN: f64 = 102_400.0;
const INSTANCE_ID_SIZE: usize = 2;
pub const CONTENTION_START: u32 = 81;

/// An event of the runtime's main provider.
#[derive(Debug, Clone, PartialEq)]
pub enum ClrEvent {
    Gc(GcEvent),
    /// Its stack is that of the call or the allocation that set the GC off.
    GcTriggered {
        reason: u32,
    },
    Allocation(Allocation),
    Exception {
        type_name: String,
        message: String,
    },
    /// Before .NET 8 it names no lock.
    ContentionStart(Option<HeldLock>),
    ContentionStop {
        nanoseconds: Option<u64>,
    },
    PoolAdjustment {
        threads: u32,
        is_for_blocked_workers: bool,
    },
}

/// The lock that a thread begins to wait for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct HeldLock {
    pub id: u64,
    /// Zero if it has just been released.
    pub holder_tid: u32,
}

/// A step of a garbage collection.
#[derive(Debug, Clone, PartialEq)]
pub enum GcEvent {
    SuspendBegin(Suspension),
    SuspendEnd,
    RestartEnd,
    Start {
        number: u32,
        generation: u32,
        reason: u32,
        kind: GcKind,
    },
    End,
    HeapStats {
        bytes: u64,
    },
    /// One heap's generations 0 to 2, then its large and pinned objects.
    HeapHistory(Vec<GenerationSizes>),
}

/// Why the runtime stops the application's threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Suspension {
    ForGc,
    /// The pause in the middle of a background GC.
    ForGcPreparation,
    Other,
}

/// Whether the application runs during a collection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GcKind {
    Blocking,
    Background,
    /// A blocking GC while a background one runs.
    Foreground,
}

/// Bytes of objects, without the gaps between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GenerationSizes {
    pub before: i64,
    pub after: i64,
}

/// A sampled allocation.
#[derive(Debug, Clone, PartialEq)]
pub struct Allocation {
    pub type_name: String,
    pub heap: ObjectHeap,
    /// How many allocated bytes this sample stands for.
    pub bytes: u64,
    /// From `AllocationSampled`, which has no bias, and not from `GCAllocationTick`.
    pub is_random: bool,
}

/// The part of the managed heap that an object is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ObjectHeap {
    Small,
    Large,
    Pinned,
}

impl Allocation {
    pub const EVENT_IDS: [u32; 2] = [10, 303];
}

impl ClrEvent {
    /// The events of the runtime's main provider that reports use.
    pub const IDS: [u32; 14] = [1, 2, 3, 4, 8, 9, 10, 35, 55, 80, 81, 91, 204, 303];

    /// `None` for another event, or one that is cut short.
    pub fn parse(id: u32, payload: &[u8], pointer_size: usize) -> Option<ClrEvent> {
        let mut fields = Cursor::new(payload);
        Some(match id {
            10 => ClrEvent::Allocation(allocation_tick(fields, pointer_size)?),
            303 => ClrEvent::Allocation(allocation_sampled(fields, pointer_size)?),
            80 => ClrEvent::Exception { type_name: fields.utf16z()?, message: exception_message(fields.utf16z()?) },
            35 => ClrEvent::GcTriggered { reason: fields.u32()? },
            CONTENTION_START => ClrEvent::ContentionStart(held_lock(fields, pointer_size)),
            91 => {
                let duration = fields.skip(1 + INSTANCE_ID_SIZE).and_then(|()| fields.f64());
                ClrEvent::ContentionStop { nanoseconds: duration.map(|duration| duration as u64) }
            }
            55 => {
                const STARVATION: u32 = 6;
                const COOPERATIVE_BLOCKING: u32 = 8;
                fields.skip(8)?;
                let threads = fields.u32()?;
                let reason = fields.u32()?;
                ClrEvent::PoolAdjustment {
                    threads,
                    is_for_blocked_workers: matches!(reason, STARVATION | COOPERATIVE_BLOCKING),
                }
            }
            _ => ClrEvent::Gc(gc_event(id, fields, pointer_size)?),
        })
    }
}

/// The runtime writes this word for an exception that was given no message.
fn exception_message(text: String) -> String {
    if text == "NULL" { String::new() } else { text }
}

fn gc_event(id: u32, mut fields: Cursor<'_>, pointer_size: usize) -> Option<GcEvent> {
    Some(match id {
        9 => GcEvent::SuspendBegin(match fields.u32()? {
            1 => Suspension::ForGc,
            6 => Suspension::ForGcPreparation,
            _ => Suspension::Other,
        }),
        8 => GcEvent::SuspendEnd,
        3 => GcEvent::RestartEnd,
        1 => GcEvent::Start {
            number: fields.u32()?,
            generation: fields.u32()?,
            reason: fields.u32()?,
            kind: *[GcKind::Blocking, GcKind::Background, GcKind::Foreground].get(fields.u32()? as usize)?,
        },
        2 => GcEvent::End,
        4 => {
            let mut bytes = 0_u64;
            for _ in 0..4 {
                bytes = bytes.saturating_add(fields.u64()?);
                fields.skip(8)?;
            }
            let pinned_heap = fields.skip(28 + INSTANCE_ID_SIZE).and_then(|()| fields.u64());
            GcEvent::HeapStats { bytes: bytes.saturating_add(pinned_heap.unwrap_or(0)) }
        }
        204 => {
            fields.skip(INSTANCE_ID_SIZE + 7 * pointer_size + 24)?;
            let generations = (0..fields.u32()?).map(|_| generation_sizes(&mut fields, pointer_size));
            GcEvent::HeapHistory(generations.collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

fn generation_sizes(fields: &mut Cursor<'_>, pointer_size: usize) -> Option<GenerationSizes> {
    let mut size = || if pointer_size == 8 { fields.i64() } else { fields.u32().map(i64::from) };
    let mut without_gaps = || Some(size()?.wrapping_sub(size()?).wrapping_sub(size()?));
    let sizes = GenerationSizes { before: without_gaps()?, after: without_gaps()? };
    fields.skip(4 * pointer_size)?;
    Some(sizes)
}

fn object_heap(kind: u32) -> ObjectHeap {
    match kind {
        1 => ObjectHeap::Large,
        2 => ObjectHeap::Pinned,
        _ => ObjectHeap::Small,
    }
}

fn allocation_tick(mut fields: Cursor<'_>, pointer_size: usize) -> Option<Allocation> {
    fields.skip(4)?;
    let heap = object_heap(fields.u32()?);
    fields.skip(INSTANCE_ID_SIZE)?;
    let bytes = fields.u64()?;
    fields.skip(pointer_size)?;
    Some(Allocation { type_name: fields.utf16z()?, heap, bytes, is_random: false })
}

fn allocation_sampled(mut fields: Cursor<'_>, pointer_size: usize) -> Option<Allocation> {
    let heap = object_heap(fields.u32()?);
    fields.skip(INSTANCE_ID_SIZE + pointer_size)?;
    let type_name = fields.utf16z()?;
    fields.skip(pointer_size)?;
    let size = fields.u64()? as f64;
    let chance_of_sampling = -(-size / ALLOCATION_SAMPLING_MEAN).exp_m1();
    Some(Allocation { type_name, heap, bytes: (size / chance_of_sampling) as u64, is_random: true })
}

/// The reason for a GC: PerfView's name for it, and the runtime's for the last four, which PerfView lacks.
pub fn gc_reason_name(reason: u32) -> &'static str {
    const NAMES: [&str; 18] = [
        "AllocSmall",
        "Induced",
        "LowMemory",
        "Empty",
        "AllocLarge",
        "OutOfSpaceSOH",
        "OutOfSpaceLOH",
        "InducedNotForced",
        "Internal",
        "InducedLowMemory",
        "InducedCompacting",
        "LowMemoryHost",
        "PMFullGC",
        "LowMemoryHostBlocking",
        "BackgroundTuningSOH",
        "BackgroundTuningLOH",
        "BackgroundStepping",
        "InducedAggressive",
    ];
    NAMES.get(reason as usize).unwrap_or(&"Other")
}

fn held_lock(mut fields: Cursor<'_>, pointer_size: usize) -> Option<HeldLock> {
    fields.skip(1 + INSTANCE_ID_SIZE)?;
    let id = if pointer_size == size_of::<u32>() { fields.u32()?.into() } else { fields.u64()? };
    fields.skip(pointer_size)?;
    Some(HeldLock { id, holder_tid: fields.u32()? })
}

/// Changes the holder's id in the payload of a 64-bit runtime's `ContentionStart`.
pub fn replace_holder_tid(payload: &mut [u8], replace: impl FnOnce(u32) -> u32) {
    const OFFSET: usize = 1 + INSTANCE_ID_SIZE + 2 * size_of::<u64>();
    if let Some(field) = payload.get_mut(OFFSET..).and_then(<[u8]>::first_chunk_mut) {
        *field = replace(u32::from_le_bytes(*field)).to_le_bytes();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_without_a_message_has_none() {
        let expected = ClrEvent::Exception { type_name: "E".into(), message: String::new() };
        assert_eq!(ClrEvent::parse(80, b"E\0\0\0N\0U\0L\0L\0\0\0", 8), Some(expected));
    }

    #[test]
    fn a_random_sample_stands_for_the_bytes_that_were_passed_over() {
        let bytes = |size: u64| {
            let payload = [&[0; 14][..], b"T\0\0\0", &[0; 8], &size.to_le_bytes(), &[0; 8]].concat();
            let Some(ClrEvent::Allocation(sample)) = ClrEvent::parse(303, &payload, 8) else { panic!() };
            sample.bytes
        };
        assert_eq!(bytes(24), 102_412);
        assert_eq!(bytes(10_000_000), 10_000_000);
    }
}
