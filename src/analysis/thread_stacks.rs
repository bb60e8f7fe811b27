//! One stack for each thread of a short trace, with equal ones grouped.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{CodeKind, StackId, Trace};

#[derive(Serialize)]
pub struct ThreadGroup {
    pub is_running: bool,
    pub threads: Vec<ThreadName>,
    /// Leaf first.
    pub frames: Vec<StackFrame>,
    #[serde(skip)]
    has_own_code: bool,
}

#[derive(Serialize)]
pub struct ThreadName {
    pub tid: u32,
    pub name: String,
}

#[derive(Serialize)]
pub struct StackFrame {
    pub name: String,
    pub module: String,
    pub kind: CodeKind,
}

/// Gives each thread the stack that it spent most time on. Groups in the application's own code come first.
pub fn thread_groups(trace: &Trace) -> Vec<ThreadGroup> {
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
        members
            .entry((is_running, stack.0))
            .or_default()
            .push(ThreadName { tid: thread.tid, name: thread.name.clone() });
    }
    let group = |((is_running, stack), mut threads): ((bool, u32), Vec<ThreadName>)| {
        threads.sort_by_key(|thread| thread.tid);
        let frames = || trace.code_frames(StackId(stack)).map(|id| trace.frame(id));
        let has_own_code = frames().any(|frame| frame.is_own);
        let frames = frames().map(|it| StackFrame { name: it.name.clone(), module: it.module.clone(), kind: it.kind });
        ThreadGroup { is_running, threads, frames: frames.collect(), has_own_code }
    };
    let mut groups: Vec<ThreadGroup> = members.into_iter().map(group).collect();
    groups.sort_by_key(|group| (!group.has_own_code, Reverse(group.threads.len()), group.threads[0].tid));
    groups
}
