//! A trace's totals, after the filter. Times are nanoseconds from the start of the trace.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::ending::{Ending, Thrown};
use super::frame::{CodeKind, Frame, FrameId};
use super::gc::GcHistory;
use super::jit::JitHistory;
use super::requests::Requests;
use super::stack_table::{StackId, StackTable};
use super::start_pause::StartPause;
use super::sums::Total;
use super::time_spans::TimeSpans;
use super::vitals::Vitals;
use super::waiting::WaitKind;
use crate::dotnet::clr_events::ObjectHeap;
use crate::dotnet::counter_events::{Counter, CounterDecoder};

/// All that the views are made from.
pub struct Trace {
    /// Its frames have their full names.
    pub is_raw: bool,
    pub sample_kind: SampleKind,
    /// The nanoseconds that one sample stands for.
    pub sample_period: u64,
    /// When the trace started, in RFC 3339.
    pub started: String,
    /// It is long, or was chosen by the clock, so seconds from its start would tell a reader little.
    pub speaks_clock_time: bool,
    /// `--since` or `--until` chose it, so its paths alone would give a trace with another start.
    pub is_excerpt: bool,
    /// The time of its last event.
    pub length: u64,
    /// From `--from` to `--to`, as far as the trace goes.
    pub window: Range<u64>,
    /// The times whose events count: the window, or the parts of it that `--during` names.
    pub chosen: TimeSpans,
    /// The chosen time in which the recording was live. It leaves out attaching, stopping and gaps between files.
    pub covered: TimeSpans,
    /// The event of `--during`, if the trace has no Start of it.
    pub(super) missing_start: Option<String>,
    /// The names of the events that start something, without that ending.
    pub(super) start_events: Vec<String>,
    /// The length of the time slices that [`RowContext::slice`] counts from the window's start.
    pub slice_length: u64,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub frames: Vec<Frame>,
    pub(super) full_names: Vec<String>,
    /// The modules that have unnamed frames and a build id, by which a debug file could name them.
    pub nameable_modules: BTreeSet<String>,
    /// Each stack's root is the label of its process.
    pub stacks: StackTable<FrameId>,
    pub samples: Vec<Row<Sample>>,
    /// Those of them that were taken while work piled up for the thread pool.
    pub backlog_samples: Vec<Row<bool>>,
    pub waits: Vec<Row<Wait>>,
    pub allocations: Vec<Row<Allocated>>,
    pub exceptions: Vec<Row<Thrown>>,
    pub contentions: Vec<Row<()>>,
    /// The time in which locks were waited for, by the stacks of their holders. The stack is empty where that is unknown.
    pub lock_holding: Vec<Row<()>>,
    /// The detail is the reason.
    pub gc_triggers: Vec<Row<u32>>,
    /// The events or requests that `--per` names. The detail is the text of their name.
    pub operations: Vec<Row<u32>>,
    pub requests: Requests,
    /// The types and messages that rows refer to.
    pub texts: Vec<String>,
    /// By provider and name.
    pub event_counts: BTreeMap<(String, String), u64>,
    pub integrity: Integrity,
}

/// What a sample stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SampleKind {
    Cpu,
    /// dotnet-trace's samples of every managed thread, running or not.
    ThreadTime,
}

/// What is missing from the file as a whole.
#[derive(Default)]
pub struct Integrity {
    /// ucollect's own counts, by name.
    pub counts: BTreeMap<String, u64>,
    pub notes: Vec<String>,
    pub sequence_gaps: u64,
    pub malformed_events: u64,
    pub dropped_counter_values: u64,
    /// For each file that was read only in part: its name if there are several, and why.
    pub damage: Vec<(String, String)>,
    /// Files that were sampled at another rate than the first.
    pub has_mixed_rates: bool,
}

/// One process, which may go on through several files.
#[derive(Default)]
pub struct Process {
    /// Empty unless the trace has several.
    pub host: String,
    pub pid: u32,
    /// The name that the kernel has for it.
    pub program: String,
    pub entry_assembly: String,
    pub container: String,
    pub cgroup: String,
    pub is_selected: bool,
    pub is_dotnet: bool,
    /// It is the ucollect that made the recording, and the filter does not ask for it.
    pub is_collector: bool,
    /// Hardly any of its work is in code of its own, so its rows go to the most telling frames instead.
    pub lacks_own_code: bool,
    /// When it started, if the trace saw that.
    pub created: Option<u64>,
    pub exited: Option<u64>,
    /// How it ended, if the trace can tell.
    pub ending: Option<Ending>,
    pub vitals: Vitals,
    pub jit: JitHistory,
    pub start_pause: StartPause,
    /// Its samples, whatever the filter.
    pub all_samples: u64,
    pub gc: GcHistory,
    /// Each counter's times and values.
    pub counters: BTreeMap<Counter, Vec<(u64, f64)>>,
    pub(super) counter_decoder: CounterDecoder,
    /// The thread pool's size each time that it grew because its workers were blocked.
    pub forced_pool_sizes: Vec<u32>,
    pub(super) pool_size: u32,
    /// How many Starts of the event of `--during` await their Stop.
    pub(super) open_starts: u32,
}

