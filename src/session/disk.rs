//! Writes and syncs the trace on threads of their own, so that a slow disk holds up nothing else.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender, TrySendError};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::destination::Destination;
use super::spawn;
use crate::model::HostNote;
use crate::nettrace::writer::TraceFile;
use crate::output::RowCounts;
use crate::output::file::Sink;
use crate::pipeline::Gauges;

/// Batches of 2 MiB at most. When they are all waiting, the pipeline waits too, and samples are shed.
const QUEUE_LENGTH: usize = 8;
const CHECK_PERIOD: Duration = Duration::from_secs(1);
const SYNC_PERIOD: Duration = Duration::from_secs(5);

enum Job {
    Append { blocks: Vec<u8>, draft: Vec<u8>, rows: RowCounts },
    NextFile,
}

/// The pipeline's end of the disk.
#[derive(Clone)]
pub struct DiskQueue {
    jobs: SyncSender<Job>,
    gauges: Arc<Gauges>,
}

impl DiskQueue {
    fn send(&self, job: Job) {
        if let Err(TrySendError::Full(job)) = self.jobs.try_send(job) {
            self.gauges.is_disk_behind.store(true, Relaxed);
            let _ = self.jobs.send(job);
            self.gauges.is_disk_behind.store(false, Relaxed);
        }
    }
}

impl Sink for DiskQueue {
    fn append(&mut self, blocks: Vec<u8>, draft: Vec<u8>, rows: RowCounts) {
        self.send(Job::Append { blocks, draft, rows });
    }

    fn start_next_file(&mut self) {
        self.send(Job::NextFile);
    }
}

/// The last file, as it was closed.
pub struct Written {
    pub path: PathBuf,
    pub bytes: u64,
    /// The rows that reached this file and those before it.
    pub rows: RowCounts,
}

/// What the writer tells the session.
pub enum DiskEvent {
    Opened(PathBuf),
    Note(HostNote),
}

/// How the writing ended.
pub struct Closed {
    pub written: Option<Written>,
    pub events: Vec<DiskEvent>,
    pub failure: Option<anyhow::Error>,
}

type Failure = Arc<OnceLock<String>>;

/// The session's end of the disk.
pub struct Disk {
    writer: JoinHandle<Option<Written>>,
    events: Receiver<DiskEvent>,
    failure: Failure,
}

impl Disk {
    /// Creates the first file, and also returns its path.
    pub fn start(mut destination: Destination, gauges: Arc<Gauges>) -> anyhow::Result<(Disk, DiskQueue, PathBuf)> {
        let (file, path) = destination.create()?;
        let first = OpenTrace::new(file, path.clone(), RowCounts::default());
        let (disk, queue) = Disk::start_threads(destination, Some(first), gauges)?;
        Ok((disk, queue, path))
    }

    /// Leaves even the first file to `start_next_file`.
    pub fn start_without_file(destination: Destination, gauges: Arc<Gauges>) -> anyhow::Result<(Disk, DiskQueue)> {
        destination.check_writable()?;
        Disk::start_threads(destination, None, gauges)
    }

    fn start_threads(
        destination: Destination,
        open: Option<OpenTrace>,
        gauges: Arc<Gauges>,
    ) -> anyhow::Result<(Disk, DiskQueue)> {
        let (queue, jobs) = mpsc::sync_channel(QUEUE_LENGTH);
        let (to_sync, files) = mpsc::sync_channel::<(File, PathBuf)>(2);
        let (to_session, events) = mpsc::channel();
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
        let writer = Writer { destination, open, to_sync, to_session, failure: failure.clone(), is_broken: false };
        let writer = spawn("ucollect-write", move || {
            let written = writer.run(&jobs);
            let _ = syncer.join();
            written
        })?;
        Ok((Disk { writer, events, failure }, DiskQueue { jobs: queue, gauges }))
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub fn take_events(&self) -> Vec<DiskEvent> {
        self.events.try_iter().collect()
    }

    /// Waits until the queue, which must have been dropped, is on disk.
    pub fn finish(self) -> anyhow::Result<Closed> {
        let written = self.writer.join().map_err(|_| anyhow!("the thread that writes the trace crashed"))?;
        let failure = self.failure.get().map(|failure| anyhow!("{failure}"));
        Ok(Closed { written, events: self.events.try_iter().collect(), failure })
    }
}

/// The file that is being written.
struct OpenTrace {
    trace: TraceFile,
    path: PathBuf,
    /// Where the kernel last said that it lies.
    real_path: Option<PathBuf>,
    rows: RowCounts,
    /// Those of the files before it.
    earlier_rows: RowCounts,
    is_unsynced: bool,
}

impl OpenTrace {
    fn new(file: File, path: PathBuf, earlier_rows: RowCounts) -> OpenTrace {
        let real_path = real_path(&file);
        OpenTrace { trace: TraceFile::new(file), path, real_path, rows: earlier_rows, earlier_rows, is_unsynced: false }
    }

