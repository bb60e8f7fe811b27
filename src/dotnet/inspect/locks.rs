//! Which thread waits for which lock, who owns that, and the cycles in it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::threads::{Thread, ThreadList, variable};
use crate::dotnet::memory::{ReadError, ReadExt, Result, Runtime};

const SYNC_TABLE_SLOT_8: usize = 79;
/// Where a `Thread` of .NET 8 keeps what it waits for. Saved registers come before that, so other CPUs need a search.
const BLOCKING_PLACES_8: Range<u64> = if cfg!(target_arch = "x86_64") { 1192..1200 } else { 512..3072 };
/// Where a thread of .NET 10 does, in its `ThreadLocalData`.
const BLOCKING_IN_LOCAL_DATA: u64 = 40;
/// Offsets in a monitor's `AwareLock`.
const MONITOR_OWNER: u64 = 16;
const MONITOR_SYNC_INDEX: u64 = 28;
const SYNC_INDEX_MASK: u32 = 0x3ff_ffff;
/// The kinds of wait. Number 1, `Monitor.Wait`, is for a pulse and not for an owner.
const ENTERS_MONITOR: u32 = 0;
const ENTERS_LOCK: u32 = 2;
const NO_TIMEOUT: u32 = u32::MAX;
const TIME_BETWEEN_READINGS: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum LockKind {
    Monitor,
    /// `System.Threading.Lock`.
    Lock,
}

/// A thread that waits to enter a lock.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LockWait {
    pub tid: u32,
    pub waits_for_tid: u32,
    pub kind: LockKind,
    /// The type of the object that is locked.
    pub lock_type: Arc<str>,
    pub lock_address: u64,
    /// Such a wait ends by itself.
    pub has_timeout: bool,
}

/// The waits as they are now, with thread ids as the process numbers them.
pub fn lock_waits(runtime: &Runtime) -> Result<Vec<LockWait>> {
    let threads = ThreadList::find(runtime)?.read()?;
    // A wait that ends while it is read leaves pointers that fail their checks.
    Ok(threads.into_iter().filter_map(|thread| wait_of(runtime, thread).ok().flatten()).collect())
}

/// The waits that two readings agree on. One reading of a running process can join waits that never coincided.
pub fn lasting_waits(runtime: &Runtime) -> Result<Vec<LockWait>> {
    let mut waits = lock_waits(runtime)?;
    if !waits.is_empty() {
        std::thread::sleep(TIME_BETWEEN_READINGS);
        // A collection may have moved the object meanwhile.
        let later: BTreeMap<u32, u32> = lock_waits(runtime)?.iter().map(|it| (it.tid, it.waits_for_tid)).collect();
        waits.retain(|wait| later.get(&wait.tid) == Some(&wait.waits_for_tid));
    }
    Ok(waits)
}

/// What a thread says that it waits for.
struct Blocking {
    kind: u32,
    target: u64,
    timeout: u32,
}

fn blocking_of(runtime: &Runtime, thread: Thread) -> Result<Option<Blocking>> {
    let (item, [target, kind, timeout]) = if runtime.version().major == 8 {
        // The record of a wait has the application domain as its second word.
        let domain = runtime.variable("AppDomain")?;
        let words = BLOCKING_PLACES_8.step_by(8).filter_map(|it| runtime.u64(thread.address.wrapping_add(it)).ok());
        let mut items = words.filter(|&item| item != 0 && runtime.u64(item.wrapping_add(8)) == Ok(domain));
        (items.next().unwrap_or(0), [0, 16, 20])
    } else {
        let Some(info) = runtime.core_type("System.Threading.ThreadBlockingInfo")? else { return Ok(None) };
        let local_data = runtime.pointer_in(thread.address, "Thread", "ThreadLocalDataPtr")?;
        let offset = |name| runtime.field_offset(info, name);
        let offsets = [offset("_objectPtr")?, offset("_objectKind")?, offset("_timeoutMs")?];
        (runtime.u64(local_data.wrapping_add(BLOCKING_IN_LOCAL_DATA))?, offsets)
    };
    if item == 0 {
        return Ok(None);
    }
    Ok(Some(Blocking {
        kind: runtime.u32(item.wrapping_add(kind))?,
        target: runtime.u64(item.wrapping_add(target))?,
        timeout: runtime.u32(item.wrapping_add(timeout))?,
    }))
}

