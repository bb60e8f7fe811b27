//! Names the stacks once all symbols are known, and keeps the totals that pass the filter.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashSet;

use super::Loader;
use crate::analysis::classify::FrameTable;
use crate::analysis::frame::{CodeKind, Frame, FrameId};
use crate::analysis::stack_facts::{self, Facts};
use crate::analysis::stack_table::{StackId, StackTable};
use crate::analysis::sums::Sums;
use crate::analysis::trace::{Allocated, Row, RowContext, Sample, SampleKind, Thread, Trace, Wait};
use crate::analysis::waiting::WaitKind;
use crate::nettrace::reader::Header;
use crate::nettrace::vocabulary::SAMPLING_RATE_KEY;

const DEFAULT_SAMPLE_PERIOD: u64 = 1_000_000;
const GC_THREADS: [&str; 2] = [".NET Server GC", ".NET BGC"];
/// The kernel cuts ".NET Tiered Compilation" short.
const JIT_THREAD: &str = ".NET Tiered";

struct RowMaker<'a> {
    facts: Vec<Facts>,
    threads: &'a [Thread],
    is_selected: &'a [bool],
}

impl RowMaker<'_> {
    /// `describe` gives a row's shown stack and its detail.
    fn rows<T: Copy + Eq + Hash, U>(
        &self,
        tally: Sums<T>,
        mut describe: impl FnMut(&Facts, &Thread, T) -> (StackId, U),
    ) -> Vec<Row<U>> {
        let selected = tally.into_rows().filter(|(key, _)| self.is_selected[key.thread as usize]);
        let rows = selected.map(|(key, total)| {
            let (facts, thread) = (&self.facts[key.stack.index()], &self.threads[key.thread as usize]);
            let (stack, detail) = describe(facts, thread, key.detail);
            let site = RowContext {
                process: thread.process as u32,
                thread: key.thread,
                stack,
                own: facts.own(),
                slice: key.slice,
            };
            Row { site, detail, total }
        });
        rows.collect()
    }

    /// Rows for events whose stacks end in the runtime's code for reporting them.
    fn managed_rows<T: Copy + Eq + Hash>(&self, tally: Sums<T>) -> Vec<Row<T>> {
        self.rows(tally, |facts, _, detail| (facts.shown_managed.unwrap_or(facts.shown), detail))
    }
}

impl Loader<'_> {
    pub(super) fn finish(mut self) -> Trace {
        let (filter, mut processes, threads) = (&self.options.filter, self.table.processes, self.table.threads);
        for process in &mut processes {
            process.is_selected = filter.admits_process(process);
        }
        let is_selected: Vec<_> = threads
            .iter()
            .map(|thread| processes[thread.process].is_selected && filter.admits_thread(thread))
            .collect();

        let mut frames = FrameTable::new(self.options.is_raw);
        let roles: Vec<_> = self.code.named_places().map(|place| frames.role(&place, &processes)).collect();
        let (facts, mut stacks) = stack_facts::derive(self.code.take_stacks(), &roles, &frames);
        let gc_frame =
            (!self.options.is_raw).then(|| frames.intern(Frame::label("[garbage collection]", CodeKind::Gc)));
        let maker = RowMaker { facts, threads: &threads, is_selected: &is_selected };

        let (sample_kind, samples) = if self.tallies.cpu_samples.is_empty() && !self.tallies.thread_samples.is_empty() {
            (SampleKind::ThreadTime, self.tallies.thread_samples)
        } else {
            (SampleKind::Cpu, self.tallies.cpu_samples)
        };
        let samples = maker.rows(samples, |facts, thread, is_collecting| {
            let kind = sample_kind_of(facts, thread, is_collecting);
            let stack = match gc_frame {
                Some(gc_frame) if kind == CodeKind::Gc => with_gc_frame(&mut stacks, &frames, facts, gc_frame),
                _ => facts.shown,
            };
            (stack, Sample { kind, is_cut: facts.is_cut, is_leaf_named: facts.is_named })
        });
        let waits = maker.rows(self.tallies.waits, |facts, thread, by_events| {
            (facts.shown, Wait { kind: wait_kind_of(facts, thread, by_events), is_on_pool: facts.is_on_pool })
        });

        let mut event_counts = BTreeMap::new();
        for ((thread, schema), count) in self.tallies.events {
            if let Some(event_type) = self.types[schema as usize].as_ref().filter(|_| is_selected[thread as usize]) {
                *event_counts.entry((event_type.provider().to_owned(), event_type.name.clone())).or_default() += count;
            }
        }

        let period = match sample_kind {
            SampleKind::Cpu => self.header.property(SAMPLING_RATE_KEY).and_then(|text| text.parse().ok()),
            SampleKind::ThreadTime => measured_period(&threads),
        };
        Trace {
            is_raw: self.options.is_raw,
            sample_kind,
            sample_period: period.filter(|&period| period > 0).unwrap_or(DEFAULT_SAMPLE_PERIOD),
            started: start_time(&self.header),
            length: self.last_time,
            sampled_since: self.sampled_since,
            window: self.window.start..self.window.end.min(self.last_time).max(self.window.start),
            slice_length: self.slice_length,
            samples,
            waits,
            allocations: from_one_sampler(maker.managed_rows(self.tallies.allocations)),
            exceptions: maker.managed_rows(self.tallies.exceptions),
            contentions: maker.managed_rows(self.tallies.contentions),
            processes,
            threads,
            frames: frames.frames,
            stacks,
            texts: self.texts.texts,
            event_counts,
            integrity: self.integrity,
        }
    }
}

