//! The runtime's list of its threads.

use crate::dotnet::memory::{ReadError, ReadExt, Result, Runtime};
use crate::model::{SharedMemory, ThreadLayout};

const MAX_THREADS: usize = 100_000;
const THREAD_STORE_SLOT_8: usize = 16;
/// Where the `ThreadStore` of .NET 8 may start its list. The lock before that differs by CPU.
const FIRST_LINK_PLACES_8: std::ops::Range<u64> = 160..256;
/// Linux gives no thread a higher id.
const MAX_TID: u32 = 1 << 22;
/// In place of the id of a thread that is on its way in or out.
const NO_TID: u32 = 0xbaad_f00d;

/// Fails with the reason, unless the runtime is of a version whose threads, locks and roots are known here.
pub fn check_version(runtime: &Runtime) -> std::result::Result<(), String> {
    match runtime.version().major {
        8 | 10 => Ok(()),
        _ => Err(format!("it runs .NET {}, and ucollect knows the heap and locks of .NET 8 and 10", runtime.version())),
    }
}

/// The address of one of the runtime's variables. .NET 8 has no descriptor, and lists them by position.
pub fn variable(runtime: &Runtime, name: &'static str, slot_in_8: usize) -> Result<u64> {
    match runtime.version().major {
        8 => runtime.dac_slots().get(slot_in_8).copied().ok_or(ReadError::Invalid("table of variables")),
        _ => runtime.global(name),
    }
}

/// `None` for a runtime whose threads are not known here.
pub fn thread_layout(runtime: &Runtime) -> Option<ThreadLayout> {
    check_version(runtime).ok()?;
    let ThreadList { first_link, link, tid, .. } = ThreadList::find(runtime).ok()?;
    if runtime.version().major == 8 {
        return Some(ThreadLayout { first_link, link, tid, locals: 0, pointer: 88, last_thrown: 464, error_code: 116 });
    }
    let offset = |name, field| runtime.offset(name, field).ok();
    let pointer = offset("RuntimeThreadLocals", "AllocContext")?
        + offset("EEAllocContext", "GCAllocationContext")?
        + offset("GCAllocContext", "Pointer")?;
    Some(ThreadLayout {
        first_link,
        link,
        tid,
        locals: offset("Thread", "RuntimeThreadLocals")?,
        pointer,
        last_thrown: offset("Thread", "LastThrownObject")?,
        error_code: offset("Exception", "_HResult")?,
    })
}

/// One of the runtime's `Thread` structures.
#[derive(Clone, Copy)]
pub struct Thread {
    pub address: u64,
    /// As the process numbers its threads. Zero before the thread has started.
    pub own_tid: u32,
}

/// Where the list is, and how it is linked. It needs no `Runtime`, so another thread can read it.
pub struct ThreadList {
    memory: SharedMemory,
    first_link: u64,
    link: u64,
    tid: u64,
    /// In .NET 10, the offsets of a thread's local data, and of the array of its thread statics in that.
    statics: Option<(u64, u64)>,
}

impl ThreadList {
    pub fn find(runtime: &Runtime) -> Result<ThreadList> {
        let memory = runtime.memory().clone();
        let store = runtime.u64(variable(runtime, "ThreadStore", THREAD_STORE_SLOT_8)?)?;
        if runtime.version().major == 8 {
            let list_at = |offset| ThreadList {
                memory: memory.clone(),
                first_link: store.wrapping_add(offset),
                link: 232,
                tid: 424,
                statics: None,
            };
            let mut lists = FIRST_LINK_PLACES_8.step_by(8).map(list_at);
            return lists.find(|list| list.read().is_ok()).ok_or(ReadError::Invalid("list of threads"));
        }
        let local_data = runtime.offset("Thread", "ThreadLocalDataPtr")?;
        Ok(ThreadList {
            memory,
            first_link: store.wrapping_add(runtime.offset("ThreadStore", "FirstThreadLink")?),
            link: runtime.offset("Thread", "LinkNext")?,
            tid: runtime.offset("Thread", "OSId")?,
            statics: Some((local_data, runtime.offset("ThreadLocalData", "NonCollectibleTlsArrayData")?)),
        })
    }

    pub fn read(&self) -> Result<Vec<Thread>> {
        let mut threads = Vec::new();
        let mut link = self.memory.u64(self.first_link)?;
        while link != 0 {
            if threads.len() == MAX_THREADS {
                return Err(ReadError::Invalid("list of threads"));
            }
            let address = link.wrapping_sub(self.link);
            threads.push(Thread { address, own_tid: self.memory.u32(address.wrapping_add(self.tid))? });
            link = self.memory.u64(link)?;
        }
        let is_plausible = threads.iter().any(|it| it.own_tid != 0)
            && threads.iter().all(|it| it.own_tid <= MAX_TID || it.own_tid == NO_TID);
        if is_plausible { Ok(threads) } else { Err(ReadError::Invalid("list of threads")) }
    }

    /// The arrays that hold each thread's statics. .NET 8 keeps them in handles instead.
    pub fn static_arrays(&self) -> Result<Vec<u64>> {
        let Some((local_data, array)) = self.statics else { return Ok(Vec::new()) };
        let array_of = |thread: Thread| {
            let data = self.memory.u64(thread.address.wrapping_add(local_data)).ok().filter(|&data| data != 0)?;
            self.memory.u64(data.wrapping_add(array)).ok()
        };
        Ok(self.read()?.into_iter().filter_map(array_of).collect())
    }
}
