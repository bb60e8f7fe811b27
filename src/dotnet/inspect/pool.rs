//! The length of the thread pool's queue: what `ThreadPool.PendingWorkItemCount` would say.

use crate::dotnet::memory::{ReadError, ReadExt, Result, Runtime};

const MAX_SEGMENTS: usize = 4096;
const MAX_QUEUES: u32 = 32_768;

/// It takes no pause, and fails if a collection moves a queue meanwhile.
pub fn queue_length(runtime: &Runtime) -> Result<u64> {
    let Some(pool) = static_object(runtime, "System.Threading.ThreadPool", &["s_workQueue"])? else { return Ok(0) };
    let mut shared = vec![field(runtime, pool, "workItems")?];
    for name in ["highPriorityWorkItems", "lowPriorityWorkItems"] {
        shared.extend(field(runtime, pool, name).ok());
    }
    shared.extend(elements(runtime, field(runtime, pool, "_assignableWorkItemQueues")?)?);
    let mut length = 0;
    for queue in shared.into_iter().filter(|&queue| queue != 0) {
        length += shared_queue_length(runtime, queue)?;
    }
    let list = "System.Threading.ThreadPoolWorkQueue+WorkStealingQueueList";
    if let Some(own_queues) = static_object(runtime, list, &["s_queues", "_queues"])? {
        for queue in elements(runtime, own_queues)? {
            length += distance(number(runtime, queue, "m_headIndex")?, number(runtime, queue, "m_tailIndex")?);
        }
    }
    Ok(length)
}

/// Of a `ConcurrentQueue`.
fn shared_queue_length(runtime: &Runtime, queue: u64) -> Result<u64> {
    let ends = runtime.core_type("System.Collections.Concurrent.PaddedHeadAndTail")?;
    let ends = ends.ok_or(ReadError::Invalid("thread pool"))?;
    let (head_offset, tail_offset) = (runtime.field_offset(ends, "Head")?, runtime.field_offset(ends, "Tail")?);
    let mut segment = field(runtime, queue, "_head")?;
    let mut length = 0;
    for _ in 0..MAX_SEGMENTS {
        if segment == 0 {
            return Ok(length);
        }
        let both = runtime.field_address(segment, "_headAndTail")?;
        let head = runtime.u32(both.wrapping_add(head_offset))?;
        let mut tail = runtime.u32(both.wrapping_add(tail_offset))?;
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
fn static_object(runtime: &Runtime, type_name: &str, names: &[&str]) -> Result<Option<u64>> {
    let Some(owner) = runtime.core_type(type_name)? else { return Ok(None) };
    let slot = names.iter().find_map(|name| runtime.static_address(owner, name).ok());
    match slot.ok_or(ReadError::Invalid("thread pool"))? {
        Some(slot) => Ok(Some(runtime.u64(slot)?).filter(|&object| object != 0)),
        None => Ok(None),
    }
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
