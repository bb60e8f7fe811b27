//! Sums the rows of each interval by process and stack, and sends them to servers.

mod delivery;
mod identity;
mod interval;
mod options;
mod otlp;
mod pending;
mod pyroscope;

use std::mem;
use std::time::Duration;

use rustc_hash::FxHashSet;

pub use self::delivery::Delivery;
use self::interval::{Interval, Measure};
pub use self::options::{Label, PushOptions, Server, parse_headers};
use self::pending::{LateNames, PendingSums};
use super::Output;
use crate::dotnet::CLR_PROVIDER;
use crate::dotnet::clr_events::{Allocation, ClrEvent};
use crate::model::{EventSchema, Timestamp};
use crate::process::ProcessKey;
use crate::stacks::{OpenWait, OutputRow, RowKind, RowSink, StackTrie};
use crate::sys::clock;

/// An interval ends early when its distinct stacks have this many frames, which bounds its memory.
const MAX_FRAMES: usize = 1 << 20;

/// The output of `--push`.
pub struct PushOutput {
    delivery: Delivery,
    push_interval: Duration,
    sample_period: Duration,
    /// When the open interval began. Waits are counted up to here.
    start: Timestamp,
    /// When it ends. `None` before sampling has begun, and after it has stopped.
    end: Option<Timestamp>,
    stopped: Option<Timestamp>,
    pending: PendingSums,
    interval: Interval,
    /// Their allocation ticks would count the same bytes again.
    with_allocation_sampler: FxHashSet<ProcessKey>,
}

impl PushOutput {
    pub fn new(delivery: Delivery, start: Timestamp, sample_period: Duration) -> PushOutput {
        PushOutput {
            push_interval: delivery.interval(),
            delivery,
            sample_period,
            start,
            end: None,
            stopped: None,
            pending: PendingSums::default(),
            interval: Interval::new(clock::wall_time(start), sample_period),
            with_allocation_sampler: FxHashSet::default(),
        }
    }

    /// The part of a wait that lies in the open interval.
    fn waited(&self, since: Timestamp, until: Timestamp) -> u64 {
        until.0.saturating_sub(since.max(self.start).0)
    }

    fn add_open_waits(&mut self, now: Timestamp, open: &[OpenWait], stacks: &StackTrie) {
        for wait in open {
            let nanoseconds = self.waited(wait.since, now);
            self.pending.add(&wait.process, Measure::WaitingNanoseconds, wait.stack.leaf, nanoseconds, stacks);
        }
    }

    fn allocated_bytes(&mut self, process: ProcessKey, schema: &EventSchema, payload: &[u8]) -> Option<u64> {
        if !Allocation::EVENT_IDS.contains(&schema.id) || schema.provider != CLR_PROVIDER {
            return None;
        }
        let ClrEvent::Allocation(allocation) = ClrEvent::parse(schema.id, payload, size_of::<usize>())? else {
            return None;
        };
        if allocation.is_random {
            self.with_allocation_sampler.insert(process);
        } else if self.with_allocation_sampler.contains(&process) {
            return None;
        }
        Some(allocation.bytes)
    }

    fn send(&mut self, now: Timestamp, stacks: &StackTrie, late_names: LateNames) {
        self.pending.move_into(&mut self.interval, stacks, late_names);
        let next = Interval::new(clock::wall_time(now), self.sample_period);
        let mut interval = mem::replace(&mut self.interval, next);
        interval.duration = Duration::from_nanos(now.0.saturating_sub(self.start.0));
        self.start = now;
        self.delivery.send(&interval);
    }
}

impl RowSink for PushOutput {
    fn write(&mut self, row: &OutputRow<'_>, stacks: &StackTrie) {
        match row.kind {
            RowKind::Sample { origin, stack } => {
                let nanoseconds = self.sample_period.as_nanos() as u64;
                self.pending.add(origin.process, Measure::CpuNanoseconds, stack.leaf, nanoseconds, stacks);
            }
            RowKind::Wait { origin, stack, span } => {
                let nanoseconds = self.waited(span.since, row.time).saturating_mul(span.weight.into());
                self.pending.add(origin.process, Measure::WaitingNanoseconds, stack.leaf, nanoseconds, stacks);
            }
            RowKind::Event { origin, stack, schema, payload, .. } => {
                if let Some(bytes) = self.allocated_bytes(origin.process.key, schema, payload) {
                    self.pending.add(origin.process, Measure::AllocatedBytes, stack, bytes, stacks);
                }
            }
            RowKind::ProcessChanged(process) => self.pending.update_process(process),
            RowKind::ProcessForgotten(process) => {
                self.with_allocation_sampler.remove(&process);
            }
            RowKind::SamplingBegan => self.end = Some(row.time + self.push_interval),
            _ => {}
        }
    }

    fn retire_stacks(&mut self, stacks: &StackTrie) {
        self.pending.move_into(&mut self.interval, stacks, LateNames::GiveUp);
    }
}

impl Output for PushOutput {
    fn is_due(&self, now: Timestamp) -> bool {
        self.end.is_some_and(|end| now >= end || self.pending.frames() + self.interval.frames() >= MAX_FRAMES)
    }

    fn flush(&mut self, now: Timestamp, open: &[OpenWait], stacks: &StackTrie) {
        self.add_open_waits(now, open, stacks);
        self.send(now, stacks, LateNames::WaitOnce);
        self.end = Some(now + self.push_interval);
    }

    fn stop(&mut self, end: Timestamp, open: &[OpenWait], stacks: &StackTrie) {
        self.add_open_waits(end, open, stacks);
        self.end = None;
        self.stopped = Some(end);
    }

    fn finish(&mut self, stacks: &StackTrie) {
        self.send(self.stopped.unwrap_or(self.start), stacks, LateNames::GiveUp);
    }
}
