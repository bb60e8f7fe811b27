//! Turns one thread's samples, waits and events into rows.

use crate::model::{Loss, Registers, StackEnd, Tid, Timestamp};
use crate::nettrace::writer::{DraftRow, ThreadIndex, put_varint};
use crate::output::file::trace_writer::{PerEpoch, TraceWriter, Value};
use crate::pipeline::totals::RecordingTotals;
use crate::process::MappingKind;
use crate::record::{Event, RawStack, Sample, SampleCause, UserStack, Wait};
use crate::resolve::code_cache::CodeCache;
use crate::resolve::naming::Namer;
use crate::resolve::process::Process;
use crate::resolve::stepping::Stepper;
use crate::stacks::trie::NodeId;
use crate::unwind::rules::Position;
use crate::unwind::{Mirror, Site, StackBytes, StackCopy, Walk};

/// A wait that has begun. It may outlast the trace's tables, so its frames are kept, root first.
struct OpenWait {
    since: Timestamp,
    /// The part before this is in an earlier file.
    unwritten_since: Timestamp,
    cpu: u32,
    sites: Vec<Site>,
    end: StackEnd,
    leaf: PerEpoch<NodeId>,
}

#[derive(Default)]
pub struct Thread {
    pub name: String,
    /// We know that it began, and not that it ended.
    pub is_alive: bool,
    row: PerEpoch<ThreadIndex>,
    pub mirror: Mirror,
    pub last_seen: Timestamp,
    walk: Walk,
    /// The node of each frame of `walk`, and the epoch and generation that they hold for.
    nodes: Vec<NodeId>,
    nodes_of: (u32, u32),
    open_wait: Option<OpenWait>,
    last_ended_wait: Timestamp,
}

impl Thread {
    pub fn named(name: String) -> Thread {
        Thread { name, is_alive: true, ..Thread::default() }
    }

    pub fn rename(&mut self, name: String) {
        (self.name, self.row, self.is_alive) = (name, PerEpoch::default(), true);
    }

    pub fn exit(&mut self, time: Timestamp) {
        (self.is_alive, self.last_seen, self.open_wait) = (false, time, None);
    }

    /// Frees the memory of a thread that has gone quiet.
    pub fn forget_stack(&mut self) {
        (self.mirror, self.walk, self.nodes) = Default::default();
    }

    pub fn is_waiting(&self) -> bool {
        self.open_wait.is_some()
    }
}

#[derive(Clone, Copy)]
struct Stack {
    leaf: NodeId,
    end: StackEnd,
}

struct WaitSoFar {
    /// The nanoseconds that the file does not have yet.
    length: u64,
    cpu: u32,
    stack: Stack,
}

/// The row must wait: its stack runs through JIT code whose name is still on its way.
pub struct Pending;

pub struct RowWriter<'a> {
    pub tid: Tid,
    pub cpu: u32,
    pub thread: &'a mut Thread,
    pub process: &'a mut Process,
    pub library: &'a mut CodeCache,
    pub trace: &'a mut TraceWriter,
    pub tally: &'a mut RecordingTotals,
    pub may_wait: bool,
}

