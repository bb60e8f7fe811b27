//! Writes rows as NetTrace files: when they go to disk, and when one file ends and the next begins.
//!
//! All that is shaped for TraceEvent lies in this folder. `docs/file-format.md` lists it.

mod count_rows;
mod in_file;
mod late_names;
mod open_file;
mod placement;
mod schemas;
mod trace_writer;

use std::time::Duration;

use self::count_rows::CountRows;
use self::open_file::OpenFile;
use super::{Counts, Output, RowCounts, Saved};
use crate::model::{Loss, Timestamp};
use crate::nettrace::vocabulary::{RECORDING_STARTED, RECORDING_STOPPED};
use crate::nettrace::writer::Header;
use crate::stacks::{OpenWait, OutputRow, RowKind, RowSink, StackTrie, WaitSpan};
use crate::sys::clock;

/// With the ordering window, this keeps what a kill can lose under two seconds.
const COMMIT_PERIOD: Duration = Duration::from_millis(450);
const COMMIT_BYTES: u64 = 1 << 20;
/// A rotation that is due this shortly before the end is skipped, since its file would be all but empty.
const SHORTEST_LAST_FILE: Duration = Duration::from_millis(300);

/// Where the bytes go.
pub trait Sink: Send {
    /// `blocks` and `draft` are whole, and leave the file valid. The next call replaces `draft`.
    /// `rows` counts all the recording's rows up to the end of `blocks`.
    fn append(&mut self, blocks: Vec<u8>, draft: Vec<u8>, rows: RowCounts);
    fn start_next_file(&mut self);
}

/// How a recording's files begin and end.
#[derive(Clone)]
pub struct FileOptions {
    pub start: Timestamp,
    pub header_keys: Vec<(String, String)>,
    /// The CPU time that a sample stands for.
    pub period_ns: u64,
    pub max_size: Option<u64>,
    pub rotate: Option<Duration>,
}

/// The files of one recording, one after the other.
pub struct FileOutput<S> {
    sink: S,
    options: FileOptions,
    /// What a sample weighs in the file.
    period_ms: u64,
    file: OpenFile,
    files: u32,
    counts: Counts,
    count_rows: CountRows,
    next_rotation: Option<Timestamp>,
    /// A flush is due at this time, or when the open file has this many bytes.
    next_flush: Timestamp,
    flush_at_bytes: u64,
    earlier_bytes: u64,
    /// The size of the draft that the open file ends in.
    draft_bytes: u64,
    /// The last file has reached `--max-size`.
    is_full: bool,
    /// The last file has its last waits.
    is_ending: bool,
}

impl<S: Sink> FileOutput<S> {
    /// Begins the first file.
    pub fn begin(options: FileOptions, sink: S) -> FileOutput<S> {
        FileOutput::begin_after(Counts::default(), options, sink)
    }

    /// Begins a file that stands alone, with counts that go on from those of earlier files.
    pub fn begin_after(counts: Counts, options: FileOptions, sink: S) -> FileOutput<S> {
        let mut output = FileOutput {
            sink,
            period_ms: ((options.period_ns + 500_000) / 1_000_000).max(1),
            file: OpenFile::new(&header(&options, options.start), options.start, 0),
            options,
            files: 1,
            counts,
            count_rows: CountRows::default(),
            next_rotation: None,
            next_flush: Timestamp(0),
            flush_at_bytes: 0,
            earlier_bytes: 0,
            draft_bytes: 0,
            is_full: false,
            is_ending: false,
        };
        output.count_rows.begin_file(&output.counts);
        output.commit(&[], None);
        output.plan_next_flush(output.options.start);
        output
    }

    fn total_bytes(&self) -> u64 {
        self.earlier_bytes + self.file.bytes() + 4
    }

    /// The size at which the open file must end.
    fn size_limit(&self) -> u64 {
        let Some(max) = self.options.max_size.filter(|_| !self.is_ending) else { return u64::MAX };
        // A draft is there twice while it is being replaced.
        max.saturating_sub(closing_bytes(max) + (2 * self.draft_bytes).min(max / 4))
    }

    fn plan_next_flush(&mut self, now: Timestamp) {
        self.next_flush = (now + COMMIT_PERIOD).min(self.next_rotation.unwrap_or(Timestamp(u64::MAX)));
        self.flush_at_bytes = (self.file.bytes() + COMMIT_BYTES).min(self.size_limit());
    }

    /// A file ends with the waits that are still going on, as far as they have got.
    fn write_open_waits(&mut self, time: Timestamp, open: &[OpenWait], stacks: &StackTrie) {
        let limit = self.options.max_size.map_or(u64::MAX, |max| max - closing_bytes(max) / 2);
        self.file.trace.now = time;
        for wait in open {
            if self.file.bytes() < limit {
                let span = WaitSpan { since: wait.since, runnable_ns: 0, weight: 1 };
                self.file.write_wait(wait.origin(), wait.stack.leaf, span, stacks);
                self.counts.add_wait(wait.stack, stacks);
            } else {
                self.counts.lose(Loss::WaitsPastMaxSize, 1);
            }
        }
        self.file.waits_written_until = time;
    }

    /// Ends the recording at `time`. Notes and late rows may still follow.
    fn end(&mut self, time: Timestamp, open: &[OpenWait], stacks: &StackTrie) {
        if !self.is_ending {
            self.write_open_waits(time, open, stacks);
            self.file.trace.write_count(RECORDING_STOPPED, 1);
        }
        self.is_ending = true;
        self.next_rotation = None;
    }

