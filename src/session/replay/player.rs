//! Feeds batches to a pipeline that writes one file.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::saved_memory::{MemoryRead, SavedMemory};
use crate::model::{Pid, Timestamp};
use crate::output::file::FileOutput;
use crate::pipeline::{self, BacklogBytes, Batch, Gauges, Pipeline};
use crate::process::{MappedFile, MappingKind};
use crate::record::RecordKind;
use crate::resolve::Host;
use crate::session::destination::{Destination, OutputPlan};
use crate::session::disk::Disk;
use crate::sys::clock;

/// A batch, and what the pipeline read of its targets' memory while it took that in.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub batch: Batch,
    pub reads: Vec<MemoryRead>,
}

/// What a replay came to.
pub struct Replayed {
    pub samples: u64,
    /// The pipeline's, from the first batch on. Reading the source is left out.
    pub cpu_time: Duration,
}

/// A replay in progress.
pub struct Player {
    pipeline: Pipeline,
    disk: Disk,
    gauges: Arc<Gauges>,
    files: FxHashMap<Arc<str>, Option<Arc<MappedFile>>>,
    memories: FxHashMap<Pid, Arc<SavedMemory>>,
    end: Timestamp,
    cpu_time: Duration,
}

impl Player {
    pub fn start(options: pipeline::Options, host: Host, output: OutputPlan) -> anyhow::Result<Player> {
        let gauges = Arc::new(Gauges::default());
        let (disk, queue, _) = Disk::start(Destination::prepare(output)?, gauges.clone())?;
        let file = FileOutput::begin(options.for_files(), queue);
        let end = options.start;
        let pipeline = Pipeline::new(options, host, gauges.clone(), vec![Box::new(file)]);
        Ok(Player {
            pipeline,
            disk,
            gauges,
            files: FxHashMap::default(),
            memories: FxHashMap::default(),
            end,
            cpu_time: Duration::ZERO,
        })
    }

    /// Gives a saved batch's mappings their handles back, and pushes it. `open` is asked once for each path.
    pub fn play(&mut self, Step { mut batch, reads }: Step, open: impl Fn(&str) -> Option<MappedFile>) {
        for read in reads {
            self.memories.entry(read.pid).or_default().add(&read);
        }
        for record in &mut batch.records {
            let (RecordKind::Mapped(mapping) | RecordKind::MappedInGap(mapping)) = &mut record.body else { continue };
            if mapping.kind == MappingKind::Generated {
                mapping.memory = Some(self.memories.entry(record.pid).or_default().clone());
            } else {
                mapping.file =
                    self.files.entry(mapping.path.clone()).or_insert_with(|| open(&mapping.path).map(Arc::new)).clone();
            }
        }
        self.push(batch);
    }

    pub fn push(&mut self, batch: Batch) {
        let mut load = BacklogBytes::default();
        for record in &batch.records {
            load.add(record);
        }
        self.gauges.add_backlog(&load);
        self.end = batch.time;
        let before = clock::own_cpu_time();
        self.pipeline.push(batch);
        self.cpu_time += clock::own_cpu_time() - before;
    }

    pub fn finish(self) -> anyhow::Result<Replayed> {
        let before = clock::own_cpu_time();
        let samples = self.pipeline.finish(self.end).counts.samples;
        let cpu_time = self.cpu_time + (clock::own_cpu_time() - before);
        self.disk.finish()?.failure.map_or(Ok(Replayed { samples, cpu_time }), Err)
    }
}
