//! Finds the longest time in which a .NET process compiled nothing. While it starts, that is a time without progress.

use std::ops::Range;

use super::frame::FrameId;
use super::stack_facts::NamedStacks;
use super::stack_table::StackId;
use super::waiting::WaitKind;

/// In nanoseconds.
const LEAST_LENGTH: u64 = 1_000_000_000;
const MAX_WAITS: usize = 16;

/// How far a process had come at one time.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    pub time: u64,
    pub compiled_methods: u64,
    pub samples: u64,
}

/// One process's longest pause so far.
#[derive(Debug, Default)]
pub struct StartPause {
    pub longest: Option<Range<Progress>>,
    /// The own method in which the main thread waited for most of it.
    pub method: Option<FrameId>,
    last: Option<Progress>,
    long_waits: Vec<(Range<u64>, StackId)>,
}

impl StartPause {
    /// Call it after each method that was compiled. Only those that a thread waited for are counted.
    pub fn note_progress(&mut self, now: Progress) {
        if self.last.is_some_and(|last| last.compiled_methods == now.compiled_methods) {
            return;
        }
        let Some(last) = self.last.replace(now) else { return };
        let to_beat = self.longest.as_ref().map_or(LEAST_LENGTH, |pause| pause.end.time - pause.start.time);
        if now.time.saturating_sub(last.time) >= to_beat {
            self.longest = Some(last..now);
        }
    }

    pub fn note_wait_of_main_thread(&mut self, span: Range<u64>, stack: StackId) {
        if span.end.saturating_sub(span.start) >= LEAST_LENGTH / 2 && self.long_waits.len() < MAX_WAITS {
            self.long_waits.push((span, stack));
        }
    }

    pub fn name_method(&mut self, stacks: &NamedStacks<'_>) {
        let Some(Range { start, end }) = self.longest else { return };
        let fills_most = |span: &Range<u64>| {
            span.end.min(end.time).saturating_sub(span.start.max(start.time)) > (end.time - start.time) / 2
        };
        let wait = self.long_waits.iter().find(|(span, _)| fills_most(span));
        // An async `Main` leaves its thread idle, which says nothing.
        let facts = wait.map(|&(_, stack)| stacks.facts(stack)).filter(|facts| facts.wait_kind() != WaitKind::Idle);
        self.method = facts.and_then(|facts| facts.own());
    }
}
