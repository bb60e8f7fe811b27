//! One thread as of the record in hand.

use std::sync::Arc;

use crate::model::{Tid, Timestamp};
use crate::process::ThreadKey;
use crate::stacks::{NodeId, Stack, ThreadFacts};
use crate::unwind::{Mirror, Walk};

/// A wait that has begun and not ended.
#[derive(Clone, Copy)]
pub struct BegunWait {
    pub since: Timestamp,
    pub cpu: u32,
    pub stack: Stack,
}

/// A thread's name, its last stack and its wait.
#[derive(Default)]
pub struct Thread {
    name: String,
    /// Made for its first row under this name.
    facts: Option<Arc<ThreadFacts>>,
    /// We know that it began, and not that it ended.
    pub is_alive: bool,
    pub last_seen: Timestamp,
    pub mirror: Mirror,
    pub walk: Walk,
    /// The node of each frame of `walk`, and the generation of the process's sites that they hold for.
    pub nodes: Vec<NodeId>,
    pub nodes_generation: u32,
    pub wait: Option<BegunWait>,
    pub last_ended_wait: Timestamp,
}

impl Thread {
    pub fn named(name: String) -> Thread {
        Thread { name, is_alive: true, ..Thread::default() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn rename(&mut self, name: String) {
        self.name = name;
        self.is_alive = true;
        self.facts = None;
    }

    #[inline]
    pub fn facts(&mut self, tid: Tid) -> &Arc<ThreadFacts> {
        self.facts
            .get_or_insert_with(|| Arc::new(ThreadFacts { key: ThreadKey::unique(), tid, name: self.name.clone() }))
    }

    pub fn exit(&mut self, time: Timestamp) {
        self.is_alive = false;
        self.last_seen = time;
        self.wait = None;
    }

    /// Frees the memory of a thread that has gone quiet.
    pub fn forget_stack(&mut self) {
        self.mirror = Mirror::default();
        self.walk = Walk::default();
        self.nodes = Vec::new();
    }
}
