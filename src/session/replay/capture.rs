//! Saves all that enters the pipeline of a recording, when a variable asks for it.
//!
//! A capture holds raw stack bytes. Only the build that wrote it can read it, and the binaries must be unchanged.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, PoisonError};

use anyhow::Context;
use rustc_hash::FxHashMap;

use super::player::{Player, Replayed, Step};
use super::saved_memory::{LoggedMemory, MemoryRead, ReadLog};
use crate::model::{Pid, SharedMemory};
use crate::pipeline::{self, Batch, Pipeline};
use crate::process::{FileId, MappedFile};
use crate::record::{Record, RecordKind};
use crate::resolve::Host;
use crate::session::destination::OutputPlan;
use crate::sys::guarded_file::GuardedFile;
use crate::sys::root;

const VARIABLE: &str = "UCOLLECT_CAPTURE";
/// Enough for a capture from a PID namespace of its own.
const IDS_OF_COPY: u32 = 10_000;

/// The options of a recording, and then each [`Step`].
pub struct Capture {
    file: BufWriter<File>,
    log: ReadLog,
    memories: FxHashMap<Pid, Arc<LoggedMemory>>,
}

impl Capture {
    pub fn if_asked(options: &pipeline::Options) -> anyhow::Result<Option<Capture>> {
        let Some(path) = std::env::var_os(VARIABLE) else { return Ok(None) };
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let file = BufWriter::new(file.with_context(|| format!("cannot create the file in {VARIABLE}"))?);
        let mut capture = Capture { file, log: ReadLog::default(), memories: FxHashMap::default() };
        capture.write(options)?;
        Ok(Some(capture))
    }

    /// The batch is pushed even if it cannot be saved.
    pub fn push(&mut self, mut batch: Batch, pipeline: &mut Pipeline) -> anyhow::Result<()> {
        for record in &mut batch.records {
            match &mut record.body {
                RecordKind::Mapped(mapping) | RecordKind::MappedInGap(mapping) => {
                    mapping.memory = mapping.memory.take().map(|memory| self.logged(record.pid, memory));
                }
                RecordKind::PackedEvent(packed) => record.body = RecordKind::Event(Box::new(packed.unpack())),
                _ => {}
            }
        }
        let written = self.write(&batch);
        pipeline.push(batch);
        let reads = std::mem::take(&mut *self.log.lock().unwrap_or_else(PoisonError::into_inner));
        written.and_then(|()| self.write(&reads))
    }

    fn logged(&mut self, pid: Pid, memory: SharedMemory) -> SharedMemory {
        if self.memories.get(&pid).is_none_or(|known| !Arc::ptr_eq(&known.memory, &memory)) {
            self.memories.insert(pid, Arc::new(LoggedMemory { pid, memory, log: self.log.clone() }));
        }
        self.memories[&pid].clone()
    }

    fn write(&mut self, value: &impl serde::Serialize) -> anyhow::Result<()> {
        Ok(postcard::to_io(value, &mut self.file)?.flush()?)
    }
}

pub fn read(
    path: &Path,
    copies: u32,
) -> anyhow::Result<(pipeline::Options, impl Iterator<Item = anyhow::Result<Step>>)> {
    let damaged =
        || format!("{} is not a capture from this build\nfix: record with {VARIABLE}=FILE set", path.display());
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (options, rest) = postcard::take_from_bytes(&bytes).with_context(damaged)?;
    let mut left = rest.len();
    let steps = std::iter::from_fn(move || {
        let step = (left > 0).then(|| take_step(&bytes[bytes.len() - left..], copies).with_context(damaged))?;
        left = step.as_ref().map_or(0, |(_, rest)| rest.len());
        Some(step.map(|(step, _)| step))
    });
    Ok((options, steps))
}

/// Also returns the bytes that follow it.
fn take_step(bytes: &[u8], copies: u32) -> postcard::Result<(Step, &[u8])> {
    let (mut step, rest) = postcard::take_from_bytes::<Step>(bytes)?;
    for copy in 1..copies {
        let Step { batch, reads } = postcard::from_bytes(bytes)?;
        let shifted = |pid: Pid| Pid(pid.0.wrapping_add(copy.wrapping_mul(IDS_OF_COPY)));
        let of_processes = batch.records.into_iter().filter(|record| record.pid != Pid(0));
        step.batch.records.extend(of_processes.map(|record| Record {
            pid: shifted(record.pid),
            tid: shifted(Pid(record.tid.0)).main_thread(),
            cpu: record.cpu.wrapping_mul(copies).wrapping_add(copy),
            ..record
        }));
        step.reads.extend(reads.into_iter().map(|read| MemoryRead { pid: shifted(read.pid), ..read }));
    }
    Ok((step, rest))
}

pub fn replay(path: &Path, copies: u32, output: OutputPlan) -> anyhow::Result<Replayed> {
    let (options, steps) = read(path, copies)?;
    let mut player = Player::start(options, Host::current(), output)?;
    for step in steps {
        player.play(step?, reopen);
    }
    player.finish()
}

fn reopen(path: &str) -> Option<MappedFile> {
    let file = GuardedFile::trusted(root::locate(Path::new(path)).ok()?).open().ok()?;
    Some(MappedFile { id: FileId::of(&file.metadata().ok()?), file: Arc::new(file) })
}
