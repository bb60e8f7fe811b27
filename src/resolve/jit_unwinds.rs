//! Copies of the unwind info of .NET's JIT code, for all processes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::{Memory, Pid, Timestamp};
use crate::process::LoadedMethod;
use crate::record::{Record, RecordKind, RuntimeChange};
use crate::unwind::rules::JitUnwind;

const JIT_BUDGET: usize = 4 << 20;
const UNUSED_JIT_LIFETIME: Duration = Duration::from_secs(2);

/// A method body: its process, its address and when it was loaded.
type BodyKey = (Pid, u64, Timestamp);

/// One copy, and what decides how long it is kept.
struct Body {
    unwind: JitUnwind,
    copied: Timestamp,
    is_used: bool,
}

impl Body {
    fn heap_bytes(&self) -> usize {
        self.unwind.heap_bytes() + 128
    }
}

/// The runtime's own unwind info. It is copied as soon as a method is announced, since a short process or a
/// dynamic method may be gone by the time that its samples leave the ordering window.
#[derive(Default)]
pub struct JitUnwinds {
    memories: FxHashMap<Pid, Weak<dyn Memory + Send + Sync>>,
    bodies: FxHashMap<BodyKey, Body>,
    bytes: usize,
}

impl JitUnwinds {
    pub fn see_arrival(&mut self, record: &Record, now: Timestamp) {
        match &record.body {
            RecordKind::Mapped(mapping) => {
                if let Some(memory) = &mapping.memory {
                    self.memories.insert(record.pid, Arc::downgrade(memory));
                }
            }
            RecordKind::Runtime(RuntimeChange::MethodLoaded(method)) if self.bytes < JIT_BUDGET => {
                if let Some(memory) = self.memories.get(&record.pid).and_then(Weak::upgrade) {
                    self.keep((record.pid, method.start, record.time), JitUnwind::read(&*memory, method), now);
                }
            }
            _ => {}
        }
    }

    pub fn get(
        &mut self,
        pid: Pid,
        loaded: &LoadedMethod,
        now: Timestamp,
        read: impl FnOnce() -> Option<JitUnwind>,
    ) -> Option<&JitUnwind> {
        let key = (pid, loaded.method.start, loaded.loaded);
        if !self.bodies.contains_key(&key) {
            self.keep(key, read(), now);
        }
        let body = self.bodies.get_mut(&key)?;
        body.is_used = true;
        Some(&body.unwind)
    }

    fn keep(&mut self, key: BodyKey, unwind: Option<JitUnwind>, now: Timestamp) {
        if let Some(unwind) = unwind {
            let body = Body { unwind, copied: now, is_used: false };
            self.bytes += body.heap_bytes();
            self.bodies.insert(key, body);
        }
    }

    /// No later sample can be in a method that has been unloaded.
    pub fn forget(&mut self, pid: Pid, method: &LoadedMethod) {
        self.bodies.remove(&(pid, method.method.start, method.loaded));
    }

    pub fn evict(&mut self, now: Timestamp) {
        self.memories.retain(|_, memory| memory.strong_count() > 0);
        let keeps_used = self.bytes < JIT_BUDGET;
        self.bodies.retain(|(pid, ..), body| {
            now.since(body.copied) < UNUSED_JIT_LIFETIME
                || body.is_used && keeps_used && self.memories.contains_key(pid)
        });
        self.bytes = self.bodies.values().map(Body::heap_bytes).sum();
    }
}
