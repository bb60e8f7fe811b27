//! Orders, unwinds, names and writes records. It needs no privileges, so a captured stream can be replayed.

mod gauges;
pub mod totals;
mod window;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::gauges::{BacklogBytes, Gauges};
use self::window::Window;
use crate::model::Timestamp;
use crate::output::file::FileOutput;
pub use crate::output::file::Sink;
pub use crate::pipeline::totals::RecordingTotals;
use crate::record::{Record, RecordKind};
use crate::resolve::code_cache::{Binaries, CodeCache};
use crate::resolve::resolver::Resolver;
use crate::symbols::KernelSymbols;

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

pub struct Pipeline<S> {
    gauges: Arc<Gauges>,
    files: FileOutput<S>,
    window: Window,
    state: Resolver,
    last_commit: Timestamp,
    last_tidy: Timestamp,
}

impl<S: Sink> Pipeline<S> {
    pub fn new(options: Options, gauges: Arc<Gauges>, sink: S) -> Pipeline<S> {
        let (files, trace) = FileOutput::begin(options.clone(), sink);
        let mut tally = RecordingTotals::default();
        tally.begin_file();
        let kernel = KernelSymbols::load().ok().filter(|symbols| !symbols.is_hidden());
        if kernel.is_none() {
            tally.note("kernel frames have no names, as /proc/kallsyms hides its addresses".into());
        }
        let binaries = Binaries::new(options.symbol_dirs);
        let library = CodeCache { binaries, kernel, jit: Default::default(), with_inlines: options.with_inlines };
        let state = Resolver::new(trace, library, tally, ((options.period_ns + 500_000) / 1_000_000).max(1));
        let (last_commit, last_tidy) = (options.start, options.start);
        Pipeline { gauges, files, window: Window::default(), state, last_commit, last_tidy }
    }

    pub fn push(&mut self, Batch { time, records }: Batch) {
        if let Some(began) = records.iter().find(|record| matches!(record.body, RecordKind::SamplingBegan)) {
            self.files.rotate_from(began.time);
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
            self.files.commit(&mut self.state);
        }
        let counts = &self.state.tally.counts;
        self.gauges.samples.store(counts.samples, Relaxed);
        self.gauges.events.store(counts.events + counts.waits, Relaxed);
        self.gauges.lost.store(counts.lost.values().sum(), Relaxed);
        self.gauges.bytes.store(self.files.total_bytes(&self.state.trace), Relaxed);
    }

    /// Writes all that is left. Sampling stopped at `end`.
    pub fn finish(mut self, end: Timestamp) -> RecordingTotals {
        self.files.rotate_only_before(end - window::DELAY);
        self.release(end, None);
        self.files.end(end, &mut self.state);
        self.release(Timestamp(u64::MAX), None);
        self.state.tidy();
        self.files.close(&mut self.state);
        self.state.into_tally()
    }

    /// Writes the records up to `limit`. One that is newer than `patient_after` may hold the rest back.
    fn release(&mut self, limit: Timestamp, patient_after: Option<Timestamp>) {
        let Pipeline { gauges, files, window, state, .. } = self;
        let (mut done, mut reached) = (BacklogBytes::default(), limit);
        while let Some(record) = window.pop_until(limit) {
            files.rotate_if_due(record.time, state);
            done.add(&record);
            if files.is_full && record.is_row() {
                continue;
            }
            let may_wait = patient_after.is_some_and(|after| record.time > after);
            if let Some(held) = state.apply(record, may_wait) {
                // It has been unpacked, and has another size now.
                let mut kept = BacklogBytes::default();
                kept.add(&held);
                gauges.add_backlog(&kept);
                reached = held.time;
                window.put_back(held);
                break;
            }
            if state.trace.encoder.pending_bytes() > COMMIT_BYTES {
                files.commit(state);
            }
            files.end_if_large(state);
        }
        if reached != Timestamp(u64::MAX) {
            files.rotate_if_due(reached, state);
            state.trace.now = state.trace.now.max(reached);
        }
        gauges.remove_backlog(&done);
        gauges.is_full.store(files.is_full, Relaxed);
        if std::mem::take(&mut state.needs_whole_stacks) {
            gauges.needs_whole_stacks.store(true, Relaxed);
        }
    }
}
