//! Where the samples fall, by function.

use std::cmp::Reverse;

use serde::Serialize;

use super::weighted::{Weighted, Weights};
use super::{percent, seconds};
use crate::analysis::{CodeKind, Frame, Trace};

/// The cpu view.
#[derive(Serialize)]
pub struct Functions<'a> {
    pub samples: u64,
    pub sampled_seconds: f64,
    pub exclusive: Vec<Function<'a>>,
    pub inclusive: Vec<Function<'a>>,
}

/// A function's samples, with and without those of what it calls.
#[derive(Serialize)]
pub struct Function<'a> {
    pub name: &'a str,
    pub module: &'a str,
    pub kind: CodeKind,
    pub inclusive_samples: u64,
    pub inclusive_percent: f64,
    pub exclusive_samples: u64,
    pub exclusive_percent: f64,
}

impl<'a> Function<'a> {
    /// Percentages are of the amount `all`.
    pub(super) fn new(name: &'a str, module: &'a str, kind: CodeKind, weights: Weights, all: u64) -> Function<'a> {
        Function {
            name,
            module,
            kind,
            inclusive_samples: weights.inclusive.count,
            inclusive_percent: percent(weights.inclusive.amount, all),
            exclusive_samples: weights.exclusive.count,
            exclusive_percent: percent(weights.exclusive.amount, all),
        }
    }
}

pub fn sampled_seconds(trace: &Trace, samples: u64) -> f64 {
    seconds(samples.saturating_mul(trace.sample_period))
}

/// By frame: whether it only leads from a thread's start to its real code, as .NET's host does.
pub(super) fn start_up_frames(trace: &Trace) -> Vec<bool> {
    let mut is_start_up: Vec<_> =
        trace.frames.iter().map(|frame| frame.kind == CodeKind::Native && !frame.is_own && !trace.is_raw).collect();
    let mut has_started = vec![false; trace.stacks.id_count()];
    for (stack, caller, id) in trace.stacks.iter() {
        let frame = trace.frame(id);
        has_started[stack.index()] = has_started[caller.index()] || frame.is_own || frame.kind == CodeKind::Managed;
        is_start_up[id.0 as usize] &= !has_started[stack.index()];
    }
    is_start_up
}

pub fn functions(trace: &Trace, top: usize) -> Functions<'_> {
    let weighted = Weighted::of_samples(trace);
    let samples = weighted.total().count;
    let all = trace.frames.iter().zip(weighted.by_frame(trace.frames.len())).zip(start_up_frames(trace));
    let shown = all.filter(|((frame, weights), is_start_up)| {
        frame.kind != CodeKind::Label && (!is_start_up || weights.exclusive.count > 0)
    });
    let shown: Vec<(&Frame, Weights)> = shown.map(|(row, _)| row).collect();
    let table = |order: fn(&Weights) -> (u64, u64)| {
        let mut rows: Vec<_> = shown.iter().copied().filter(|(_, weights)| order(weights).0 > 0).collect();
        rows.sort_by_key(|(frame, weights)| (Reverse(order(weights)), &frame.name));
        let rows = rows.into_iter().take(top);
        rows.map(|(frame, weights)| Function::new(&frame.name, &frame.module, frame.kind, weights, samples)).collect()
    };
    Functions {
        samples,
        sampled_seconds: sampled_seconds(trace, samples),
        exclusive: table(|weights| (weights.exclusive.count, weights.inclusive.count)),
        inclusive: table(|weights| (weights.inclusive.count, weights.exclusive.count)),
    }
}
