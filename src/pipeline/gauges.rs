//! What the pipeline's thread and the session tell each other without waiting.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::record::Record;

/// Figures that one thread sets and the other reads.
#[derive(Default)]
pub struct Gauges {
    /// The bytes of the records that have been sent and not yet written.
    pub sample_backlog: AtomicUsize,
    pub event_backlog: AtomicUsize,
    /// The same for every other record: processes, threads, mappings and methods.
    pub fact_backlog: AtomicUsize,
    /// A mirror is out of step, so the sampler must send whole stacks once.
    pub needs_whole_stacks: AtomicBool,
    /// The pipeline is waiting for the disk.
    pub is_disk_behind: AtomicBool,
    /// The file has reached `--max-size`, or the captures `--max-captures`.
    pub is_full: AtomicBool,
    pub samples: AtomicU64,
    pub events: AtomicU64,
    pub lost: AtomicU64,
    pub bytes: AtomicU64,
}

/// The bytes of some records, to add to the backlog or take from it in one go.
#[derive(Default)]
pub struct BacklogBytes {
    pub samples: usize,
    pub events: usize,
    pub facts: usize,
}

impl BacklogBytes {
    #[inline]
    pub fn add(&mut self, record: &Record) {
        if record.is_sample() {
            self.samples += record.size();
        } else if record.is_event() {
            self.events += record.size();
        } else {
            self.facts += record.size();
        }
    }
}

impl Gauges {
    pub fn add_backlog(&self, load: &BacklogBytes) {
        self.sample_backlog.fetch_add(load.samples, Relaxed);
        self.event_backlog.fetch_add(load.events, Relaxed);
        self.fact_backlog.fetch_add(load.facts, Relaxed);
    }

    pub fn remove_backlog(&self, load: &BacklogBytes) {
        self.sample_backlog.fetch_sub(load.samples, Relaxed);
        self.event_backlog.fetch_sub(load.events, Relaxed);
        self.fact_backlog.fetch_sub(load.facts, Relaxed);
    }
}