/// The runtime's sampler claims a period of 1 ms, but sleeps for that long after each round.
fn measured_period(threads: &[Thread]) -> Option<u64> {
    let (first, last, count) = threads.iter().map(|thread| thread.sampled).max_by_key(|&(_, _, count)| count)?;
    last.checked_sub(first)?.checked_div(count.checked_sub(1)?)
}

/// The runtime's libraries have no symbols, so its events and its threads' names tell what it does.
fn sample_kind_of(facts: &Facts, thread: &Thread, is_collecting: bool) -> CodeKind {
    match facts.kind() {
        _ if is_collecting || is_gc_thread(thread) => CodeKind::Gc,
        CodeKind::Native | CodeKind::Kernel if thread.name.starts_with(JIT_THREAD) => CodeKind::Jit,
        kind => kind,
    }
}

fn is_gc_thread(thread: &Thread) -> bool {
    thread.runs_background_gcs || GC_THREADS.iter().any(|name| thread.name.starts_with(name))
}

fn wait_kind_of(facts: &Facts, thread: &Thread, by_events: Option<WaitKind>) -> WaitKind {
    match (by_events, facts.wait_kind()) {
        (Some(WaitKind::RunQueue), _) => WaitKind::RunQueue,
        (_, WaitKind::Idle) => WaitKind::Idle,
        _ if is_gc_thread(thread) => WaitKind::Idle,
        _ if thread.name.starts_with(".NET ") && facts.shown_managed.is_none() => WaitKind::Idle,
        (by_events, by_stack) => by_events.unwrap_or(by_stack),
    }
}

/// The stack with the collector in place of the runtime's last unnamed frames.
fn with_gc_frame(stacks: &mut StackTable<FrameId>, frames: &FrameTable, facts: &Facts, gc_frame: FrameId) -> StackId {
    let Some(runtime) = facts.shown_runtime else { return facts.shown };
    let Some((caller, _)) = stacks.pop(runtime).filter(|(_, frame)| !frames.frames[frame.0 as usize].is_named) else {
        return facts.shown;
    };
    let (mut callees, mut stack) = (Vec::new(), facts.shown);
    while let Some((caller, frame)) = stacks.pop(stack).filter(|_| stack != runtime) {
        callees.push(frame);
        stack = caller;
    }
    callees.push(gc_frame);
    callees.into_iter().rev().fold(caller, |stack, frame| stacks.push(stack, frame))
}

/// Both of a runtime's allocation samplers count every byte, so a process keeps only the better one.
fn from_one_sampler(mut rows: Vec<Row<Allocated>>) -> Vec<Row<Allocated>> {
    let with_random: FxHashSet<_> =
        rows.iter().filter(|row| row.detail.is_random).map(|row| row.site.process).collect();
    rows.retain(|row| row.detail.is_random || !with_random.contains(&row.site.process));
    rows
}

fn start_time(header: &Header) -> String {
    let [year, month, _weekday, day, hour, minute, second, millisecond] = header.start_utc;
    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{millisecond:03}Z")
}
