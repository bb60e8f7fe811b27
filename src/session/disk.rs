//! Writes and syncs the trace on threads of their own, so that a slow disk holds up nothing else.

use std::fs::File;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::destination::Destination;
use super::spawn;
use crate::nettrace::writer::TraceFile;
use crate::output::RowCounts;
use crate::output::file::Sink;

/// Batches of 2 MiB at most. When they are all waiting, the pipeline waits too, and samples are shed.
const QUEUE_LENGTH: usize = 8;
const SPACE_CHECK_PERIOD: Duration = Duration::from_secs(1);
const SYNC_PERIOD: Duration = Duration::from_secs(5);

enum Job {
    Append { blocks: Vec<u8>, draft: Vec<u8>, rows: RowCounts },
    NextFile,
}

pub struct DiskQueue(SyncSender<Job>);

impl Sink for DiskQueue {
    fn append(&mut self, blocks: Vec<u8>, draft: Vec<u8>, rows: RowCounts) {
        let _ = self.0.send(Job::Append { blocks, draft, rows });
    }

    fn start_next_file(&mut self) {
        let _ = self.0.send(Job::NextFile);
    }
}

/// The last file, as it was closed.
pub struct Written {
    pub path: PathBuf,
    pub bytes: u64,
    /// The rows that reached this file and those before it.
    pub rows: RowCounts,
}

type Failure = Arc<OnceLock<String>>;

pub struct Disk {
    writer: JoinHandle<Written>,
    failure: Failure,
    pub first_path: PathBuf,
}

impl Disk {
    pub fn start(mut output: Destination) -> anyhow::Result<(Disk, DiskQueue)> {
        let (file, path) = output.create()?;
        let (queue, jobs) = mpsc::sync_channel(QUEUE_LENGTH);
        let (to_sync, files) = mpsc::sync_channel::<(File, PathBuf)>(2);
        let failure = Failure::default();
        let sync_failure = failure.clone();
        let syncer = spawn("ucollect-sync", move || {
            for (file, path) in files {
                // Some file systems cannot sync at all.
                if let Some(error) = file.sync_data().err().filter(|error| error.raw_os_error() != Some(libc::EINVAL)) {
                    let _ = sync_failure.set(write_error(&path, &error));
                }
            }
        })?;
        let (file, rows) = (TraceFile::new(file), RowCounts::default());
        let writer = Writer { output, file, path: path.clone(), rows, to_sync, failure: failure.clone() };
        let writer = spawn("ucollect-write", move || {
            let written = writer.run(&jobs);
            let _ = syncer.join();
            written
        })?;
        Ok((Disk { writer, failure, first_path: path }, DiskQueue(queue)))
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Waits until the queue, which must have been dropped, is on disk.
    pub fn finish(self) -> anyhow::Result<(Written, Option<anyhow::Error>)> {
        let written = self.writer.join().map_err(|_| anyhow!("the thread that writes the trace crashed"))?;
        Ok((written, self.failure.get().map(|failure| anyhow!("{failure}"))))
    }
}

struct Writer {
    output: Destination,
    file: TraceFile,
    path: PathBuf,
    rows: RowCounts,
    to_sync: SyncSender<(File, PathBuf)>,
    failure: Failure,
}

impl Writer {
    fn run(mut self, jobs: &Receiver<Job>) -> Written {
        let (mut last_check, mut last_sync) = (Instant::now(), Instant::now());
        // Later batches build on a lost one, so none is written after it.
        let mut is_broken = false;
        loop {
            match jobs.recv_timeout(SPACE_CHECK_PERIOD) {
                Ok(job) if !is_broken => is_broken = self.perform(job).map_err(|why| self.failure.set(why)).is_err(),
                Ok(_) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if last_check.elapsed() >= SPACE_CHECK_PERIOD / 2 {
                last_check = Instant::now();
                let _ = self.output.check_space().map_err(|why| self.failure.set(why.to_string()));
            }
            if last_sync.elapsed() >= SYNC_PERIOD {
                last_sync = Instant::now();
                self.sync(false);
            }
        }
        self.sync(true);
        Written { bytes: self.file.size(), path: self.path, rows: self.rows }
    }

    fn perform(&mut self, job: Job) -> Result<(), String> {
        match job {
            Job::Append { blocks, draft, rows } => {
                self.file.append(blocks, draft).map_err(|error| write_error(&self.path, &error))?;
                self.rows = rows;
                Ok(())
            }
            Job::NextFile => {
                self.sync(false);
                let (file, path) = self.output.create().map_err(|error| error.to_string())?;
                self.file = TraceFile::new(file);
                self.path = path;
                Ok(())
            }
        }
    }

    /// Unless it `must`, this is skipped while the disk is busy with earlier syncs.
    fn sync(&self, must: bool) {
        let Ok(file) = self.file.file().try_clone() else { return };
        if must {
            let _ = self.to_sync.send((file, self.path.clone()));
        } else {
            let _ = self.to_sync.try_send((file, self.path.clone()));
        }
    }
}

fn write_error(path: &std::path::Path, error: &std::io::Error) -> String {
    let fix = match error.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT) => "free some space, or choose another disk with -o",
        Some(libc::EFBIG) => "raise `ulimit -f`, or stay under it with --max-size",
        _ => "choose another disk with -o",
    };
    format!("cannot write {}: {error}; it keeps what was recorded before\nfix: {fix}", path.display())
}