impl RowWriter<'_> {
    /// `period_ms` is what a CPU sample weighs.
    pub fn sample(&mut self, sample: &Sample, period_ms: u64) -> Result<(), Pending> {
        match sample.cause {
            SampleCause::OnCpu => {
                let stack = self.stack(&sample.stack, Position::Interrupted, None)?;
                let (row, leaf) = (self.row(), self.trace.stacks.node(stack.leaf));
                self.trace.write_with_stack(
                    self.trace.own.cpu,
                    row,
                    self.cpu,
                    Some(stack.leaf),
                    &[Value::Number(period_ms)],
                );
                self.tally.counts.samples += 1;
                self.tally.counts.add_stack(&leaf, stack.end);
                self.process.busy.add_sample(leaf.own_method);
                self.thread.open_wait = None;
            }
            // The thread woke while its stack was being read.
            SampleCause::Waiting { since } if since <= self.thread.last_ended_wait => return Ok(()),
            SampleCause::Waiting { since } => self.thread.open_wait = Some(self.open_wait(&sample.stack, since)?),
        }
        if !matches!(sample.stack.user, UserStack::Copied { .. }) {
            self.thread.mirror.settle();
        }
        Ok(())
    }

    pub fn end_wait(&mut self, wait: &Wait) -> Result<(), Pending> {
        if self.thread.open_wait.as_ref().is_none_or(|open| open.since != wait.since) {
            let mut open = self.open_wait(&wait.stack, wait.since)?;
            if open.sites.is_empty() {
                (open.end, open.leaf) = (StackEnd::BytesRanOut, PerEpoch::default());
            }
            self.thread.open_wait = Some(open);
        }
        self.write_wait_so_far(wait.runnable_ns, wait.weight.into());
        (self.thread.open_wait, self.thread.last_ended_wait) = (None, wait.since);
        Ok(())
    }

    /// Writes the part of the thread's wait that the file does not have yet.
    pub fn write_wait_so_far(&mut self, runnable_ns: u64, weight: u64) {
        let Some(WaitSoFar { length, cpu, stack }) = self.wait_so_far() else { return };
        self.thread.open_wait.iter_mut().for_each(|open| open.unwritten_since = self.trace.now);
        let values = [length * weight, runnable_ns.min(length) * weight, weight].map(Value::Number);
        let row = self.row();
        self.trace.write_with_stack(self.trace.own.cswitch, row, cpu, Some(stack.leaf), &values);
        self.tally.counts.waits += 1;
        self.tally.counts.add_stack(&self.trace.stacks.node(stack.leaf), stack.end);
    }

    /// The stack and the row of a wait that is going on. The wait stays unwritten.
    pub fn draft_wait(&mut self) -> Option<(NodeId, DraftRow)> {
        let WaitSoFar { length, cpu, stack } = self.wait_so_far()?;
        let (row, mut payload) = (self.row(), Vec::new());
        [length, 0, 1].into_iter().for_each(|value| put_varint(&mut payload, value));
        let row = self.trace.row(self.trace.own.cswitch, row, cpu, Some(stack.leaf));
        Some((stack.leaf, DraftRow { row, payload }))
    }

    fn wait_so_far(&mut self) -> Option<WaitSoFar> {
        let mut open = self.thread.open_wait.take()?;
        let length = self.trace.now.since(open.unwritten_since.max(self.trace.start)).as_nanos() as u64;
        let leaf = open.leaf.get_or(self.trace.epoch, || {
            let root = self.root(open.end);
            self.push_all(root, open.sites.iter().copied())
        });
        let so_far = WaitSoFar { length, cpu: open.cpu, stack: Stack { leaf, end: open.end } };
        self.thread.open_wait = Some(open);
        Some(so_far)
    }

    pub fn event(&mut self, event: &Event) -> Result<(), Pending> {
        let has_stack = !event.stack.kernel.is_empty() || !matches!(event.stack.user, UserStack::None);
        let stack = has_stack.then(|| self.stack(&event.stack, Position::AfterCall, None)).transpose()?;
        let row = self.row();
        if self.trace.write_event(event, row, self.cpu, stack.map(|stack| stack.leaf)) {
            self.tally.counts.events += 1;
        } else {
            self.tally.lose(Loss::Malformed, 1);
        }
        Ok(())
    }

    fn open_wait(&mut self, raw: &RawStack, since: Timestamp) -> Result<OpenWait, Pending> {
        let mut sites = Vec::new();
        let stack = self.stack(raw, Position::AfterCall, Some(&mut sites))?;
        let mut leaf = PerEpoch::default();
        leaf.get_or(self.trace.epoch, || stack.leaf);
        Ok(OpenWait { since, unwritten_since: since, cpu: self.cpu, sites, end: stack.end, leaf })
    }

    #[inline]
    fn row(&mut self) -> ThreadIndex {
        let Thread { row, name, .. } = &mut *self.thread;
        row.get_or(self.trace.epoch, || self.process.define_thread(self.tid, name, self.trace))
    }

    /// `leaf` says what the first address of a ready-made chain is. A wait asks for its `sites`.
    fn stack(&mut self, raw: &RawStack, leaf: Position, mut sites: Option<&mut Vec<Site>>) -> Result<Stack, Pending> {
        let user = match &raw.user {
            UserStack::None => Stack { leaf: self.root(StackEnd::Root), end: StackEnd::Root },
            UserStack::Walked { addresses, is_cut } => {
                let chain = chain(self.plausible_part(addresses)?, leaf);
                let end = match addresses.len() {
                    _ if !is_cut => StackEnd::Root,
                    1 => StackEnd::BytesRanOut,
                    _ => StackEnd::DepthLimit,
                };
                sites.iter_mut().for_each(|sites| sites.extend(chain.clone()));
                let root = self.root(end);
                Stack { leaf: self.push_all(root, chain), end }
            }
            UserStack::Copied { registers, bytes } => {
                self.thread.mirror.doubt();
                self.unwind(**registers, &StackCopy { start: registers.sp(), bytes })?
            }
            UserStack::Mirrored(registers) => {
                let mirror = std::mem::take(&mut self.thread.mirror);
                let stack = self.unwind(*registers, &mirror);
                self.thread.mirror = mirror;
                stack?
            }
        };
        let mut kernel = raw.kernel.as_slice();
        if let Some(sites) = sites {
            if matches!(raw.user, UserStack::Copied { .. } | UserStack::Mirrored(_)) {
                sites.extend(self.thread.walk.frames().iter().map(|frame| frame.site));
            }
            kernel = self.without_own_hook(kernel);
            sites.extend(chain(kernel, leaf));
        }
        Ok(Stack { leaf: self.push_all(user.leaf, chain(kernel, leaf)), end: user.end })
    }

    fn unwind(&mut self, registers: Registers, bytes: &impl StackBytes) -> Result<Stack, Pending> {
        let current = (self.trace.epoch, self.process.sites.generation());
        if std::mem::replace(&mut self.thread.nodes_of, current) != current {
            self.thread.walk.forget();
        }
        let (now, may_wait) = (self.trace.now, self.may_wait);
        let mut stepper = Stepper { process: self.process, library: self.library, now, may_wait };
        let outcome = self.thread.walk.run(registers, bytes, &mut stepper).ok_or(Pending)?;
        self.thread.nodes.truncate(outcome.reused);
        let mut leaf = self.thread.nodes.last().copied().unwrap_or_else(|| self.root(outcome.end));
        let mut namer = Namer { process: self.process, library: self.library, trace: self.trace };
        for frame in &self.thread.walk.frames()[outcome.reused..] {
            let label = namer.label(frame.site);
            leaf = namer.trace.stacks.push(leaf, label);
            self.thread.nodes.push(leaf);
        }
        Ok(Stack { leaf, end: outcome.end })
    }

    /// A chain of frame pointers runs on past the thread's root, into whatever the register held there.
    fn plausible_part<'a>(&self, addresses: &'a [u64]) -> Result<&'a [u64], Pending> {
        let process = &*self.process;
        for (index, &address) in addresses.iter().enumerate() {
            let site = Site { address, position: Position::AfterCall };
            if process.sites.get(site).is_some_and(|known| known.label.is_some()) {
                continue;
            }
            let Some(mapping) = process.code.mapping(site.instruction()) else { return Ok(&addresses[..index.max(1)]) };
            let is_unknown =
                mapping.kind == MappingKind::Generated && process.code.method(site.instruction()).is_none();
            if is_unknown && self.may_wait && process.expects_names() {
                return Err(Pending);
            }
        }
        Ok(addresses)
    }

    /// The stack of a wait is taken in our own program, whose frames say nothing of the thread.
    fn without_own_hook<'a>(&self, kernel: &'a [u64]) -> &'a [u64] {
        let is_hook = |&address: &u64| {
            let symbol = self.library.kernel.as_ref().and_then(|symbols| symbols.lookup(address));
            symbol.is_some_and(|symbol| symbol.name.contains("bpf_") || symbol.name.starts_with("__traceiter_"))
        };
        let scheduler = kernel.iter().take(6).rposition(is_hook).map_or(0, |last| last + 1);
        &kernel[scheduler..]
    }

    /// The empty stack, or the marker of a cut one.
    fn root(&mut self, end: StackEnd) -> NodeId {
        let empty = self.process.file.empty_stack.get_or(self.trace.epoch, || self.trace.stacks.new_root());
        let Some(text) = end.marker() else { return empty };
        let label = Namer { process: self.process, library: self.library, trace: self.trace }.marker(text);
        self.trace.stacks.push(empty, label)
    }

    fn push_all(&mut self, root: NodeId, sites: impl Iterator<Item = Site>) -> NodeId {
        let mut namer = Namer { process: self.process, library: self.library, trace: self.trace };
        sites.fold(root, |caller, site| {
            let label = namer.label(site);
            namer.trace.stacks.push(caller, label)
        })
    }
}

/// The sites of a leaf-first chain, root first.
fn chain(addresses: &[u64], leaf: Position) -> impl Iterator<Item = Site> + Clone {
    let site = move |(index, &address): (usize, &u64)| Site {
        address,
        position: if index == 0 { leaf } else { Position::AfterCall },
    };
    addresses.iter().enumerate().rev().map(site)
}
