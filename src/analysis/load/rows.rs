//! Turns the totals into rows with named stacks, and keeps those that pass the filter.

use std::hash::Hash;

use rustc_hash::FxHashSet;

use crate::analysis::frame::{CodeKind, FrameId};
use crate::analysis::stack_facts::{Facts, NamedStacks};
use crate::analysis::stack_table::{StackId, StackTable};
use crate::analysis::sums::Sums;
use crate::analysis::trace::{Allocated, Process, Row, RowContext, Sample, Thread, Wait};
use crate::analysis::waiting::WaitKind;

const GC_THREADS: [&str; 2] = [".NET Server GC", ".NET BGC"];
/// The runtime's threads that send events, which run only because of the recording.
const TRACING_THREADS: [&str; 2] = [".NET EventPipe", ".NET Diagnostic"];

/// What a row needs beside its total.
pub struct RowMaker<'a> {
    pub stacks: &'a NamedStacks<'a>,
    pub processes: &'a [Process],
    pub threads: &'a [Thread],
    /// By thread.
    pub is_selected: &'a [bool],
}

impl RowMaker<'_> {
    /// `describe` gives a row's shown stack and its detail, or `None` to leave it out.
    fn rows<T: Copy + Eq + Hash, U>(
        &self,
        sums: Sums<T>,
        mut describe: impl FnMut(&Facts, &Thread, T) -> Option<(StackId, U)>,
    ) -> Vec<Row<U>> {
        let selected = sums.into_rows().filter(|(key, _)| self.is_selected[key.thread as usize]);
        let rows = selected.filter_map(|(key, total)| {
            let (facts, thread) = (self.stacks.facts(key.stack), &self.threads[key.thread as usize]);
            let (stack, detail) = describe(facts, thread, key.detail)?;
            let own = facts.own().or(facts.telling.filter(|_| self.processes[thread.process].lacks_own_code));
            let site = RowContext { process: thread.process as u32, thread: key.thread, stack, own, slice: key.slice };
            Some(Row { site, detail, total })
        });
        rows.collect()
    }

    /// Rows for events whose stacks end in the runtime's code for reporting them.
    pub fn managed_rows<T: Copy + Eq + Hash>(&self, sums: Sums<T>) -> Vec<Row<T>> {
        self.rows(sums, |facts, _, detail| Some((facts.shown_managed.unwrap_or(facts.shown), detail)))
    }

    /// `gc_frame` takes the place of the runtime's unnamed frames during a GC.
    pub fn samples(
        &self,
        sums: Sums<bool>,
        shown: &mut StackTable<FrameId>,
        gc_frame: Option<FrameId>,
    ) -> Vec<Row<Sample>> {
        self.rows(sums, |facts, thread, is_collecting| {
            let kind = sample_kind_of(facts, thread, is_collecting);
            let stack = match gc_frame {
                Some(gc_frame) if kind == CodeKind::Gc => self.with_gc_frame(shown, facts, gc_frame),
                _ => facts.shown,
            };
            Some((stack, Sample { kind, is_cut: facts.is_cut, is_leaf_named: facts.is_named }))
        })
    }

    pub fn waits(&self, sums: Sums<Option<WaitKind>>) -> Vec<Row<Wait>> {
        self.rows(sums, |facts, thread, by_events| {
            let wait = Wait { kind: wait_kind_of(facts, thread, by_events), is_on_pool: facts.is_on_pool };
            (!self.processes[thread.process].is_collector).then_some((facts.shown, wait))
        })
    }

    /// Both of a runtime's allocation samplers count every byte, so a process keeps only the better one.
    pub fn allocations(&self, sums: Sums<Allocated>) -> Vec<Row<Allocated>> {
        let mut rows = self.managed_rows(sums);
        let with_random: FxHashSet<_> =
            rows.iter().filter(|row| row.detail.is_random).map(|row| row.site.process).collect();
        rows.retain(|row| row.detail.is_random || !with_random.contains(&row.site.process));
        rows
    }

    /// The stack with the collector in place of the runtime's last unnamed frames.
    fn with_gc_frame(&self, shown: &mut StackTable<FrameId>, facts: &Facts, gc_frame: FrameId) -> StackId {
        let Some(runtime) = facts.shown_runtime else { return facts.shown };
        let Some((caller, _)) = shown.pop(runtime).filter(|&(_, frame)| !self.stacks.frame(frame).is_named) else {
            return facts.shown;
        };
        let mut callees = Vec::new();
        let mut stack = facts.shown;
        while let Some((caller, frame)) = shown.pop(stack).filter(|_| stack != runtime) {
            callees.push(frame);
            stack = caller;
        }
        callees.push(gc_frame);
        callees.into_iter().rev().fold(caller, |stack, frame| shown.push(stack, frame))
    }
}

/// The runtime's libraries have no symbols, so its events and its threads' names tell what it does.
fn sample_kind_of(facts: &Facts, thread: &Thread, is_collecting: bool) -> CodeKind {
    match facts.kind() {
        _ if is_collecting || is_on_gc_thread(facts, thread) => CodeKind::Gc,
        CodeKind::Native | CodeKind::Kernel if thread.compiles_in_background() => CodeKind::Jit,
        kind => kind,
    }
}

/// The GC's own threads never run managed code.
fn is_on_gc_thread(facts: &Facts, thread: &Thread) -> bool {
    facts.shown_managed.is_none()
        && (thread.runs_background_gcs || GC_THREADS.iter().any(|name| thread.name.starts_with(name)))
}

fn wait_kind_of(facts: &Facts, thread: &Thread, by_events: Option<WaitKind>) -> WaitKind {
    match (by_events, facts.wait_kind()) {
        _ if TRACING_THREADS.iter().any(|name| thread.name.starts_with(name)) => WaitKind::Idle,
        (Some(WaitKind::RunQueue), _) => WaitKind::RunQueue,
        (_, WaitKind::Idle) => WaitKind::Idle,
        _ if is_on_gc_thread(facts, thread) => WaitKind::Idle,
        _ if thread.name.starts_with(".NET ") && facts.shown_managed.is_none() => WaitKind::Idle,
        (by_events, by_stack) => by_events.unwrap_or(by_stack),
    }
}
