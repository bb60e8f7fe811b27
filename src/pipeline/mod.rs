//! Puts records in order, and drives the resolver and the outputs. It needs no privileges, so a stream can be replayed.

mod gauges;
mod outputs;
mod window;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::gauges::{BacklogBytes, Gauges};
use self::outputs::Outputs;
pub use self::outputs::RecordingTotals;
pub use self::window::DELAY as WINDOW_DELAY;
use self::window::Window;
use crate::model::{NamesNote, Pid, Timestamp};
use crate::output::Output;
use crate::output::file::FileOptions;
use crate::record::{Record, RecordKind};
use crate::resolve::{CodeCache, Host, Resolver};

const EVICT_PERIOD: Duration = Duration::from_secs(1);
/// Samples stop waiting for names when this much is held behind them.
const PATIENCE_BYTES: usize = 8 << 20;

/// What a recording's rows and files depend on, beside its records.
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

impl Options {
    pub fn for_files(&self) -> FileOptions {
        let Options { start, period_ns, max_size, rotate, .. } = *self;
        FileOptions { start, header_keys: self.header_keys.clone(), period_ns, max_size, rotate }
    }
}

/// The records that had arrived by `time`.
#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub time: Timestamp,
    pub records: Vec<Record>,
}

/// Everything between the sources and the destinations of one recording.
pub struct Pipeline {
    gauges: Arc<Gauges>,
    window: Window,
    resolver: Resolver,
    outputs: Outputs,
    last_eviction: Timestamp,
}

impl Pipeline {
    pub fn new(options: Options, host: Host, gauges: Arc<Gauges>, outputs: Vec<Box<dyn Output>>) -> Pipeline {
        let is_kernel_hidden = host.kernel.is_none();
        let cache = CodeCache::new(host, options.symbol_dirs, options.with_inlines);
        let mut resolver = Resolver::new(cache, options.start);
        let mut outputs = Outputs::new(outputs);
        if is_kernel_hidden {
            let note = RecordKind::Note(NamesNote::KernelHidden.into());
            resolver.apply(Record::about(Pid(0), options.start, note), false, &mut outputs);
        }
        Pipeline { gauges, window: Window::default(), resolver, outputs, last_eviction: options.start }
    }

    pub fn push(&mut self, Batch { time, records }: Batch) {
        for record in &records {
            self.resolver.see_arrival(record, time);
        }
        self.window.add(records);
        let backlog = self.gauges.sample_backlog.load(Relaxed).saturating_add(self.gauges.event_backlog.load(Relaxed));
        let reached = self.release(time - window::DELAY, (backlog < PATIENCE_BYTES).then(|| time - window::PATIENCE));
        self.outputs.flush_if_due(reached, &mut self.resolver);

        if time.since(self.last_eviction) >= EVICT_PERIOD {
            self.last_eviction = time;
            self.resolver.refresh(reached, &mut self.outputs);
            self.resolver.evict(&mut self.outputs);
            self.window.shrink();
        }
        self.update_gauges();
    }

    /// Writes all that is left. Sampling stopped at `end`.
    pub fn finish(mut self, end: Timestamp) -> RecordingTotals {
        self.outputs.expect_end(end);
        self.release(end, None);
        self.outputs.flush_if_due(end, &mut self.resolver);
        self.outputs.stop(end, &mut self.resolver);
        self.release(Timestamp(u64::MAX), None);
        self.resolver.refresh(end, &mut self.outputs);
        let busiest = self.resolver.finish(&mut self.outputs);
        self.outputs.finish(busiest, self.resolver.stacks())
    }

    /// Writes the records up to `limit`, and returns how far it got. One that is newer than `may_wait_after` may hold
    /// the rest back.
    fn release(&mut self, limit: Timestamp, may_wait_after: Option<Timestamp>) -> Timestamp {
        let Pipeline { gauges, window, resolver, outputs, .. } = self;
        let mut done = BacklogBytes::default();
        let mut reached = limit;
        while let Some(record) = window.pop_until(limit) {
            outputs.flush_if_due(record.time, resolver);
            done.add(&record);
            let may_wait = may_wait_after.is_some_and(|after| record.time > after);
            if let Some(held) = resolver.apply(record, may_wait, outputs) {
                // It has been unpacked, and has another size now.
                let mut kept = BacklogBytes::default();
                kept.add(&held);
                gauges.add_backlog(&kept);
                reached = held.time;
                window.put_back(held);
                break;
            }
        }
        gauges.remove_backlog(&done);
        reached
    }

    fn update_gauges(&mut self) {
        let (gauges, saved) = (&self.gauges, self.outputs.saved());
        gauges.samples.store(saved.counts.samples, Relaxed);
        gauges.events.store(saved.counts.events + saved.counts.waits, Relaxed);
        gauges.lost.store(saved.counts.lost.values().sum(), Relaxed);
        gauges.bytes.store(saved.bytes, Relaxed);
        gauges.is_full.store(saved.is_full, Relaxed);
        if std::mem::take(&mut self.resolver.needs_whole_stacks) {
            gauges.needs_whole_stacks.store(true, Relaxed);
        }
    }
}
