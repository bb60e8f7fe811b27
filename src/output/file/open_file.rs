//! Writes samples, waits and events to one file, each after the process, thread and stack that it refers to.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::in_file::InFile;
use super::trace_writer::TraceWriter;
use crate::model::Timestamp;
use crate::nettrace::writer::{DraftRow, Header, Row, SchemaId, StackId, ThreadIndex, put_varint};
use crate::process::{ProcessKey, ThreadKey};
use crate::stacks::{NodeId, OpenWait, Origin, ProcessFacts, StackTrie, WaitSpan};

/// TraceEvent reads no more.
const MAX_DEPTH: usize = 8190;

/// One file, and what it has been told so far.
pub struct OpenFile {
    pub trace: TraceWriter,
    /// The part of a wait before this belongs to an earlier file or row.
    pub waits_written_until: Timestamp,
    /// A process with no rows is never mentioned.
    processes: FxHashMap<ProcessKey, Box<InFile>>,
    /// These two hold until the next sequence point. `stack_ids` is by node.
    threads: FxHashMap<ThreadKey, ThreadIndex>,
    stack_ids: Vec<StackId>,
    /// Each frame's address in the file, once it has one.
    addresses: Vec<Option<u64>>,
    /// The trie that the nodes and frames are of.
    stacks_epoch: u64,
    /// The threads that the last draft used. The next would define them again, so they call for no sequence point.
    drafted_threads: usize,
}

impl OpenFile {
    pub fn new(header: &Header, start: Timestamp, earlier_files: u32) -> OpenFile {
        let mut trace = TraceWriter::new(header);
        // TraceEvent refuses a file with no rows, so this one is written even if it is zero.
        trace.write_count("files.earlier", earlier_files.into());
        OpenFile {
            trace,
            waits_written_until: start,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            stack_ids: Vec::new(),
            addresses: Vec::new(),
            stacks_epoch: 0,
            drafted_threads: 0,
        }
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.trace.encoder.total_bytes()
    }

    #[inline]
    pub fn write_sample(&mut self, origin: Origin<'_>, stack: NodeId, period_ms: u64, stacks: &StackTrie) {
        let row = self.row(self.trace.own.cpu, origin, stack, stacks);
        self.trace.write_numbers(row, &[period_ms]);
    }

    pub fn write_wait(&mut self, origin: Origin<'_>, stack: NodeId, span: WaitSpan, stacks: &StackTrie) {
        let row = self.row(self.trace.own.cswitch, origin, stack, stacks);
        self.trace.write_numbers(row, &self.wait_values(span));
    }

    /// The rows that the open waits would have if they ended now. Only what those refer to is written.
    pub fn draft_waits(&mut self, open: &[OpenWait], stacks: &StackTrie) -> Vec<DraftRow> {
        // Each may need a thread for the rows about its process too.
        self.drafted_threads = 2 * open.len();
        self.start_tables_again_if_due(stacks);
        let mut rows = Vec::with_capacity(open.len());
        for wait in open {
            let mut payload = Vec::new();
            for value in self.wait_values(WaitSpan { since: wait.since, runnable_ns: 0, weight: 1 }) {
                put_varint(&mut payload, value);
            }
            let row = self.row_in_same_tables(self.trace.own.cswitch, wait.origin(), wait.stack.leaf, stacks);
            rows.push(DraftRow { row, payload });
        }
        rows
    }

    fn wait_values(&self, span: WaitSpan) -> [u64; 3] {
        let length = self.trace.now.since(span.since.max(self.waits_written_until)).as_nanos() as u64;
        let weight = u64::from(span.weight);
        [length * weight, span.runnable_ns.min(length) * weight, weight]
    }

    /// The head of a row at the current time. All that it refers to is in the file when this returns.
    #[inline]
    pub fn row(&mut self, schema: SchemaId, origin: Origin<'_>, stack: NodeId, stacks: &StackTrie) -> Row {
        self.start_tables_again_if_due(stacks);
        self.row_in_same_tables(schema, origin, stack, stacks)
    }

