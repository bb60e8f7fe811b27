//! Takes a heap snapshot and saves it: from memory where that can be read, and else from the runtime's events.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};

use super::heap_events::graph_from_events;
use super::live_heap::{HeapError, Limits, check_memory, copy_heap};
use super::output::Output;
use super::subject::{Progress, Subject};
use crate::dotnet::inspect::{CaptureError, check_version, graph_bytes, heap_graph};
use crate::dotnet::memory::OpenError;
use crate::dotnet::{Endpoint, looks_like_dotnet_mapping};
use crate::gcdump::{self, Graph, Origin, Snapshot};
use crate::model::{Pid, plural};
use crate::session::OutputPlan;
use crate::sys::pause::PauseError;

/// Where a snapshot comes from.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum HeapSource {
    /// Memory, or else events
    Auto,
    /// A copy of the process's memory, taken in a short pause
    Memory,
    /// The runtime's own events, at the cost of a full collection
    Events,
}

/// A snapshot that is on disk.
pub struct SavedHeap {
    pub snapshot: Snapshot,
    pub path: PathBuf,
    pub file_bytes: u64,
    /// How long the process stood still.
    pub pause: Option<Duration>,
}

/// A snapshot that has yet to be saved.
struct Taken {
    graph: Graph,
    addresses: Vec<u64>,
    pause: Option<Duration>,
    warnings: Vec<String>,
    tool: &'static str,
}

/// Why memory gave no snapshot.
enum Failure {
    /// The runtime's events may still give one.
    Unreadable(String),
    Final(anyhow::Error),
}

pub fn save_heap(
    subject: &Subject,
    source: HeapSource,
    plan: OutputPlan,
    progress: &mut dyn Progress,
) -> anyhow::Result<SavedHeap> {
    let output = Output::prepare(plan, subject, "gcdump")?;
    let taken_at = jiff::Timestamp::now();
    let mut taken = take(subject, source, progress)?;
    if taken.graph.nodes().any(|node| taken.graph.size_of(node) as usize == Graph::LIMIT) {
        taken.warnings.push("an array of over 2 GiB is counted as 2 GiB, the most that a .gcdump can hold".into());
    }
    let is_live = matches!(subject, Subject::Process(_));
    let origin = Origin {
        tool: taken.tool.into(),
        host: nix::unistd::gethostname().ok().filter(|_| is_live).unwrap_or_default().to_string_lossy().into(),
        process: subject.name(),
        pid: subject.pid().0,
        taken: is_live.then_some(taken_at),
        log: taken.warnings.join("\n"),
        is_sampled: false,
    };
    // A node takes 12 bytes, and about 3 for its type and its count of references, each of which takes as many.
    output.check_space(15 * taken.graph.node_count() as u64 + 3 * taken.graph.reference_count() as u64)?;
    progress.step("Writing the snapshot");
    let snapshot = Snapshot { graph: taken.graph, origin };
    let (path, file_bytes) = output.write(|file| gcdump::write(&snapshot, &taken.addresses, file))?;
    Ok(SavedHeap { snapshot, path, file_bytes, pause: taken.pause })
}

fn take(subject: &Subject, source: HeapSource, progress: &mut dyn Progress) -> anyhow::Result<Taken> {
    let attempt = match source {
        HeapSource::Events => Err(Failure::Unreadable(String::new())),
        _ => from_memory(subject, progress),
    };
    let reason = match attempt {
        Ok(taken) => return Ok(taken),
        Err(Failure::Final(error)) => return Err(error),
        Err(Failure::Unreadable(reason)) => reason,
    };
    let pid = match subject {
        Subject::Process(_) if source == HeapSource::Memory => {
            bail!(
                "cannot read the heap of {subject}: {reason}\nfix: pass --source events, which costs it a full collection"
            )
        }
        Subject::Process(pid) => *pid,
        Subject::Core { .. } => match subject.missed_files() {
            Some(missed) => bail!("cannot read the heap of {subject}: {missed}"),
            None => {
                bail!("cannot read the heap of {subject}: {reason}\nfix: take a dump of .NET 8 or 10, with --type heap")
            }
        },
    };
    if source == HeapSource::Auto {
        progress.say(&format!("warning: the heap of {subject} cannot be read from its memory: {reason}"));
    }
    let (graph, addresses, pause) = graph_from_events(pid, progress)?;
    Ok(Taken { graph, addresses, pause: Some(pause), warnings: Vec::new(), tool: "ucollect, from events" })
}

