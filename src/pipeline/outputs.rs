//! Hands each row to every output, and keeps the totals that the closing summary gives.

use crate::model::{Note, Timestamp};
use crate::output::{Counts, Output, Saved};
use crate::resolve::{Busiest, Resolver};
use crate::stacks::{OutputRow, RowKind, RowSink, StackTrie};

const MAX_NOTES: usize = 24;

/// What a recording came to.
#[derive(Debug, Default)]
pub struct RecordingTotals {
    /// Those of its files. If it has none, they are of every row.
    pub counts: Counts,
    /// Whether or not a file has them.
    pub all_samples: u64,
    pub busiest: Option<Busiest>,
    pub notes: Vec<Note>,
    pub notes_left_out: u64,
    pub files: u32,
}

/// The outputs of one recording.
pub struct Outputs {
    list: Vec<Box<dyn Output>>,
    totals: RecordingTotals,
}

impl Outputs {
    pub fn new(list: Vec<Box<dyn Output>>) -> Outputs {
        Outputs { list, totals: RecordingTotals::default() }
    }

    pub fn saved(&self) -> Saved<'_> {
        let unsaved = Saved { counts: &self.totals.counts, files: 0, bytes: 0, is_full: false };
        self.list.iter().find_map(|output| output.saved()).unwrap_or(unsaved)
    }

    #[inline]
    pub fn flush_if_due(&mut self, now: Timestamp, resolver: &mut Resolver) {
        for output in self.list.iter_mut().filter(|output| output.is_due(now)) {
            output.flush(now, &resolver.open_waits(), resolver.stacks());
        }
    }

    pub fn expect_end(&mut self, end: Timestamp) {
        for output in &mut self.list {
            output.expect_end(end);
        }
    }

    pub fn stop(&mut self, end: Timestamp, resolver: &mut Resolver) {
        let open = resolver.open_waits();
        for wait in &open {
            self.totals.counts.add_wait(wait.stack, resolver.stacks());
        }
        for output in &mut self.list {
            output.stop(end, &open, resolver.stacks());
        }
    }

    pub fn finish(mut self, busiest: Option<Busiest>, stacks: &StackTrie) -> RecordingTotals {
        for output in &mut self.list {
            output.finish(stacks);
        }
        let saved = self.saved();
        let all_samples = self.totals.counts.samples;
        RecordingTotals { counts: saved.counts.clone(), all_samples, files: saved.files, busiest, ..self.totals }
    }

    /// Returns whether the note is new, and there is room for it.
    fn admit(&mut self, note: &Note) -> bool {
        let totals = &mut self.totals;
        if totals.notes.contains(note) {
            return false;
        }
        if totals.notes.len() >= MAX_NOTES {
            totals.notes_left_out += 1;
            return false;
        }
        totals.notes.push(note.clone());
        true
    }
}

impl RowSink for Outputs {
    #[inline]
    fn write(&mut self, row: &OutputRow<'_>, stacks: &StackTrie) {
        if let RowKind::Note(note) = row.kind
            && !self.admit(note)
        {
            return;
        }
        self.totals.counts.add(&row.kind, stacks);
        for output in &mut self.list {
            output.write(row, stacks);
        }
    }

    fn retire_stacks(&mut self, stacks: &StackTrie) {
        for output in &mut self.list {
            output.retire_stacks(stacks);
        }
    }
}
