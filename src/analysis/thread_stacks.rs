//! One stack for each thread of a short trace, with equal ones grouped.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{CodeKind, StackId, Trace};

/// The threads that share a stack.
#[derive(Serialize)]
pub struct ThreadGroup {
    pub is_running: bool,
    pub threads: Vec<ThreadName>,
    /// Leaf first.
    pub frames: Vec<StackFrame>,
}

/// One thread of a group.
#[derive(Serialize)]
pub struct ThreadName {
    pub tid: u32,
    pub name: String,
}

/// One frame of a group's stack.
#[derive(Serialize)]
pub struct StackFrame {
    pub name: String,
    pub module: String,
    pub kind: CodeKind,
    #[serde(skip)]
    is_own: bool,
}

impl ThreadGroup {
    /// The method that says best where its threads are: the application's own, or else the one that chose to wait.
    pub fn method(&self) -> &str {
        let managed = || self.frames.iter().filter(|frame| frame.kind == CodeKind::Managed);
        let is_waiting = |frame: &StackFrame| frame.module.starts_with("System.Private.CoreLib");
        let frame = managed().find(|frame| frame.is_own).or_else(|| managed().find(|frame| !is_waiting(frame)));
        frame.or_else(|| managed().next()).or(self.frames.first()).map_or("[no stack]", |frame| &frame.name)
    }

    fn has_own_code(&self) -> bool {
        self.frames.iter().any(|frame| frame.is_own)
    }
}

/// Gives each thread the stack that it spent most time on. Groups in the application's own code come first.
///
/// `running_threads` is for a trace that was made from a core file, in which every thread has a sample.
pub fn thread_groups(trace: &Trace, running_threads: Option<&BTreeSet<u32>>) -> Vec<ThreadGroup> {
    let running = trace.samples.iter().map(|row| (row.site, true, row.total.count * trace.sample_period));
    let waiting = trace.waits.iter().map(|row| (row.site, false, row.total.amount));
    let mut longest: BTreeMap<u32, (u64, bool, StackId)> = BTreeMap::new();
    for (site, is_running, nanoseconds) in running.chain(waiting) {
        let known = longest.entry(site.thread).or_insert((0, is_running, site.stack));
        if nanoseconds > known.0 {
            *known = (nanoseconds, is_running, site.stack);
        }
    }
    let mut members: BTreeMap<(bool, u32), Vec<ThreadName>> = BTreeMap::new();
    for (thread, (_, is_running, stack)) in longest {
        let thread = &trace.threads[thread as usize];
        let is_running = running_threads.map_or(is_running, |running| running.contains(&thread.tid));
        members
            .entry((is_running, stack.0))
            .or_default()
            .push(ThreadName { tid: thread.tid, name: thread.name.clone() });
    }
    let group = |((is_running, stack), mut threads): ((bool, u32), Vec<ThreadName>)| {
        threads.sort_by_key(|thread| thread.tid);
        let frames = trace.code_frames(StackId(stack)).map(|id| {
            let frame = trace.frame(id);
            StackFrame {
                name: frame.name.clone(),
                module: frame.module.clone(),
                kind: frame.kind,
                is_own: frame.is_own,
            }
        });
        ThreadGroup { is_running, threads, frames: frames.collect() }
    };
    let mut groups: Vec<ThreadGroup> = members.into_iter().map(group).collect();
    groups.sort_by_key(|group| (!group.has_own_code(), Reverse(group.threads.len()), group.threads[0].tid));
    groups
}
