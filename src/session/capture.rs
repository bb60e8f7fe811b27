//! Saves the records that enter the pipeline, and replays them without root, for tests and profiling.
//!
//! A capture holds raw stack bytes. Only the build that wrote it can read it, and the binaries must be unchanged.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustc_hash::FxHashMap;

use super::destination::{Destination, OutputPlan};
use super::disk::Disk;
use crate::model::Timestamp;
use crate::output::file::FileOutput;
use crate::pipeline::{self, BacklogBytes, Batch, Gauges, Pipeline};
use crate::process::{FileId, MappedFile};
use crate::record::{Record, RecordKind};
use crate::resolve::Host;
use crate::sys::guarded_file::GuardedFile;
use crate::sys::{clock, own_process, root};

const VARIABLE: &str = "UCOLLECT_CAPTURE";

pub struct Capture(BufWriter<File>);

impl Capture {
    pub fn if_asked(options: &pipeline::Options) -> anyhow::Result<Option<Capture>> {
        let Some(path) = std::env::var_os(VARIABLE) else { return Ok(None) };
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let mut capture =
            Capture(BufWriter::new(file.with_context(|| format!("cannot create the file in {VARIABLE}"))?));
        capture.add(options)?;
        Ok(Some(capture))
    }

    pub fn add(&mut self, value: &impl serde::Serialize) -> anyhow::Result<()> {
        Ok(postcard::to_io(value, &mut self.0)?.flush()?)
    }
}

pub struct Replayed {
    pub samples: u64,
    /// The pipeline's, from the first batch on. Reading the capture is left out.
    pub cpu_time: Duration,
}

pub fn replay(capture: &Path, output: OutputPlan) -> anyhow::Result<Replayed> {
    own_process::tune_allocator();
    let damaged =
        || format!("{} is not a capture from this build\nfix: record with {VARIABLE}=FILE set", capture.display());
    let bytes = std::fs::read(capture).with_context(|| format!("cannot read {}", capture.display()))?;
    let (options, mut rest) = postcard::take_from_bytes::<pipeline::Options>(&bytes).with_context(damaged)?;
    let (disk, queue, _) = Disk::start(Destination::prepare(output)?, Arc::default())?;
    let (gauges, mut end) = (Arc::new(Gauges::default()), options.start);
    let file = FileOutput::begin(options.for_files(), queue);
    let mut pipeline = Pipeline::new(options, Host::current(), gauges.clone(), vec![Box::new(file)]);
    let (mut files, mut cpu_time) = (FxHashMap::default(), Duration::ZERO);
    while !rest.is_empty() {
        let mut batch: Batch;
        (batch, rest) = postcard::take_from_bytes(rest).with_context(damaged)?;
        let mut load = BacklogBytes::default();
        for record in &mut batch.records {
            load.add(record);
            if let RecordKind::Mapped(mapping) | RecordKind::MappedInGap(mapping) = &mut record.body {
                mapping.file = files.entry(mapping.path.clone()).or_insert_with(|| reopen(&mapping.path)).clone();
            }
        }
        gauges.add_backlog(&load);
        end = batch.time;
        let before = clock::own_cpu_time();
        pipeline.push(batch);
        cpu_time += clock::own_cpu_time() - before;
    }
    let before = clock::own_cpu_time();
    let samples = pipeline.finish(end).counts.samples;
    cpu_time += clock::own_cpu_time() - before;
    disk.finish()?.failure.map_or(Ok(Replayed { samples, cpu_time }), Err)
}

/// Writes records that no live source made, such as the stacks of a core file. They lie between `start` and `end`.
pub fn write_records(records: Vec<Record>, start: Timestamp, end: Timestamp, output: OutputPlan) -> anyhow::Result<()> {
    let options = pipeline::Options {
        start,
        header_keys: Vec::new(),
        period_ns: 1_000_000,
        symbol_dirs: Arc::default(),
        with_inlines: false,
        max_size: None,
        rotate: None,
    };
    let (disk, queue, _) = Disk::start(Destination::prepare(output)?, Arc::default())?;
    let file = FileOutput::begin(options.for_files(), queue);
    let mut pipeline = Pipeline::new(options, Host::current(), Arc::default(), vec![Box::new(file)]);
    pipeline.push(Batch { time: start, records });
    pipeline.finish(end);
    disk.finish()?.failure.map_or(Ok(()), Err)
}

fn reopen(path: &str) -> Option<Arc<MappedFile>> {
    let file = GuardedFile::trusted(root::locate(Path::new(path)).ok()?).open().ok()?;
    Some(Arc::new(MappedFile { id: FileId::of(&file.metadata().ok()?), file: Arc::new(file) }))
}