/// One thread of a process.
#[derive(Default)]
pub struct Thread {
    pub process: usize,
    pub tid: u32,
    pub name: String,
    /// The time of its last thread-time sample in the file in hand.
    pub(super) last_sampled: Option<u64>,
    /// The intervals between its thread-time samples.
    pub(super) sample_intervals: Total,
    /// The stack of its latest wait.
    pub last_wait: Option<StackId>,
    pub(super) runs_background_gcs: bool,
    /// Since when, and on which stack, it has been waiting for a lock.
    pub(super) contention: Option<(u64, StackId)>,
}

/// Where and when some events happened.
#[derive(Debug, Clone, Copy)]
pub struct RowContext {
    pub process: u32,
    pub thread: u32,
    pub stack: StackId,
    /// The application's method that is nearest to the leaf.
    pub own: Option<FrameId>,
    pub slice: u16,
}

/// The total of the events that are alike in all that a view can ask about.
#[derive(Debug, Clone, Copy)]
pub struct Row<T> {
    pub site: RowContext,
    pub detail: T,
    pub total: Total,
}

/// The detail of a row of samples.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub kind: CodeKind,
    pub is_cut: bool,
    pub is_leaf_named: bool,
}

/// The detail of a row of waits.
#[derive(Debug, Clone, Copy)]
pub struct Wait {
    pub kind: WaitKind,
    pub is_on_pool: bool,
}

/// The detail of a row of allocation samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Allocated {
    pub type_name: u32,
    pub heap: ObjectHeap,
    pub is_random: bool,
}

/// `--during` names an event that never starts.
#[derive(Debug, thiserror::Error)]
#[error("no `{wanted}` starts in this trace, or in the chosen processes\nfix: {fix}")]
pub struct NoSuchStart {
    wanted: String,
    fix: String,
}

impl Process {
    pub fn name(&self) -> &str {
        [&self.entry_assembly, &self.program].into_iter().find(|name| !name.is_empty()).map_or("process", |name| name)
    }

    pub fn label(&self) -> String {
        let on_host = if self.host.is_empty() { String::new() } else { format!(" on {}", self.host) };
        format!("{} ({}){on_host}", self.name(), self.pid)
    }
}

impl Thread {
    pub fn compiles_in_background(&self) -> bool {
        // The kernel cuts ".NET Tiered Compilation" short.
        self.name.starts_with(".NET Tiered")
    }
}

impl Trace {
    /// The length that every view shows, and that every rate is of.
    pub fn seconds(&self) -> f64 {
        self.covered.length() as f64 / 1e9
    }

    /// The part of that in which a process lived.
    pub fn seconds_of(&self, process: &Process) -> f64 {
        self.covered.overlap(process.created.unwrap_or(0)..process.exited.unwrap_or(u64::MAX)) as f64 / 1e9
    }

    pub fn check_during(&self) -> Result<(), NoSuchStart> {
        const MOST_SUGGESTIONS: usize = 8;
        let Some(wanted) = self.missing_start.clone() else { return Ok(()) };
        let fix = match &self.start_events[..] {
            [] => "record its EventSource with --providers NAME".to_owned(),
            names => format!(
                "record its EventSource with --providers NAME, or take one of {}",
                names[..names.len().min(MOST_SUGGESTIONS)].join(", ")
            ),
        };
        Err(NoSuchStart { wanted, fix })
    }

    /// A name with its namespace and arguments. Of overloads and tiers, it is the first that the trace has.
    pub fn full_name(&self, id: FrameId) -> &str {
        self.full_names.get(id.0 as usize).filter(|name| !name.is_empty()).unwrap_or(&self.frame(id).name)
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }

    pub fn process(&self, site: &RowContext) -> &Process {
        &self.processes[site.process as usize]
    }

    pub fn selected_processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|process| process.is_selected)
    }

    pub fn text(&self, id: u32) -> &str {
        &self.texts[id as usize]
    }

    /// A stack's frames without its process, leaf first.
    pub fn code_frames(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        let callers = std::iter::successors(self.stacks.pop(stack), |&(caller, _)| self.stacks.pop(caller));
        callers.filter(|&(caller, _)| caller != StackId::EMPTY).map(|(_, frame)| frame)
    }

    pub fn leaf(&self, stack: StackId) -> Option<FrameId> {
        self.code_frames(stack).next()
    }
}
