//! The weighted stacks of one view, which every format is written from.

use std::collections::{BTreeMap, HashMap};

use crate::analysis::{CodeKind, Frame, FrameId, RowContext, StackId, Trace, WaitKind};

/// What a stack's width stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    /// Samples
    Cpu,
    /// Time off the CPU, without idle threads
    Blocked,
    /// Allocated bytes
    Alloc,
    /// Thrown exceptions
    Exceptions,
}

/// One measure of a trace.
pub struct Profile {
    /// With the labels that this view adds to its frames and stacks.
    pub trace: Trace,
    pub measure: Measure,
    pub entries: Vec<Entry>,
}

/// The total of one stack on one thread.
pub struct Entry {
    pub site: RowContext,
    pub count: u64,
    /// Samples, nanoseconds, bytes or exceptions.
    pub weight: u64,
}

impl Measure {
    pub const ALL: [Measure; 4] = [Measure::Cpu, Measure::Blocked, Measure::Alloc, Measure::Exceptions];

    pub fn is_in(self, trace: &Trace) -> bool {
        match self {
            Measure::Cpu => !trace.samples.is_empty(),
            Measure::Blocked => trace.waits.iter().any(|row| row.detail.kind != WaitKind::Idle),
            Measure::Alloc => !trace.allocations.is_empty(),
            Measure::Exceptions => !trace.exceptions.is_empty(),
        }
    }

    /// In the order of threads, then of stacks. A wait ends in a frame for its kind, and an allocation or an exception
    /// in one for its type. These are added to the trace.
    pub fn entries(self, trace: &mut Trace) -> Vec<Entry> {
        let Trace { frames, stacks, texts, .. } = trace;
        let mut labels = HashMap::new();
        let mut labelled = |site: RowContext, label: &str, count, weight| {
            let frame = *labels.entry(label.to_owned()).or_insert_with(|| {
                frames.push(Frame::label(format!("[{label}]"), CodeKind::Label));
                FrameId(frames.len() as u32 - 1)
            });
            Entry { site: RowContext { stack: stacks.push(site.stack, frame), ..site }, count, weight }
        };
        let mut entries: Vec<_> = match self {
            Measure::Cpu => (trace.samples.iter())
                .map(|row| Entry { site: row.site, count: row.total.count, weight: row.total.count })
                .collect(),
            Measure::Blocked => (trace.waits.iter().filter(|row| row.detail.kind != WaitKind::Idle))
                .map(|row| labelled(row.site, row.detail.kind.label(), row.total.count, row.total.amount))
                .collect(),
            Measure::Alloc => (trace.allocations.iter())
                .map(|row| labelled(row.site, &texts[row.detail.type_name as usize], row.total.count, row.total.amount))
                .collect(),
            Measure::Exceptions => (trace.exceptions.iter())
                .map(|row| labelled(row.site, &texts[row.detail.type_name as usize], row.total.count, row.total.count))
                .collect(),
        };
        entries.sort_unstable_by_key(|entry| (entry.site.thread, entry.site.stack, entry.site.slice));
        entries
    }
}

impl Profile {
    pub fn new(mut trace: Trace, measure: Measure) -> Profile {
        Profile { entries: measure.entries(&mut trace), trace, measure }
    }

    /// The weights of all threads together.
    pub fn by_stack(&self) -> BTreeMap<StackId, u64> {
        let mut weights = BTreeMap::new();
        for entry in &self.entries {
            let weight: &mut u64 = weights.entry(entry.site.stack).or_default();
            *weight = weight.saturating_add(entry.weight);
        }
        weights
    }

    /// A stack's frames without its process, leaf first. An empty stack keeps the process, so that it is counted.
    pub fn frames(&self, stack: StackId) -> Vec<FrameId> {
        let code: Vec<_> = self.trace.code_frames(stack).collect();
        if code.is_empty() { self.trace.stacks.frames(stack).collect() } else { code }
    }
}