    /// Looks whether another program has emptied, deleted or moved it, and mends what can be mended.
    fn check(&mut self, destination: &mut Destination) -> Result<Option<HostNote>, String> {
        let Ok(metadata) = self.trace.file().metadata() else { return Ok(None) };
        let shown = self.path.display();
        if metadata.len() < self.trace.size() {
            self.rows = self.earlier_rows;
            return Err(format!(
                "another program emptied {shown}, so what it held is lost\nfix: keep logrotate and the like away from it, and use --rotate"
            ));
        }
        if metadata.nlink() == 0 && !destination.is_in_memory() {
            let deleted = self.path.clone();
            return match self.restore(destination) {
                Ok(()) => Ok(Some(HostNote::TraceRestored(deleted))),
                Err(error) => {
                    self.rows = self.earlier_rows;
                    Err(format!("{} was deleted during the recording, and is lost: {error}", deleted.display()))
                }
            };
        }
        let now = real_path(self.trace.file());
        let Some(to) = now.filter(|now| Some(now) != self.real_path.as_ref()) else { return Ok(None) };
        self.real_path = Some(to.clone());
        let from = std::mem::replace(&mut self.path, to.clone());
        Ok(Some(HostNote::TraceMoved { from, to }))
    }

    /// A deleted file's bytes stay for as long as it is open.
    fn restore(&mut self, destination: &mut Destination) -> anyhow::Result<()> {
        let (mut copy, path) = destination.create_again()?;
        let mut deleted = self.trace.file();
        deleted.rewind()?;
        io::copy(&mut deleted, &mut copy)?;
        self.path = path;
        self.real_path = real_path(&copy);
        self.trace.continue_in(copy);
        Ok(())
    }
}

fn real_path(file: &File) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

/// The work of the thread that writes.
struct Writer {
    destination: Destination,
    open: Option<OpenTrace>,
    to_sync: SyncSender<(File, PathBuf)>,
    to_session: Sender<DiskEvent>,
    failure: Failure,
    /// Later batches build on a lost one, so none is written after it.
    is_broken: bool,
}

impl Writer {
    fn run(mut self, jobs: &Receiver<Job>) -> Option<Written> {
        let mut last_check = Instant::now();
        let mut last_sync = Instant::now();
        loop {
            match jobs.recv_timeout(CHECK_PERIOD) {
                Ok(job) => self.attempt(|writer| writer.perform(job)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if last_check.elapsed() >= CHECK_PERIOD / 2 {
                last_check = Instant::now();
                if let Err(why) = self.destination.check_space() {
                    let _ = self.failure.set(why.to_string());
                }
            }
            if last_sync.elapsed() >= SYNC_PERIOD {
                last_sync = Instant::now();
                self.sync(false);
            }
        }
        self.attempt(Writer::check_file);
        self.sync(true);
        let OpenTrace { trace, path, rows, .. } = self.open?;
        let bytes = trace.file().metadata().map_or(trace.size(), |metadata| metadata.len());
        Some(Written { bytes, path, rows })
    }

    fn attempt(&mut self, step: impl FnOnce(&mut Writer) -> Result<(), String>) {
        if !self.is_broken
            && let Err(why) = step(self)
        {
            self.is_broken = true;
            let _ = self.failure.set(why);
        }
    }

    fn perform(&mut self, job: Job) -> Result<(), String> {
        match job {
            Job::Append { blocks, draft, rows } => self.append(blocks, draft, rows),
            Job::NextFile => self.open_next(),
        }
    }

    fn check_file(&mut self) -> Result<(), String> {
        let Some(open) = self.open.as_mut().filter(|open| open.trace.size() > 0) else { return Ok(()) };
        if let Some(note) = open.check(&mut self.destination)? {
            let _ = self.to_session.send(DiskEvent::Note(note));
        }
        Ok(())
    }

    fn append(&mut self, blocks: Vec<u8>, draft: Vec<u8>, rows: RowCounts) -> Result<(), String> {
        self.check_file()?;
        let Some(open) = &mut self.open else { return Ok(()) };
        let has_rows = rows != open.earlier_rows || !draft.is_empty();
        open.trace.append(blocks, draft).map_err(|error| write_error(&open.path, &error))?;
        open.rows = rows;
        open.is_unsynced = true;
        if has_rows {
            self.destination.newest_has_rows();
        }
        Ok(())
    }

    fn open_next(&mut self) -> Result<(), String> {
        self.sync(false);
        let (file, path) = self.destination.create().map_err(|error| error.to_string())?;
        let earlier_rows = self.open.as_ref().map(|open| open.rows).unwrap_or_default();
        self.open = Some(OpenTrace::new(file, path.clone(), earlier_rows));
        let _ = self.to_session.send(DiskEvent::Opened(path));
        Ok(())
    }

    /// Unless it `must`, this is skipped while the disk is busy with earlier syncs.
    fn sync(&mut self, must: bool) {
        let Some(open) = self.open.as_mut().filter(|open| open.is_unsynced) else { return };
        let Ok(file) = open.trace.file().try_clone() else { return };
        let job = (file, open.path.clone());
        open.is_unsynced = if must { self.to_sync.send(job).is_err() } else { self.to_sync.try_send(job).is_err() };
    }
}

fn write_error(path: &Path, error: &io::Error) -> String {
    let fix = match error.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT) => "free some space, or choose another disk with -o",
        Some(libc::EFBIG) => "raise `ulimit -f`, or stay under it with --max-size",
        _ => "choose another disk with -o",
    };
    format!("cannot write {}: {error}; it keeps what was recorded before\nfix: {fix}", path.display())
}
