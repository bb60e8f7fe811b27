//! Counts what was recorded, cut and lost, for the file and for the closing summary.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::model::{Loss, Pid, StackEnd};
use crate::output::file::trace_writer::TraceWriter;
use crate::stacks::trie::Node;
use crate::symbols::{is_framework_function, short_name};

const MAX_NOTES: usize = 24;
const MAX_OWN_METHODS: usize = 2048;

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
    pub ends: [u64; 4],
    pub lost: BTreeMap<Loss, u64>,
}

impl Counts {
    #[inline]
    pub fn add_stack(&mut self, leaf: &Node, end: StackEnd) {
        self.frames += u64::from(leaf.depth) - u64::from(end != StackEnd::Root && leaf.depth > 0);
        self.unnamed_frames += u64::from(leaf.unnamed);
        self.ends[end as usize] += 1;
    }

    fn rows(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let named = self.frames - self.unnamed_frames;
        let plain = [("frames.named", named), ("frames.unnamed", self.unnamed_frames), ("rows.late", self.late)];
        plain.into_iter().chain(StackEnd::ALL.map(StackEnd::key).into_iter().zip(self.ends))
    }
}

#[derive(Debug, Clone)]
pub struct Busiest {
    pub pid: Pid,
    pub name: String,
    pub samples: u64,
    /// The application's own method that most of them were in, with what it calls.
    pub method: Option<String>,
}

#[derive(Debug, Default)]
pub struct RecordingTotals {
    pub counts: Counts,
    pub busiest: Option<Busiest>,
    pub notes: Vec<String>,
    pub notes_left_out: u64,
    pub files: u32,
    /// The counts when this file began, and when they were last written to it.
    at_file_start: Counts,
    written: Counts,
    notes_written: usize,
}

impl RecordingTotals {
    pub fn lose(&mut self, loss: Loss, count: u64) {
        *self.counts.lost.entry(loss).or_default() += count;
    }

    pub fn note(&mut self, text: String) {
        if self.notes.contains(&text) {
        } else if self.notes.len() < MAX_NOTES {
            self.notes.push(text);
        } else {
            self.notes_left_out += 1;
        }
    }

    pub fn consider(&mut self, pid: Pid, name: &str, busy: &MethodSamples) {
        if busy.samples > self.busiest.as_ref().map_or(0, |busiest| busiest.samples) {
            let method =
                busy.method_indexes.iter().max_by_key(|&(_, &index)| busy.method_samples[usize::from(index) - 1]);
            let method = method.filter(|&(_, &index)| busy.method_samples[usize::from(index) - 1] * 4 >= busy.samples);
            let method = method.map(|(name, _)| name.clone());
            self.busiest = Some(Busiest { pid, name: name.to_owned(), samples: busy.samples, method });
        }
    }

    pub fn begin_file(&mut self) {
        self.files += 1;
        (self.at_file_start, self.written, self.notes_written) = (self.counts.clone(), self.counts.clone(), 0);
    }

    /// Writes whatever has changed since the last call.
    pub fn write(&mut self, trace: &mut TraceWriter) {
        self.notes[self.notes_written..].iter().for_each(|note| trace.write_note(note));
        self.notes_written = self.notes.len();
        for ((name, now), ((_, written), (_, at_start))) in
            self.counts.rows().zip(self.written.rows().zip(self.at_file_start.rows()))
        {
            if now != written {
                trace.write_count(name, now - at_start);
            }
        }
        for (loss, &now) in &self.counts.lost {
            let since = |earlier: &Counts| now - earlier.lost.get(loss).copied().unwrap_or(0);
            if since(&self.written) > 0 {
                trace.write_loss(loss.key(), since(&self.at_file_start), since(&self.written));
            }
        }
        self.written = self.counts.clone();
    }
}

/// One process's samples, by the innermost of the application's own methods.
#[derive(Default)]
pub struct MethodSamples {
    samples: u64,
    method_indexes: FxHashMap<String, u16>,
    method_samples: Vec<u64>,
}

impl MethodSamples {
    /// Returns the method's index, or 0 if it is the platform's or there are too many.
    pub fn own_method(&mut self, full_name: &str) -> u16 {
        if is_framework_function(full_name) {
            return 0;
        }
        let name = short_name(full_name);
        if self.method_samples.len() >= MAX_OWN_METHODS {
            return self.method_indexes.get(&name).copied().unwrap_or(0);
        }
        *self.method_indexes.entry(name).or_insert_with(|| {
            self.method_samples.push(0);
            self.method_samples.len() as u16
        })
    }

    #[inline]
    pub fn add_sample(&mut self, own_method: u16) {
        self.samples += 1;
        if let Some(samples) = self.method_samples.get_mut(usize::from(own_method).wrapping_sub(1)) {
            *samples += 1;
        }
    }
}
