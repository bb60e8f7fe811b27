//! A trace's totals, after the filter. Times are nanoseconds from the start of the trace.

use std::collections::BTreeMap;
use std::ops::Range;

use super::frame::{CodeKind, Frame, FrameId};
use super::gc::GcHistory;
use super::stack_table::{StackId, StackTable};
use super::sums::Total;
use super::waiting::WaitKind;
use crate::dotnet::clr_events::ObjectHeap;
use crate::dotnet::counter_events::{Counter, CounterDecoder};

pub struct Trace {
    /// Its frames have their full names.
    pub is_raw: bool,
    pub sample_kind: SampleKind,
    /// The nanoseconds that one sample stands for.
    pub sample_period: u64,
    /// When the trace started, in RFC 3339.
    pub started: String,
    pub length: u64,
    /// Samples and waits start here, after the attaching to .NET processes.
    pub(super) sampled_since: u64,
    /// The part that the filter chose.
    pub window: Range<u64>,
    /// The length of the time slices that [`RowContext::slice`] counts from the window's start.
    pub slice_length: u64,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub frames: Vec<Frame>,
    /// Each stack's root is the label of its process.
    pub stacks: StackTable<FrameId>,
    pub samples: Vec<Row<Sample>>,
    pub waits: Vec<Row<Wait>>,
    pub allocations: Vec<Row<Allocated>>,
    pub exceptions: Vec<Row<Thrown>>,
    pub contentions: Vec<Row<()>>,
    /// The types and messages that rows refer to.
    pub texts: Vec<String>,
    /// By provider and name.
    pub event_counts: BTreeMap<(String, String), u64>,
    pub integrity: Integrity,
}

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
    /// Why reading stopped before the end marker.
    pub damage: Option<String>,
}

#[derive(Default)]
pub struct Process {
    pub pid: u32,
    /// The name that the kernel has for it.
    pub program: String,
    pub entry_assembly: String,
    pub container: String,
    pub cgroup: String,
    pub is_selected: bool,
    /// Its samples, whatever the filter.
    pub all_samples: u64,
    pub gc: GcHistory,
    /// Each counter's times and values.
    pub counters: BTreeMap<Counter, Vec<(u64, f64)>>,
    pub(super) counter_decoder: CounterDecoder,
    /// The thread pool's size each time that it grew because its workers were blocked.
    pub forced_pool_sizes: Vec<u32>,
    pub(super) pool_size: u32,
}

#[derive(Default)]
pub struct Thread {
    pub process: usize,
    pub tid: u32,
    pub name: String,
    /// The times of its first and last thread-time sample, and their number.
    pub(super) sampled: (u64, u64, u64),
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

#[derive(Debug, Clone, Copy)]
pub struct Row<T> {
    pub site: RowContext,
    pub detail: T,
    pub total: Total,
}

#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub kind: CodeKind,
    pub is_cut: bool,
    pub is_leaf_named: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Wait {
    pub kind: WaitKind,
    pub is_on_pool: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Allocated {
    pub type_name: u32,
    pub heap: ObjectHeap,
    pub is_random: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thrown {
    pub type_name: u32,
    pub message: u32,
}

impl Process {
    pub fn name(&self) -> &str {
        [&self.entry_assembly, &self.program].into_iter().find(|name| !name.is_empty()).map_or("process", |name| name)
    }

    pub fn label(&self) -> String {
        format!("{} ({})", self.name(), self.pid)
    }
}

impl Trace {
    pub fn seconds(&self) -> f64 {
        (self.window.end - self.window.start) as f64 / 1e9
    }

    /// The part of the window in which samples and waits were taken.
    pub fn sampled_seconds(&self) -> f64 {
        self.window.end.saturating_sub(self.window.start.max(self.sampled_since)) as f64 / 1e9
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
