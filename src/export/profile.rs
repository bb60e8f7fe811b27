//! The weighted stacks of one view, which every format is written from.

use std::collections::{BTreeMap, HashMap};

use crate::analysis::{CodeKind, Frame, FrameId, RowContext, SampleKind, StackId, Trace, WaitKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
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

pub struct Profile {
    /// With the labels that this view adds to its frames and stacks.
    pub trace: Trace,
    pub measure: Measure,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub site: RowContext,
    pub count: u64,
    /// Samples, nanoseconds, bytes or exceptions.
    pub weight: u64,
}

impl Profile {
    /// A wait ends in a frame for its kind, and an allocation or an exception in one for its type.
    pub fn new(mut trace: Trace, measure: Measure) -> Profile {
        let (frames, stacks, texts) = (&mut trace.frames, &mut trace.stacks, &trace.texts);
        let mut labels = HashMap::new();
        let mut labelled = |site: RowContext, label: &str| {
            let frame = *labels.entry(label.to_owned()).or_insert_with(|| {
                frames.push(Frame::label(format!("[{label}]"), CodeKind::Label));
                FrameId(frames.len() as u32 - 1)
            });
            RowContext { stack: stacks.push(site.stack, frame), ..site }
        };
        let entry = |site, count, weight| Entry { site, count, weight };
        let mut entries: Vec<_> = match measure {
            Measure::Cpu => trace.samples.iter().map(|row| entry(row.site, row.total.count, row.total.count)).collect(),
            Measure::Blocked => (trace.waits.iter().filter(|row| row.detail.kind != WaitKind::Idle))
                .map(|row| entry(labelled(row.site, row.detail.kind.label()), row.total.count, row.total.amount))
                .collect(),
            Measure::Alloc => (trace.allocations.iter())
                .map(|row| {
                    entry(labelled(row.site, &texts[row.detail.type_name as usize]), row.total.count, row.total.amount)
                })
                .collect(),
            Measure::Exceptions => (trace.exceptions.iter())
                .map(|row| {
                    entry(labelled(row.site, &texts[row.detail.type_name as usize]), row.total.count, row.total.count)
                })
                .collect(),
        };
        entries.sort_unstable_by_key(|entry| (entry.site.thread, entry.site.stack, entry.site.slice));
        Profile { trace, measure, entries }
    }

    pub fn title(&self) -> &'static str {
        match self.measure {
            Measure::Cpu if self.trace.sample_kind == SampleKind::ThreadTime => "Thread time",
            Measure::Cpu => "CPU",
            Measure::Blocked => "Blocked time",
            Measure::Alloc => "Allocations",
            Measure::Exceptions => "Exceptions",
        }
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
