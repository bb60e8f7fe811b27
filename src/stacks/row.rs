//! What an output is told: samples, waits and events with named stacks, and the facts around them.

use std::sync::Arc;

use super::trie::{NodeId, StackTrie};
use crate::model::{Activity, EventSchema, Loss, Note, Pid, StackEnd, Tid, Timestamp};
use crate::process::{ProcessKey, ThreadKey};

/// A process as of some moment. When anything in it changes, rows refer to a new one with the same key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProcessFacts {
    pub key: ProcessKey,
    pub pid: Pid,
    /// The number that the process knows itself by.
    pub own_pid: u32,
    /// The best that is known: its entry assembly, its command or the kernel's.
    pub name: String,
    pub main_thread_name: String,
    /// When it was forked, if that was seen.
    pub born: Option<Timestamp>,
    pub cgroup: String,
    pub container: String,
    /// `OTEL_SERVICE_NAME` and `HOSTNAME` in its environment. Like the other texts, they are empty if unknown.
    pub service_name: String,
    pub host_name: String,
    pub entry_assembly: String,
    pub runtime_version: String,
}

/// A thread under one name. A new name gives it a new key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ThreadFacts {
    pub key: ThreadKey,
    pub tid: Tid,
    pub name: String,
}

/// Where a row happened.
#[derive(Debug, Clone, Copy)]
pub struct Origin<'a> {
    pub process: &'a Arc<ProcessFacts>,
    pub thread: &'a Arc<ThreadFacts>,
    pub cpu: u32,
}

/// A stack in the trie that comes with its row.
#[derive(Debug, Clone, Copy)]
pub struct Stack {
    pub leaf: NodeId,
    pub end: StackEnd,
}

/// A wait, or `weight` waits like it, up to the time of its row.
#[derive(Debug, Clone, Copy)]
pub struct WaitSpan {
    pub since: Timestamp,
    /// The part of it spent waiting for a CPU.
    pub runnable_ns: u64,
    pub weight: u32,
}

/// Rows come in time order, but for the few that a source delivered late.
#[derive(Debug, Clone, Copy)]
pub struct OutputRow<'a> {
    pub time: Timestamp,
    pub kind: RowKind<'a>,
}

/// What a row tells.
#[derive(Debug, Clone, Copy)]
pub enum RowKind<'a> {
    /// One period on a CPU.
    Sample {
        origin: Origin<'a>,
        stack: Stack,
    },
    /// A wait that has ended. It may have been an [`OpenWait`] before.
    Wait {
        origin: Origin<'a>,
        stack: Stack,
        span: WaitSpan,
    },
    Event {
        origin: Origin<'a>,
        stack: NodeId,
        schema: &'a Arc<EventSchema>,
        payload: &'a [u8],
        activity: &'a Activity,
    },
    /// Like the next three, this comes only for a process that has had rows.
    ProcessChanged(&'a Arc<ProcessFacts>),
    /// Rows may trail it for a second.
    ProcessExited(ProcessKey),
    /// No row will mention the process again.
    ProcessForgotten(ProcessKey),
    /// Some of the process's late names have been settled.
    LateNamesSettled(ProcessKey),
    SamplingBegan,
    Lost(Loss, u64),
    /// No note comes twice.
    Note(&'a Note),
}

/// A wait that is still going on.
#[derive(Debug, Clone)]
pub struct OpenWait {
    pub process: Arc<ProcessFacts>,
    pub thread: Arc<ThreadFacts>,
    pub cpu: u32,
    pub since: Timestamp,
    pub stack: Stack,
}

impl OpenWait {
    pub fn origin(&self) -> Origin<'_> {
        Origin { process: &self.process, thread: &self.thread, cpu: self.cpu }
    }
}

/// Takes rows as they are made.
pub trait RowSink {
    fn write(&mut self, row: &OutputRow<'_>, stacks: &StackTrie);

    /// Later rows refer to another trie, so this is the last chance to read ids that were kept.
    fn retire_stacks(&mut self, _stacks: &StackTrie) {}
}