fn from_memory(subject: &Subject, progress: &mut dyn Progress) -> Result<Taken, Failure> {
    let runtime = subject.runtime().map_err(|error| unopened(subject, &error))?;
    check_version(&runtime).map_err(Failure::Unreadable)?;
    let copied = copy_heap(subject, &runtime, Limits::GENEROUS, progress).map_err(|error| uncopied(subject, &error))?;
    let live = copied.live;
    check_memory(graph_bytes(&live)).map_err(|error| uncopied(subject, &error))?;
    check_size(live.references).map_err(Failure::Final)?;
    progress.step("Naming the types and the roots");
    let (graph, addresses) = heap_graph(&runtime, &live);
    let mut warnings = Vec::from_iter(subject.missed_files().map(|missed| missed.replace("\nfix:", "; to name all,")));
    if live.broken_references > 0 {
        let count = plural(live.broken_references, "reference leads", "references lead");
        warnings.push(format!("{count} to no object, so some objects may be missing"));
    }
    Ok(Taken { graph, addresses, pause: copied.pause, warnings, tool: "ucollect" })
}

fn check_size(references: u64) -> anyhow::Result<()> {
    ensure!(references < Graph::LIMIT as u64 / 2, "the heap has more objects than a .gcdump can hold");
    Ok(())
}

fn unopened(subject: &Subject, error: &OpenError) -> Failure {
    match (error, subject) {
        // A NativeAOT program has another runtime, which can send events.
        (OpenError::NoRuntime, Subject::Process(pid)) if Endpoint::is_advertised(*pid) => {
            Failure::Unreadable("its runtime is not CoreCLR".into())
        }
        (OpenError::NoRuntime, _) if subject.missed_files().is_none() => Failure::Final(not_dotnet(subject)),
        (OpenError::Io(error), Subject::Process(pid))
            if error.kind() == ErrorKind::PermissionDenied && !Endpoint::is_advertised(*pid) =>
        {
            Failure::Final(anyhow!("cannot read {subject}: permission denied\nfix: use sudo"))
        }
        _ => Failure::Unreadable(error.to_string()),
    }
}

fn not_dotnet(subject: &Subject) -> anyhow::Error {
    anyhow!("{subject} is not a .NET process\nfix: `ucollect ps` lists those that are")
}

/// Fails for a process that has no sign of a runtime. One that we may not look at gets the benefit of the doubt.
pub fn check_is_dotnet(pid: Pid) -> anyhow::Result<()> {
    let Ok(maps) = std::fs::read(format!("/proc/{pid}/maps")) else { return Ok(()) };
    let has_runtime = String::from_utf8_lossy(&maps).lines().any(looks_like_dotnet_mapping);
    if has_runtime || Endpoint::is_advertised(pid) { Ok(()) } else { Err(not_dotnet(&Subject::Process(pid))) }
}

fn uncopied(subject: &Subject, error: &HeapError) -> Failure {
    let fix = match error {
        HeapError::ShortOfMemory { .. } => {
            "run ucollect outside any memory limit, or take a `ucollect dump` and read it on a larger host with --core"
        }
        HeapError::Pause(PauseError::Gone) => "choose a process that is running",
        HeapError::Pause(PauseError::NotStopping(_)) | HeapError::Capture(CaptureError::Outgrown) => "try again",
        HeapError::Capture(CaptureError::Collecting) => "try again, at a moment when it is not collecting",
        _ => return Failure::Unreadable(error.to_string()),
    };
    Failure::Final(anyhow!("cannot copy the heap of {subject}: {error}\nfix: {fix}"))
}
