//! Orders, unwinds, names and writes records. It needs no privileges, so a captured stream can be replayed.

mod gauges;
mod known_binary;
mod late_names;
mod library;
mod naming;
mod placement;
mod process;
mod schemas;
mod sites;
mod stacks;
mod state;
mod stepping;
mod tally;
mod thread;
mod trace;
mod window;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::gauges::{Gauges, Load};
use self::library::{Binaries, Library};
use self::state::State;
pub use self::tally::Tally;
use self::trace::Trace;
use self::window::Window;
use crate::model::Timestamp;
use crate::nettrace::writer::Header;
use crate::process::{Body, Record};
use crate::symbols::KernelSymbols;
use crate::sys::clock;

/// With the ordering window, this keeps what a kill can lose under two seconds.
const COMMIT_PERIOD: Duration = Duration::from_millis(450);
const TIDY_PERIOD: Duration = Duration::from_secs(1);
const COMMIT_BYTES: usize = 1 << 20;
/// Samples stop waiting for names when this much is held behind them.
const PATIENCE_BYTES: usize = 8 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    pub start: Timestamp,
    pub header_keys: Vec<(String, String)>,
    pub period_ns: u64,
    pub symbol_dirs: Arc<[PathBuf]>,
    pub with_inlines: bool,
    pub max_size: Option<u64>,
    pub rotate: Option<Duration>,
}

/// The records that had arrived by `time`.
#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub time: Timestamp,
    pub records: Vec<Record>,
}

/// Where the bytes go.
pub trait Sink {
    /// `blocks` are whole, and leave the file valid.
    fn append(&mut self, blocks: Vec<u8>);
    fn start_next_file(&mut self);
}

pub struct Pipeline<S> {
    options: Options,
    gauges: Arc<Gauges>,
    sink: S,
    window: Window,
    state: State,
    next_rotation: Option<Timestamp>,
    earlier_files_bytes: u64,
    last_commit: Timestamp,
    last_tidy: Timestamp,
}

impl<S: Sink> Pipeline<S> {
    pub fn new(options: Options, gauges: Arc<Gauges>, mut sink: S) -> Pipeline<S> {
        let mut trace = Trace::new(&header(&options, options.start), 0);
        let mut tally = Tally::default();
        tally.begin_file();
        // TraceEvent refuses a file with no rows.
        trace.write_count("files.earlier", 0);
        sink.append(trace.encoder.take_batch());

        let kernel = KernelSymbols::load().ok().filter(|symbols| !symbols.is_hidden());
        if kernel.is_none() {
            tally.note("kernel frames have no names, as /proc/kallsyms hides its addresses".into());
        }
        let binaries = Binaries::new(options.symbol_dirs.clone());
        let library = Library { binaries, kernel, jit: Default::default(), with_inlines: options.with_inlines };
        let state = State::new(trace, library, tally, ((options.period_ns + 500_000) / 1_000_000).max(1));
        let (last_commit, last_tidy) = (options.start, options.start);
        Pipeline {
            options,
            gauges,
            sink,
            window: Window::default(),
            state,
            next_rotation: None,
            earlier_files_bytes: 0,
            last_commit,
            last_tidy,
        }
    }

    pub fn push(&mut self, Batch { time, records }: Batch) {
        if let Some(began) = records.iter().find(|record| matches!(record.body, Body::SamplingBegan)) {
            self.next_rotation = self.options.rotate.map(|period| began.time + period);
        }
        records.iter().for_each(|record| self.state.library.jit.see_arrival(record, time));
        self.window.add(records);
        let backlog = self.gauges.sample_backlog.load(Relaxed) + self.gauges.event_backlog.load(Relaxed);
        self.release(time - window::DELAY, (backlog < PATIENCE_BYTES).then(|| time - window::PATIENCE));

        if time.since(self.last_tidy) >= TIDY_PERIOD {
            self.last_tidy = time;
            self.state.tidy();
            self.window.shrink();
        }
        if time.since(self.last_commit) >= COMMIT_PERIOD {
            self.last_commit = time;
            self.commit();
        }
        let counts = &self.state.tally.counts;
        self.gauges.samples.store(counts.samples, Relaxed);
        self.gauges.events.store(counts.events + counts.waits, Relaxed);
        self.gauges.lost.store(counts.lost.values().sum(), Relaxed);
    }

