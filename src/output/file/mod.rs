//! When the rows go to disk, and when one file ends and the next begins.

pub mod late_names;
pub mod placement;
pub mod schemas;
pub mod trace_writer;

use std::time::Duration;

use crate::model::Timestamp;
use crate::nettrace::writer::Header;
use crate::output::file::trace_writer::TraceWriter;
use crate::pipeline::Options;
use crate::resolve::resolver::Resolver;
use crate::sys::clock;

/// Where the bytes go.
pub trait Sink {
    /// `blocks` and `draft` are whole, and leave the file valid. The next call replaces `draft`.
    fn append(&mut self, blocks: Vec<u8>, draft: Vec<u8>);
    fn start_next_file(&mut self);
}

pub struct FileOutput<S> {
    sink: S,
    options: Options,
    next_rotation: Option<Timestamp>,
    earlier_bytes: u64,
    /// The size of the draft that the open file ends in.
    draft_bytes: u64,
    /// The last file has reached `--max-size`.
    pub is_full: bool,
    /// The last file has its last waits.
    is_ending: bool,
}

impl<S: Sink> FileOutput<S> {
    /// Begins the first file.
    pub fn begin(options: Options, mut sink: S) -> (FileOutput<S>, TraceWriter) {
        let mut trace = TraceWriter::new(&header(&options, options.start), 0);
        // TraceEvent refuses a file with no rows.
        trace.write_count("files.earlier", 0);
        sink.append(trace.encoder.take_batch(), Vec::new());
        let (next_rotation, earlier_bytes, draft_bytes, is_full, is_ending) = Default::default();
        (FileOutput { sink, options, next_rotation, earlier_bytes, draft_bytes, is_full, is_ending }, trace)
    }

    pub fn rotate_from(&mut self, time: Timestamp) {
        self.next_rotation = self.options.rotate.map(|period| time + period);
    }

    pub fn rotate_only_before(&mut self, time: Timestamp) {
        self.next_rotation = self.next_rotation.filter(|&next| next < time);
    }

    pub fn total_bytes(&self, trace: &TraceWriter) -> u64 {
        self.earlier_bytes + trace.encoder.total_bytes() + 4
    }

    #[inline]
    pub fn rotate_if_due(&mut self, time: Timestamp, state: &mut Resolver) {
        if let Some(due) = self.next_rotation.filter(|&due| time >= due) {
            self.start_next(due, state);
            // After a long stall, the periods that it covered get no empty files.
            let period = self.options.rotate.unwrap_or(Duration::MAX);
            self.next_rotation =
                std::iter::successors(Some(due), |&next| Some(next + period)).find(|&next| next > time);
        }
    }

    /// Ends a file that has reached `--max-size`.
    #[inline]
    pub fn end_if_large(&mut self, state: &mut Resolver) {
        let Some(max) = self.options.max_size.filter(|_| !self.is_full) else { return };
        // A draft is there twice while it is being replaced.
        let reserve = closing_bytes(max) + (2 * self.draft_bytes).min(max / 4);
        if state.trace.encoder.total_bytes() + reserve < max {
            return;
        }
        if self.options.rotate.is_some() {
            self.start_next(state.trace.now, state);
        } else {
            self.end(state.trace.now, state);
            self.is_full = true;
        }
    }

    /// Ends the recording at `time`. Notes and late rows may still follow.
    pub fn end(&mut self, time: Timestamp, state: &mut Resolver) {
        self.write_open_waits(time, state);
        (self.is_ending, self.next_rotation) = (true, None);
    }

    /// A file ends with the waits that are still going on, as far as they have got.
    fn write_open_waits(&self, time: Timestamp, state: &mut Resolver) {
        if !self.is_ending {
            let limit = self.options.max_size.map_or(u64::MAX, |max| max - closing_bytes(max) / 2);
            state.write_open_waits(time, limit);
        }
    }

    /// Hands over the rows so far. The waits that are going on follow as a draft, in case this is the last call.
    pub fn commit(&mut self, state: &mut Resolver) {
        let open_waits = if self.is_ending { Vec::new() } else { state.open_waits() };
        let blocks = take_batch(state);
        let draft = if open_waits.is_empty() { Vec::new() } else { state.trace.encoder.draft(&open_waits) };
        self.append(blocks, draft);
    }

    /// Hands over the last rows of a file.
    pub fn close(&mut self, state: &mut Resolver) {
        state.write_late_names();
        self.append(take_batch(state), Vec::new());
    }

    fn start_next(&mut self, time: Timestamp, state: &mut Resolver) {
        self.write_open_waits(time, state);
        self.close(state);
        self.earlier_bytes = self.total_bytes(&state.trace);
        self.sink.start_next_file();
        let mut trace = TraceWriter::new(&header(&self.options, time), state.trace.epoch + 1);
        trace.write_count("files.earlier", state.tally.files.into());
        state.begin_file(trace);
        self.append(take_batch(state), Vec::new());
    }

    fn append(&mut self, blocks: Vec<u8>, draft: Vec<u8>) {
        let had_draft = std::mem::replace(&mut self.draft_bytes, draft.len() as u64) > 0;
        if had_draft || !blocks.is_empty() || !draft.is_empty() {
            self.sink.append(blocks, draft);
        }
    }
}

/// Room for the largest row and for the closing counts, or a share of a small file.
fn closing_bytes(max_size: u64) -> u64 {
    (max_size / 4).min(256 << 10)
}

fn take_batch(Resolver { tally, trace, .. }: &mut Resolver) -> Vec<u8> {
    tally.write(trace);
    trace.encoder.take_batch()
}

/// The header holds whole milliseconds, so its start is moved back to one.
fn header(options: &Options, start: Timestamp) -> Header {
    let wall_time = clock::wall_time(start);
    let spare = wall_time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().subsec_nanos() % 1_000_000;
    let spare = Duration::from_nanos(spare.into());
    Header { start: start - spare, wall_time: wall_time - spare, keys: options.header_keys.clone() }
}