fn wait_of(runtime: &Runtime, thread: Thread) -> Result<Option<LockWait>> {
    let Some(blocking) = blocking_of(runtime, thread)? else { return Ok(None) };
    let (kind, object, owner) = match blocking.kind {
        ENTERS_MONITOR => {
            let owner = runtime.u32(blocking.target.wrapping_add(MONITOR_OWNER))?;
            (LockKind::Monitor, object_of_monitor(runtime, blocking.target)?, owner)
        }
        ENTERS_LOCK => {
            let object = runtime.u64(blocking.target)?;
            (LockKind::Lock, object, runtime.u32(runtime.field_address(object, "_owningThreadId")?)?)
        }
        _ => return Ok(None),
    };
    // Between two owners there is none, and a thread that has just got its lock still says that it waits.
    if owner == 0 || owner == thread.own_tid {
        return Ok(None);
    }
    Ok(Some(LockWait {
        tid: thread.own_tid,
        waits_for_tid: owner,
        kind,
        lock_type: runtime.type_name(runtime.type_of(object)?)?,
        lock_address: object,
        has_timeout: blocking.timeout != NO_TIMEOUT,
    }))
}

fn object_of_monitor(runtime: &Runtime, monitor: u64) -> Result<u64> {
    let table = runtime.u64(variable(runtime, "SyncTableEntries", SYNC_TABLE_SLOT_8)?)?;
    let index = runtime.u32(monitor.wrapping_add(MONITOR_SYNC_INDEX))? & SYNC_INDEX_MASK;
    match runtime.words(table.wrapping_add(16 * u64::from(index)), 2)?[..] {
        [block, object] if block == monitor => Ok(object),
        _ => Err(ReadError::Invalid("table of monitors")),
    }
}

/// The cycles of waits that have no timeout. Each starts at its lowest thread id.
pub fn cycles(waits: &[LockWait]) -> Vec<Vec<LockWait>> {
    let mut left: BTreeMap<u32, &LockWait> = waits.iter().filter(|it| !it.has_timeout).map(|it| (it.tid, it)).collect();
    let mut cycles = Vec::new();
    while let Some((_, first)) = left.pop_first() {
        let mut path = vec![first.clone()];
        let mut owner = first.waits_for_tid;
        while let Some(next) = left.remove(&owner) {
            path.push(next.clone());
            owner = next.waits_for_tid;
        }
        if let Some(start) = path.iter().position(|wait| wait.tid == owner) {
            let mut cycle = path.split_off(start);
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index].tid).unwrap_or(0);
            cycle.rotate_left(lowest);
            cycles.push(cycle);
        }
    }
    cycles
}

#[test]
fn a_cycle_leaves_out_bystanders_and_waits_that_time_out() {
    let wait = |(tid, waits_for_tid)| LockWait {
        tid,
        waits_for_tid,
        kind: LockKind::Monitor,
        lock_type: "System.Object".into(),
        lock_address: 0,
        has_timeout: tid == 8,
    };
    let waits = [(1, 4), (2, 3), (3, 4), (4, 2), (5, 2), (6, 99), (7, 8), (8, 7), (10, 11), (11, 10)].map(wait);
    let tids: Vec<Vec<u32>> = cycles(&waits).iter().map(|cycle| cycle.iter().map(|it| it.tid).collect()).collect();
    assert_eq!(tids, [vec![2, 3, 4], vec![10, 11]]);
}