    /// Hands over the rows so far. The waits that are going on follow as a draft, in case this is the last call.
    fn commit(&mut self, open: &[OpenWait], stacks: Option<&StackTrie>) {
        let drafted = stacks.filter(|_| !self.is_ending).map(|stacks| self.file.draft_waits(open, stacks));
        self.count_rows.write_changes(&self.counts, &mut self.file.trace);
        let blocks = self.file.trace.encoder.take_batch();
        let draft = drafted.filter(|rows| !rows.is_empty()).map(|rows| self.file.trace.encoder.draft(&rows));
        let draft = draft.unwrap_or_default();
        let had_draft = self.draft_bytes > 0;
        self.draft_bytes = draft.len() as u64;
        if had_draft || !blocks.is_empty() || !draft.is_empty() {
            self.sink.append(blocks, draft, self.counts.rows());
        }
    }

    /// Hands over the last rows of a file.
    fn close(&mut self) {
        self.file.write_all_late_names();
        self.commit(&[], None);
    }

    fn start_next(&mut self, time: Timestamp, open: &[OpenWait], stacks: &StackTrie) {
        self.write_open_waits(time, open, stacks);
        self.close();
        self.earlier_bytes = self.total_bytes();
        self.sink.start_next_file();
        self.file = OpenFile::new(&header(&self.options, time), time, self.files);
        self.files += 1;
        self.count_rows.begin_file(&self.counts);
        self.commit(&[], None);
    }
}

impl<S: Sink> RowSink for FileOutput<S> {
    fn write(&mut self, row: &OutputRow<'_>, stacks: &StackTrie) {
        let is_late = row.time < self.file.trace.encoder.last_time();
        let file = &mut self.file;
        file.trace.now = row.time;
        match row.kind {
            RowKind::Sample { .. } | RowKind::Wait { .. } | RowKind::Event { .. } if self.is_full => return,
            RowKind::Sample { origin, stack } => file.write_sample(origin, stack.leaf, self.period_ms, stacks),
            RowKind::Wait { origin, stack, span } => file.write_wait(origin, stack.leaf, span, stacks),
            RowKind::Event { origin, stack, schema, payload, activity } => {
                let Some(schema) = file.trace.schema_of(schema, payload) else {
                    return self.counts.lose(Loss::Malformed, 1);
                };
                let row = file.row(schema, origin, stack, stacks);
                file.trace.encoder.write(row, Some(activity), payload);
            }
            RowKind::ProcessChanged(process) => file.update_process(process),
            RowKind::ProcessExited(key) => file.write_exit(key),
            RowKind::ProcessForgotten(key) => file.forget_process(key),
            RowKind::LateNamesSettled(key) => file.write_settled_names(key),
            RowKind::SamplingBegan => {
                file.trace.write_count(RECORDING_STARTED, 1);
                self.next_rotation = self.options.rotate.map(|period| row.time + period);
                self.next_flush = self.next_flush.min(self.next_rotation.unwrap_or(self.next_flush));
            }
            RowKind::Note(note) => self.count_rows.add_note(note.to_string()),
            RowKind::Lost(..) => {}
        }
        if self.counts.add(&row.kind, stacks) && is_late {
            self.counts.late += 1;
        }
    }
}

impl<S: Sink> Output for FileOutput<S> {
    fn is_due(&self, now: Timestamp) -> bool {
        now >= self.next_flush || self.file.bytes() >= self.flush_at_bytes
    }

    fn flush(&mut self, now: Timestamp, open: &[OpenWait], stacks: &StackTrie) {
        if let Some(due) = self.next_rotation.filter(|&due| now >= due) {
            self.start_next(due, open, stacks);
            // After a long stall, the periods that it covered get no empty files.
            let period = self.options.rotate.unwrap_or(Duration::MAX);
            self.next_rotation = std::iter::successors(Some(due), |&next| Some(next + period)).find(|&next| next > now);
        }
        let now = now.max(self.file.trace.encoder.last_time());
        if self.file.bytes() >= self.size_limit() {
            if self.options.rotate.is_some() {
                self.start_next(now, open, stacks);
            } else {
                self.end(now, open, stacks);
                self.is_full = true;
            }
        }
        self.file.trace.now = now;
        self.commit(open, Some(stacks));
        self.plan_next_flush(now);
    }

    fn expect_end(&mut self, end: Timestamp) {
        self.next_rotation = self.next_rotation.filter(|&next| next < end - SHORTEST_LAST_FILE);
    }

    fn stop(&mut self, end: Timestamp, open: &[OpenWait], stacks: &StackTrie) {
        self.end(end, open, stacks);
    }

    fn finish(&mut self, _: &StackTrie) {
        self.close();
    }

    fn saved(&self) -> Option<Saved<'_>> {
        Some(Saved { counts: &self.counts, files: self.files, bytes: self.total_bytes(), is_full: self.is_full })
    }
}

/// Room for the largest row and for the closing counts, or a share of a small file.
fn closing_bytes(max_size: u64) -> u64 {
    (max_size / 4).min(256 << 10)
}

/// The header holds whole milliseconds, so its start is moved back to one.
fn header(options: &FileOptions, start: Timestamp) -> Header {
    let wall_time = clock::wall_time(start);
    let spare = wall_time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().subsec_nanos() % 1_000_000;
    let spare = Duration::from_nanos(spare.into());
    Header { start: start - spare, wall_time: wall_time - spare, keys: options.header_keys.clone() }
}
