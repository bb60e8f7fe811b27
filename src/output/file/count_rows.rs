//! Keeps a file's counts and notes up to date. Each file counts its own rows, and repeats every note.

use super::trace_writer::TraceWriter;
use crate::model::StackEnd;
use crate::output::Counts;

/// What the open file has been told.
#[derive(Default)]
pub struct CountRows {
    at_file_start: Counts,
    written: Counts,
    notes: Vec<String>,
    notes_written: usize,
}

impl CountRows {
    pub fn add_note(&mut self, text: String) {
        self.notes.push(text);
    }

    pub fn begin_file(&mut self, counts: &Counts) {
        self.at_file_start = counts.clone();
        self.written = counts.clone();
        self.notes_written = 0;
    }

    /// Writes whatever has changed since the last call.
    pub fn write_changes(&mut self, counts: &Counts, trace: &mut TraceWriter) {
        for note in &self.notes[self.notes_written..] {
            trace.write_note(note);
        }
        self.notes_written = self.notes.len();
        let earlier = named_counts(&self.written).zip(named_counts(&self.at_file_start));
        for ((name, now), ((_, written), (_, at_start))) in named_counts(counts).zip(earlier) {
            if now != written {
                trace.write_count(name, now - at_start);
            }
        }
        for (loss, &now) in &counts.lost {
            let since = |earlier: &Counts| now - earlier.lost.get(loss).copied().unwrap_or(0);
            if since(&self.written) > 0 {
                trace.write_loss(loss.key(), since(&self.at_file_start), since(&self.written));
            }
        }
        self.written = counts.clone();
    }
}

fn named_counts(counts: &Counts) -> impl Iterator<Item = (&'static str, u64)> {
    let named = counts.frames - counts.unnamed_frames;
    let plain = [("frames.named", named), ("frames.unnamed", counts.unnamed_frames), ("rows.late", counts.late)];
    plain.into_iter().chain(StackEnd::ALL.map(StackEnd::key).into_iter().zip(counts.ends))
}