    #[inline]
    fn row_in_same_tables(&mut self, schema: SchemaId, origin: Origin<'_>, stack: NodeId, stacks: &StackTrie) -> Row {
        let thread = match self.threads.get(&origin.thread.key) {
            Some(&thread) => thread,
            None => self.define_thread(origin),
        };
        let stack = match self.stack_ids.get(stack.index()) {
            Some(&id) if id != StackId::default() => id,
            _ if stack == NodeId::EMPTY => StackId::default(),
            _ => self.define_stack(origin.process, stack, stacks),
        };
        Row { schema, time: self.trace.now, thread, cpu: origin.cpu, stack }
    }

    /// Keeps our tables and the readers' bounded.
    #[inline]
    fn start_tables_again_if_due(&mut self, stacks: &StackTrie) {
        if stacks.epoch() != self.stacks_epoch || self.trace.encoder.wants_sequence_point(self.drafted_threads) {
            self.start_tables_again(stacks);
        }
    }

    #[cold]
    fn start_tables_again(&mut self, stacks: &StackTrie) {
        // A file that has had no stack yet has nothing to forget.
        if self.stacks_epoch != 0 {
            self.trace.encoder.sequence_point();
        }
        self.threads.clear();
        self.stack_ids.clear();
        if stacks.epoch() != self.stacks_epoch {
            self.stacks_epoch = stacks.epoch();
            self.addresses.clear();
        }
    }

    #[cold]
    fn define_thread(&mut self, origin: Origin<'_>) -> ThreadIndex {
        let process = announced(&mut self.processes, origin.process, &mut self.trace);
        let thread = process.define_thread(origin.thread, &mut self.trace);
        self.threads.insert(origin.thread.key, thread);
        thread
    }

    #[cold]
    fn define_stack(&mut self, process: &Arc<ProcessFacts>, stack: NodeId, stacks: &StackTrie) -> StackId {
        let process = announced(&mut self.processes, process, &mut self.trace);
        // Placing a frame writes rows, which must not come in the middle of the stack's definition.
        let mut leaf_first = Vec::with_capacity(usize::from(stacks.node(stack).depth).min(MAX_DEPTH));
        for frame in stacks.frames_of(stack).take(MAX_DEPTH) {
            let address = slot(&mut self.addresses, frame.index());
            leaf_first.push(*address.get_or_insert_with(|| process.place(stacks.frame(frame), &mut self.trace)));
        }
        let id = self.trace.encoder.define_stack(leaf_first.into_iter());
        *slot(&mut self.stack_ids, stack.index()) = id;
        id
    }

    /// Tells the file of a change, if it knows the process at all.
    pub fn update_process(&mut self, facts: &Arc<ProcessFacts>) {
        if let Some(process) = self.processes.get_mut(&facts.key) {
            process.update(facts, &mut self.trace);
        }
    }

    pub fn write_exit(&mut self, key: ProcessKey) {
        if let Some(process) = self.processes.get_mut(&key) {
            process.write_exit(&mut self.trace);
        }
    }

    pub fn write_settled_names(&mut self, key: ProcessKey) {
        if let Some(process) = self.processes.get_mut(&key) {
            process.write_late_names(false, &mut self.trace);
        }
    }

    pub fn forget_process(&mut self, key: ProcessKey) {
        if let Some(mut process) = self.processes.remove(&key) {
            process.write_late_names(true, &mut self.trace);
        }
    }

    /// For the end of the file, when no name can be waited for any longer.
    pub fn write_all_late_names(&mut self) {
        for process in self.processes.values_mut() {
            process.write_late_names(true, &mut self.trace);
        }
    }
}

fn announced<'a>(
    processes: &'a mut FxHashMap<ProcessKey, Box<InFile>>,
    facts: &Arc<ProcessFacts>,
    trace: &mut TraceWriter,
) -> &'a mut InFile {
    processes.entry(facts.key).or_insert_with(|| Box::new(InFile::announce(facts, trace)))
}

fn slot<T: Default>(values: &mut Vec<T>, index: usize) -> &mut T {
    if values.len() <= index {
        values.resize_with(index + 1, T::default);
    }
    &mut values[index]
}
