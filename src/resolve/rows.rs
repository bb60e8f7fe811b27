//! Turns one thread's samples, waits and events into rows.

use super::code_cache::CodeCache;
use super::naming::Namer;
use super::process::Process;
use super::stepping::Stepper;
use super::thread::{BegunWait, Thread};
use crate::model::{Registers, StackEnd, Tid, Timestamp};
use crate::process::MappingKind;
use crate::record::{Event, EventParts, RawStack, Sample, SampleCause, UserStack, Wait};
use crate::stacks::{NodeId, Origin, OutputRow, RowKind, RowSink, Stack, StackTrie, WaitSpan};
use crate::unwind::rules::Position;
use crate::unwind::{Site, StackBytes, StackCopy};

/// The row must wait: its stack runs through JIT code whose name is still on its way.
pub struct Pending;

/// Makes the row of one record.
pub struct RowMaker<'a> {
    pub now: Timestamp,
    pub tid: Tid,
    pub cpu: u32,
    pub thread: &'a mut Thread,
    pub process: &'a mut Process,
    pub cache: &'a mut CodeCache,
    pub stacks: &'a mut StackTrie,
    pub may_wait: bool,
}

impl RowMaker<'_> {
    pub fn sample(&mut self, sample: &Sample, sink: &mut impl RowSink) -> Result<(), Pending> {
        match sample.cause {
            SampleCause::OnCpu => {
                let stack = self.stack(&sample.stack.user, &sample.stack.kernel, Position::Interrupted)?;
                self.process.busy.add_sample(self.stacks.node(stack.leaf).tag);
                self.thread.wait = None;
                let origin =
                    Origin { process: self.process.facts(), thread: self.thread.facts(self.tid), cpu: self.cpu };
                sink.write(&OutputRow { time: self.now, kind: RowKind::Sample { origin, stack } }, self.stacks);
            }
            // The thread woke while its stack was being read.
            SampleCause::Waiting { since } if since <= self.thread.last_ended_wait => return Ok(()),
            SampleCause::Waiting { since } => self.thread.wait = Some(self.begin_wait(&sample.stack, since)?),
            SampleCause::FatalSignal(cause) => {
                let stack = self.stack(&sample.stack.user, &[], Position::Interrupted)?;
                let Event { schema, payload, activity, .. } = &Event::fatal_signal(cause);
                self.write_event(EventParts { schema, payload, activity, stack: &[] }, stack.leaf, sink);
            }
        }
        if !matches!(sample.stack.user, UserStack::Copied { .. }) {
            self.thread.mirror.settle();
        }
        Ok(())
    }

    pub fn end_wait(&mut self, wait: &Wait, sink: &mut impl RowSink) -> Result<(), Pending> {
        let BegunWait { since, cpu, mut stack } = match self.thread.wait {
            Some(begun) if begun.since == wait.since => begun,
            _ => self.begin_wait(&wait.stack, wait.since)?,
        };
        if stack.leaf == NodeId::EMPTY {
            stack = Stack { leaf: self.namer().root(StackEnd::BytesRanOut), end: StackEnd::BytesRanOut };
        }
        self.thread.wait = None;
        self.thread.last_ended_wait = since;
        let origin = Origin { process: self.process.facts(), thread: self.thread.facts(self.tid), cpu };
        let span = WaitSpan { since, runnable_ns: wait.runnable_ns, weight: wait.weight };
        sink.write(&OutputRow { time: self.now, kind: RowKind::Wait { origin, stack, span } }, self.stacks);
        Ok(())
    }

    pub fn event(&mut self, event: &Event, sink: &mut impl RowSink) -> Result<(), Pending> {
        let Event { schema, payload, activity, stack } = event;
        let stack = self.stack(&stack.user, &stack.kernel, Position::AfterCall)?.leaf;
        self.write_event(EventParts { schema, payload, activity, stack: &[] }, stack, sink);
        Ok(())
    }

    pub fn packed_event(&mut self, event: EventParts<'_>, sink: &mut impl RowSink) -> Result<(), Pending> {
        let stack = match event.stack {
            [] => NodeId::EMPTY,
            addresses => self.walked_stack(addresses, event.is_stack_cut(), Position::AfterCall)?.leaf,
        };
        self.write_event(event, stack, sink);
        Ok(())
    }

    fn write_event(&mut self, event: EventParts<'_>, stack: NodeId, sink: &mut impl RowSink) {
        let EventParts { schema, payload, activity, .. } = event;
        let origin = Origin { process: self.process.facts(), thread: self.thread.facts(self.tid), cpu: self.cpu };
        let kind = RowKind::Event { origin, stack, schema, payload, activity };
        sink.write(&OutputRow { time: self.now, kind }, self.stacks);
    }

    fn begin_wait(&mut self, raw: &RawStack, since: Timestamp) -> Result<BegunWait, Pending> {
        let kernel = self.cache.kernel.without_own_hook(&raw.kernel);
        Ok(BegunWait { since, cpu: self.cpu, stack: self.stack(&raw.user, kernel, Position::AfterCall)? })
    }

    /// `leaf` says what the first address of a ready-made chain is.
    fn stack(&mut self, user: &UserStack, kernel: &[u64], leaf: Position) -> Result<Stack, Pending> {
        let user = match user {
            UserStack::None => Stack { leaf: NodeId::EMPTY, end: StackEnd::Root },
            UserStack::Walked { addresses, is_cut } => self.walked_stack(addresses, *is_cut, leaf)?,
            UserStack::Copied { registers, bytes } => {
                self.thread.mirror.doubt();
                self.unwind(**registers, &StackCopy { start: registers.sp(), bytes }, kernel)?
            }
            UserStack::Mirrored(registers) => {
                let mirror = std::mem::take(&mut self.thread.mirror);
                let stack = self.unwind(*registers, &mirror, kernel);
                self.thread.mirror = mirror;
                stack?
            }
        };
        Ok(Stack { leaf: self.push_chain(user.leaf, kernel, leaf), end: user.end })
    }

    fn walked_stack(&mut self, addresses: &[u64], is_cut: bool, leaf: Position) -> Result<Stack, Pending> {
        let end = match addresses.len() {
            _ if !is_cut => StackEnd::Root,
            1 => StackEnd::BytesRanOut,
            _ => StackEnd::DepthLimit,
        };
        match self.process.sites.chain(addresses) {
            Some((position, stack)) if position == leaf && stack.end == end => Ok(stack),
            _ => self.name_chain(addresses, leaf, end),
        }
    }

    fn unwind(&mut self, registers: Registers, bytes: &impl StackBytes, kernel: &[u64]) -> Result<Stack, Pending> {
        if self.cache.kernel.is_switching_registers(kernel, bytes, registers.sp()) {
            // The mirror moves on without a walk, so the next walk can reuse nothing.
            self.thread.walk.forget();
            return Ok(Stack { leaf: self.namer().root(StackEnd::SignalSwitch), end: StackEnd::SignalSwitch });
        }
        let RowMaker { now, may_wait, .. } = *self;
        let Thread { walk, nodes, nodes_generation, .. } = self.thread;
        if *nodes_generation != self.process.sites.generation() {
            *nodes_generation = self.process.sites.generation();
            walk.forget();
        }
        let mut stepper = Stepper { process: self.process, cache: self.cache, now, may_wait };
        let outcome = walk.run(registers, bytes, &mut stepper).ok_or(Pending)?;
        let mut namer = Namer { process: self.process, cache: self.cache, stacks: self.stacks, now };
        nodes.truncate(outcome.reused);
        let mut leaf = nodes.last().copied().unwrap_or_else(|| namer.root(outcome.end));
        for frame in &walk.frames()[outcome.reused..] {
            leaf = namer.push(leaf, frame.site);
            nodes.push(leaf);
        }
        Ok(Stack { leaf, end: outcome.end })
    }

    fn name_chain(&mut self, addresses: &[u64], leaf: Position, end: StackEnd) -> Result<Stack, Pending> {
        let plausible = self.plausible_part(addresses, leaf)?;
        let root = self.namer().root(end);
        let stack = Stack { leaf: self.push_chain(root, plausible, leaf), end };
        if (0..addresses.len()).all(|index| self.has_frame(site_in_chain(addresses, index, leaf))) {
            self.process.sites.remember_chain(addresses, leaf, stack);
        }
        Ok(stack)
    }

    fn has_frame(&self, site: Site) -> bool {
        self.process.sites.get(site).is_some_and(|known| known.frame.is_some())
    }

    /// A chain of frame pointers runs on past the thread's root, into whatever the register held there.
    fn plausible_part<'a>(&mut self, addresses: &'a [u64], leaf: Position) -> Result<&'a [u64], Pending> {
        for index in 0..addresses.len() {
            let site = site_in_chain(addresses, index, leaf);
            if self.has_frame(site) {
                continue;
            }
            let Some(mapping) = self.process.code.mapping(site.instruction()) else {
                return Ok(&addresses[..index.max(1)]);
            };
            if mapping.kind == MappingKind::Generated
                && self.may_wait
                && self.process.is_pending(site.instruction(), self.now)
            {
                return Err(Pending);
            }
        }
        Ok(addresses)
    }

    /// Adds a leaf-first chain to the stack of its caller.
    fn push_chain(&mut self, mut stack: NodeId, addresses: &[u64], leaf: Position) -> NodeId {
        let mut namer = self.namer();
        for index in (0..addresses.len()).rev() {
            stack = namer.push(stack, site_in_chain(addresses, index, leaf));
        }
        stack
    }

    #[inline]
    fn namer(&mut self) -> Namer<'_> {
        Namer { process: self.process, cache: self.cache, stacks: self.stacks, now: self.now }
    }
}

#[inline]
fn site_in_chain(addresses: &[u64], index: usize, leaf: Position) -> Site {
    Site { address: addresses[index], position: if index == 0 { leaf } else { Position::AfterCall } }
}
