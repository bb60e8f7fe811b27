//! Names the methods on the stack of a thread that takes a fatal signal, while its process is still there to be read.
//!
//! The code that crashes has often just been compiled, and the runtime dies before it sends those events. There is
//! about a millisecond, so a thread does nothing but wait for this.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::listing::listed_changes;
use super::threads::{lock, thread};
use crate::dotnet::memory::Runtime;
use crate::model::Pid;
use crate::record::{Record, RecordKind};
use crate::source::inbox::Inbox;
use crate::sys::bpf::{DyingThread, DyingThreads};

/// The names must be there before the signal's own stack.
const HEAD_START: Duration = Duration::from_nanos(1);

/// The runtimes that may yet crash. Each has a lock of its own, since a read can hang.
#[derive(Default, Clone)]
pub struct LastCode(Arc<Mutex<FxHashMap<Pid, Arc<Mutex<Runtime>>>>>);

impl LastCode {
    pub fn start(dying: DyingThreads, inbox: Inbox) -> std::io::Result<LastCode> {
        let last_code = LastCode::default();
        let shared = last_code.clone();
        thread("ucollect-crash").spawn(move || dying.for_each(|thread| inbox.post(&mut shared.names(thread))))?;
        Ok(last_code)
    }

    pub fn watch(&self, pid: Pid, runtime: Runtime) {
        lock(&self.0).insert(pid, Arc::new(Mutex::new(runtime)));
    }

    pub fn forget(&self, pid: Pid) {
        lock(&self.0).remove(&pid);
    }

    fn names(&self, thread: DyingThread) -> Vec<Record> {
        let pid = Pid(thread.pid);
        let Some(runtime) = lock(&self.0).get(&pid).cloned() else { return Vec::new() };
        let changes = listed_changes(lock(&runtime).methods_on_stack(thread.ip, thread.sp));
        changes.map(|change| Record::about(pid, thread.time() - HEAD_START, RecordKind::Runtime(change))).collect()
    }
}
