//! Counts what was recorded, cut and lost.

use std::collections::BTreeMap;

use crate::model::{EventSchema, Loss, StackEnd};
use crate::stacks::{RowKind, Stack, StackTrie};

/// Totals over the rows so far.
#[derive(Debug, Default, Clone)]
pub struct Counts {
    pub samples: u64,
    pub waits: u64,
    pub events: u64,
    /// Rows that came after later ones had been written, and were given those rows' time.
    pub late: u64,
    pub frames: u64,
    pub unnamed_frames: u64,
    /// In the order of `StackEnd::ALL`.
    pub ends: [u64; StackEnd::ALL.len()],
    pub lost: BTreeMap<Loss, u64>,
}

/// The rows of a recording, up to some point.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct RowCounts {
    pub samples: u64,
    pub waits: u64,
    pub events: u64,
}

impl Counts {
    /// Returns whether the row is a sample, a wait or a target's event.
    #[inline]
    pub fn add(&mut self, row: &RowKind<'_>, stacks: &StackTrie) -> bool {
        match *row {
            RowKind::Sample { stack, .. } => {
                self.samples += 1;
                self.add_stack(stack, stacks);
            }
            RowKind::Wait { stack, .. } => self.add_wait(stack, stacks),
            RowKind::Event { schema, .. } if !is_own_event(schema) => self.events += 1,
            RowKind::Lost(loss, count) => {
                self.lose(loss, count);
                return false;
            }
            _ => return false,
        }
        true
    }

    pub fn add_wait(&mut self, stack: Stack, stacks: &StackTrie) {
        self.waits += 1;
        self.add_stack(stack, stacks);
    }

    pub fn lose(&mut self, loss: Loss, count: u64) {
        *self.lost.entry(loss).or_default() += count;
    }

    /// Counts as lost the rows that did not reach the disk.
    pub fn keep_only(&mut self, written: RowCounts) {
        let all = self.rows();
        self.lose(Loss::SamplesUnwritten, all.samples.saturating_sub(written.samples));
        self.lose(Loss::WaitsUnwritten, all.waits.saturating_sub(written.waits));
        self.lose(Loss::EventsUnwritten, all.events.saturating_sub(written.events));
        self.samples = written.samples;
        self.waits = written.waits;
        self.events = written.events;
    }

    pub fn rows(&self) -> RowCounts {
        RowCounts { samples: self.samples, waits: self.waits, events: self.events }
    }

    #[inline]
    fn add_stack(&mut self, stack: Stack, stacks: &StackTrie) {
        let leaf = stacks.node(stack.leaf);
        let has_marker = stack.end != StackEnd::Root && leaf.depth > 0;
        self.frames += u64::from(leaf.depth) - u64::from(has_marker);
        self.unnamed_frames += u64::from(leaf.unnamed);
        self.ends[stack.end as usize] += 1;
    }
}

/// ucollect raises these itself, so they are not what the user asked to record.
fn is_own_event(schema: &EventSchema) -> bool {
    schema.provider == crate::nettrace::vitals::PROVIDER
}
