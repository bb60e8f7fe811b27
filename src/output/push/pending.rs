//! Sums by the ids of the stack trie, which cost a row one lookup. They are named when their interval ends.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::identity::Identity;
use super::interval::{Interval, Location, Measure};
use crate::process::ProcessKey;
use crate::stacks::{FrameId, NamedFrame, NodeId, ProcessFacts, StackTrie};
use crate::symbols::short_name;

/// What becomes of a stack with a frame whose name has yet to come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LateNames {
    /// It goes with the next interval, as a name cannot be sent afterwards.
    WaitOnce,
    GiveUp,
}

/// The sums that no [`Interval`] holds yet.
#[derive(Default)]
pub struct PendingSums {
    processes: IndexMap<ProcessKey, ProcessSums, FxBuildHasher>,
    frames: usize,
}

struct ProcessSums {
    facts: Arc<ProcessFacts>,
    sums: FxHashMap<(Measure, NodeId), Sum>,
}

#[derive(Default)]
struct Sum {
    value: u64,
    has_waited: bool,
}

impl PendingSums {
    pub fn add(&mut self, process: &Arc<ProcessFacts>, measure: Measure, stack: NodeId, value: u64, trie: &StackTrie) {
        if value == 0 {
            return;
        }
        let new_process = || ProcessSums { facts: process.clone(), sums: FxHashMap::default() };
        let sums = &mut self.processes.entry(process.key).or_insert_with(new_process).sums;
        let sum = sums.entry((measure, stack)).or_default();
        if sum.value == 0 {
            self.frames += usize::from(trie.node(stack).depth);
        }
        sum.value = sum.value.saturating_add(value);
    }

    /// A process is labelled with what is known of it last: its name changes when it executes a program.
    pub fn update_process(&mut self, process: &Arc<ProcessFacts>) {
        if let Some(known) = self.processes.get_mut(&process.key) {
            known.facts = process.clone();
        }
    }

    /// The frames of the stacks that were added since the last move.
    pub fn frames(&self) -> usize {
        self.frames
    }

    pub fn move_into(&mut self, interval: &mut Interval, trie: &StackTrie, late_names: LateNames) {
        let mut locations = FxHashMap::<FrameId, u32>::default();
        for (&key, process) in &mut self.processes {
            let mut waiting = FxHashMap::default();
            for ((measure, stack), sum) in process.sums.drain() {
                if late_names == LateNames::WaitOnce && !sum.has_waited && lacks_late_name(stack, trie) {
                    waiting.insert((measure, stack), Sum { has_waited: true, ..sum });
                    continue;
                }
                let mut location = |frame| interval.location(location_of(trie.frame(frame)));
                let frames =
                    trie.frames_of(stack).map(|frame| *locations.entry(frame).or_insert_with(|| location(frame)));
                let frames = frames.collect();
                interval.add(key, || Identity::of(&process.facts), measure, frames, sum.value);
            }
            process.sums = waiting;
        }
        self.processes.retain(|_, process| !process.sums.is_empty());
        self.frames = 0;
    }
}

fn lacks_late_name(stack: NodeId, trie: &StackTrie) -> bool {
    trie.frames_of(stack).any(|frame| matches!(trie.frame(frame), NamedFrame::Late(name) if !name.is_settled()))
}

/// Frames have the names that `ucollect report` shows.
fn location_of(frame: &NamedFrame) -> Location {
    let module = frame.module().rsplit('/').next().unwrap_or_default();
    let function = frame.name().map_or_else(|| format!("{module} (no symbols)"), short_name);
    Location { function, module: module.to_owned() }
}
