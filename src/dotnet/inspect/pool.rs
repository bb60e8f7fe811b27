//! The length of the thread pool's queue: what `ThreadPool.PendingWorkItemCount` would say.

use crate::dotnet::memory::{ReadError, ReadExt, Result, Runtime};

const MAX_SEGMENTS: usize = 4096;
const MAX_QUEUES: u32 = 32_768;

/// What never moves of a runtime's thread pool, so that each look at its queues takes few reads.
#[derive(Clone, Copy)]
pub struct Pool {
    /// The addresses of two static fields.
    work_queue: u64,
    own_queues: u64,
    /// Offsets in the ends of a `ConcurrentQueue`'s segment.
    head: u64,
    tail: u64,
}

impl Pool {
    /// `None` until the runtime has needed its pool.
    pub fn find(runtime: &Runtime) -> Result<Option<Pool>> {
        let list = "System.Threading.ThreadPoolWorkQueue+WorkStealingQueueList";
        let Some(work_queue) = static_slot(runtime, "System.Threading.ThreadPool", &["s_workQueue"])? else {
            return Ok(None);
        };
        let own_queues = static_slot(runtime, list, &["s_queues", "_queues"])?;
        let ends = runtime.core_type("System.Collections.Concurrent.PaddedHeadAndTail")?;
        let Some((own_queues, ends)) = own_queues.zip(ends) else { return Ok(None) };
        let (head, tail) = (runtime.field_offset(ends, "Head")?, runtime.field_offset(ends, "Tail")?);
        Ok(Some(Pool { work_queue, own_queues, head, tail }))
    }

    /// It takes no pause, and fails if a collection moves a queue meanwhile.
    pub fn queue_length(self, runtime: &Runtime) -> Result<u64> {
        runtime.with_cached_pages(|| read_queues(runtime, self))
    }
}

pub fn queue_length(runtime: &Runtime) -> Result<u64> {
    Pool::find(runtime)?.map_or(Ok(0), |pool| pool.queue_length(runtime))
}

fn read_queues(runtime: &Runtime, layout: Pool) -> Result<u64> {
    let pool @ 1.. = runtime.u64(layout.work_queue)? else { return Ok(0) };
    let mut shared = vec![field(runtime, pool, "workItems")?];
    for name in ["highPriorityWorkItems", "lowPriorityWorkItems"] {
        shared.extend(field(runtime, pool, name).ok());
    }
    shared.extend(elements(runtime, field(runtime, pool, "_assignableWorkItemQueues")?)?);
    let mut length = 0;
    for queue in shared.into_iter().filter(|&queue| queue != 0) {
        length += shared_queue_length(runtime, layout, queue)?;
    }
    if let own_queues @ 1.. = runtime.u64(layout.own_queues)? {
        for queue in elements(runtime, own_queues)? {
            length += distance(number(runtime, queue, "m_headIndex")?, number(runtime, queue, "m_tailIndex")?);
        }
    }
    Ok(length)
}

/// Of a `ConcurrentQueue`.
fn shared_queue_length(runtime: &Runtime, layout: Pool, queue: u64) -> Result<u64> {
    let mut segment = field(runtime, queue, "_head")?;
    let mut length = 0;
    for _ in 0..MAX_SEGMENTS {
        if segment == 0 {
            return Ok(length);
        }
        let both = runtime.field_address(segment, "_headAndTail")?;
        let head = runtime.u32(both.wrapping_add(layout.head))?;
        let mut tail = runtime.u32(both.wrapping_add(layout.tail))?;
        let slots = number(runtime, segment, "_slotsMask")?.wrapping_add(1);
        // A full segment is closed by moving its tail on by twice its size.
        if distance(head, tail) > slots.into() {
            tail = tail.wrapping_sub(slots.wrapping_mul(2));
        }
        length += distance(head, tail).min(slots.into());
        segment = field(runtime, segment, "_nextSegment")?;
    }
    Err(ReadError::Invalid("thread pool"))
}

/// The indexes wrap, and a racing read can find the head past the tail.
fn distance(head: u32, tail: u32) -> u64 {
    tail.wrapping_sub(head).cast_signed().try_into().unwrap_or(0)
}

/// A field has different names in different versions. `None` means that the runtime has not needed it yet.
fn static_slot(runtime: &Runtime, type_name: &str, names: &[&str]) -> Result<Option<u64>> {
    let Some(owner) = runtime.core_type(type_name)? else { return Ok(None) };
    let slot = names.iter().find_map(|name| runtime.static_address(owner, name).ok());
    slot.ok_or(ReadError::Invalid("thread pool"))
}

fn field(runtime: &Runtime, object: u64, name: &str) -> Result<u64> {
    runtime.u64(runtime.field_address(object, name)?)
}

fn number(runtime: &Runtime, object: u64, name: &str) -> Result<u32> {
    runtime.u32(runtime.field_address(object, name)?)
}

fn elements(runtime: &Runtime, array: u64) -> Result<Vec<u64>> {
    let length = runtime.u32(array.wrapping_add(8))?;
    if length > MAX_QUEUES || !runtime.type_shape(runtime.type_of(array)?)?.is_array {
        return Err(ReadError::Invalid("thread pool"));
    }
    runtime.words(array.wrapping_add(16), length as usize)
}