    /// Writes all that is left. Sampling stopped at `end`.
    pub fn finish(mut self, end: Timestamp) -> Tally {
        self.next_rotation = self.next_rotation.filter(|&next| next + window::DELAY < end);
        self.release(end, None);
        if !self.gauges.is_full.load(Relaxed) {
            self.state.write_open_waits(end);
        }
        self.next_rotation = None;
        self.release(Timestamp(u64::MAX), None);
        self.state.write_late_names();
        self.state.tidy();
        self.commit();
        self.state.into_tally()
    }

    /// Writes the records up to `limit`. One that is newer than `patient_after` may hold the rest back.
    fn release(&mut self, limit: Timestamp, patient_after: Option<Timestamp>) {
        let mut done = Load::default();
        let mut is_full = self.gauges.is_full.load(Relaxed);
        let mut reached = limit;
        while let Some(record) = self.window.pop_until(limit) {
            self.rotate_if_due(record.time);
            let mut load = Load::default();
            load.add(&record);
            let is_patient = patient_after.is_some_and(|after| record.time > after);
            let is_row = load.samples + load.events > 0;
            let held = if is_full && is_row { None } else { self.state.apply(record, is_patient) };
            done.samples += load.samples;
            done.events += load.events;
            if let Some(record) = held {
                // It has been unpacked, and has another size now.
                let mut kept = Load::default();
                kept.add(&record);
                self.gauges.add_backlog(&kept);
                reached = record.time;
                self.window.put_back(record);
                break;
            }
            if self.state.trace.encoder.pending_bytes() > COMMIT_BYTES {
                self.commit();
            }
            if !is_full && self.is_at_max_size() {
                is_full = self.options.rotate.is_none();
                if !is_full {
                    self.start_next_file(self.state.trace.now);
                }
            }
        }
        self.rotate_if_due(reached);
        if reached != Timestamp(u64::MAX) {
            self.state.trace.now = self.state.trace.now.max(reached);
        }
        self.gauges.remove_backlog(&done);
        self.gauges.is_full.store(is_full, Relaxed);
        if std::mem::take(&mut self.state.needs_whole_stacks) {
            self.gauges.needs_whole_stacks.store(true, Relaxed);
        }
    }

    /// Leaves room for the largest row, or a share of a small file, and for the closing counts.
    fn is_at_max_size(&self) -> bool {
        self.options
            .max_size
            .is_some_and(|max| self.state.trace.encoder.total_bytes() + (max / 4).min(256 << 10) >= max)
    }

    #[inline]
    fn rotate_if_due(&mut self, time: Timestamp) {
        if let Some(due) = self.next_rotation.filter(|&due| time >= due) {
            self.start_next_file(due);
            // After a long stall, the periods that it covered get no empty files.
            let period = self.options.rotate.unwrap_or(Duration::MAX);
            self.next_rotation =
                std::iter::successors(Some(due), |&next| Some(next + period)).find(|&next| next > time);
        }
    }

    fn start_next_file(&mut self, time: Timestamp) {
        self.state.write_open_waits(time);
        self.state.write_late_names();
        self.commit();
        self.earlier_files_bytes += self.state.trace.encoder.total_bytes() + 4;
        self.sink.start_next_file();
        let mut trace = Trace::new(&header(&self.options, time), self.state.trace.epoch + 1);
        trace.write_count("files.earlier", self.state.tally.files.into());
        self.state.begin_file(trace);
        self.commit();
    }

    fn commit(&mut self) {
        let State { tally, trace, .. } = &mut self.state;
        tally.write(trace);
        let blocks = trace.encoder.take_batch();
        self.gauges.bytes.store(self.earlier_files_bytes + trace.encoder.total_bytes() + 4, Relaxed);
        if !blocks.is_empty() {
            self.sink.append(blocks);
        }
    }
}

/// The header holds whole milliseconds, so its start is moved back to one.
fn header(options: &Options, start: Timestamp) -> Header {
    let wall_time = clock::wall_time(start);
    let spare = wall_time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().subsec_nanos() % 1_000_000;
    let spare = Duration::from_nanos(spare.into());
    Header { start: start - spare, wall_time: wall_time - spare, keys: options.header_keys.clone() }
}
