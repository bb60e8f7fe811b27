//! Trees of calls, weighed by samples, allocated bytes, exceptions or waiting.

use serde::Serialize;

use super::cpu::{Function, sampled_seconds};
use super::seconds;
use super::weighted::{MethodError, Weighted, Weights, by_count};
use crate::analysis::sums::Total;
use crate::analysis::{CodeKind, StackId, StackTable, Trace, WaitKind};

/// Smaller branches are left out of a tree.
const MIN_PERCENT: f64 = 0.5;
/// The name of the row that stands for them.
const LEFT_OUT: &str = "[smaller branches]";

/// What a tree's branches are weighed by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Weight {
    Samples,
    Bytes,
    Exceptions,
    /// Without idle threads.
    #[serde(rename = "seconds")]
    Waiting,
}

/// Which way a tree grows from its method.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Callers,
    Callees,
}

/// Percentages are of `total`.
#[derive(Serialize)]
pub struct Tree<'a> {
    /// How many samples, exceptions or waits there are in all.
    pub samples: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled_seconds: Option<f64>,
    pub unit: Weight,
    pub total: f64,
    /// Each row is followed by the deeper rows under it.
    pub tree: Vec<TreeRow<'a>>,
}

/// A call, or the calls of one caller that are left out.
#[derive(Serialize)]
pub struct TreeRow<'a> {
    pub depth: usize,
    #[serde(flatten)]
    pub function: Function<'a>,
    /// In the tree's unit.
    pub inclusive: f64,
    pub exclusive: f64,
    /// How many branches the row stands for, if it is no function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_out: Option<usize>,
}

impl Weight {
    fn of(self, trace: &Trace) -> Weighted<'_> {
        let stacks = &trace.stacks;
        match self {
            Weight::Samples => Weighted::of_samples(trace),
            Weight::Bytes => Weighted::new(stacks, trace.allocations.iter().map(|row| (row.site.stack, row.total))),
            Weight::Exceptions => {
                Weighted::new(stacks, trace.exceptions.iter().map(|row| (row.site.stack, by_count(row.total))))
            }
            Weight::Waiting => {
                let waits = trace.waits.iter().filter(|row| row.detail.kind != WaitKind::Idle);
                Weighted::new(stacks, waits.map(|row| (row.site.stack, row.total)))
            }
        }
    }

    fn in_unit(self, total: Total) -> f64 {
        if self == Weight::Waiting { seconds(total.amount) } else { total.amount as f64 }
    }
}

/// `width` is the most branches that one fork shows.
pub fn call_tree(trace: &Trace, weight: Weight, width: usize) -> Tree<'_> {
    let weighted = weight.of(trace);
    tree(trace, &weighted, weight, weighted.total(), width)
}

/// The tree of a method's callers or callees, with the method at its root.
pub fn relatives<'a>(
    trace: &'a Trace,
    weight: Weight,
    method: &str,
    direction: Direction,
    width: usize,
) -> Result<Tree<'a>, MethodError> {
    let weighted = weight.of(trace);
    if weighted.total().amount == 0 {
        return Ok(tree(trace, &weighted, weight, weighted.total(), width));
    }
    let name = weighted.find_method(trace, method)?;
    let is_method: Vec<_> = trace.frames.iter().map(|frame| frame.name == name).collect();
    let mut stacks = StackTable::default();
    let mut through_method = Vec::new();
    let mut in_method = Vec::new();
    let mut path = Vec::new();
    for (stack, ..) in trace.stacks.iter() {
        let total = weighted.weights[stack.index()].exclusive;
        if total.amount == 0 {
            continue;
        }
        path.clear();
        path.extend(trace.code_frames(stack));
        if direction == Direction::Callees {
            path.reverse();
        }
        if let Some(start) = path.iter().position(|frame| is_method[frame.0 as usize]) {
            let branch = path[start..].iter().fold(StackId::EMPTY, |branch, &frame| stacks.push(branch, frame));
            through_method.push((branch, total));
            if start == 0 {
                in_method.push((branch, total));
            }
        }
    }
    let mut branches = Weighted::new(&stacks, through_method.into_iter());
    if direction == Direction::Callers {
        // On each row, the exclusive part is what the method itself did when it was called that way.
        for (row, own) in branches.weights.iter_mut().zip(Weighted::new(&stacks, in_method.into_iter()).weights) {
            row.exclusive = own.inclusive;
        }
    }
    Ok(tree(trace, &branches, weight, weighted.total(), width))
}

fn tree<'a>(trace: &'a Trace, weighted: &Weighted<'_>, unit: Weight, all: Total, width: usize) -> Tree<'a> {
    let least = (weighted.total().amount as f64 * MIN_PERCENT / 100.0).ceil() as u64;
    let row = |depth, name, module, kind, weights: Weights, left_out| TreeRow {
        depth,
        function: Function::new(name, module, kind, weights, all.amount),
        inclusive: unit.in_unit(weights.inclusive),
        exclusive: unit.in_unit(weights.exclusive),
        left_out,
    };
    let calls = weighted.calls();
    let mut rows = Vec::new();
    let mut path = vec![calls.from(StackId::EMPTY).enumerate()];
    while let Some(depth) = path.len().checked_sub(1) {
        let Some((rank, (stack, frame))) = path[depth].next() else {
            path.pop();
            continue;
        };
        let weights = weighted.weights[stack.index()];
        if rank < width && weights.inclusive.amount >= least {
            let frame = trace.frame(frame);
            rows.push(row(depth, &frame.name, &frame.module, frame.kind, weights, None));
            path.push(calls.from(stack).enumerate());
            continue;
        }
        let mut rest = weights.inclusive;
        let mut branches = 1;
        for (_, (stack, _)) in &mut path[depth] {
            rest.add(weighted.weights[stack.index()].inclusive);
            branches += 1;
        }
        let weights = Weights { inclusive: rest, exclusive: rest };
        rows.push(row(depth, LEFT_OUT, "", CodeKind::Label, weights, Some(branches)));
    }
    Tree {
        samples: all.count,
        sampled_seconds: (unit == Weight::Samples).then(|| sampled_seconds(trace, all.count)),
        unit,
        total: unit.in_unit(all),
        tree: rows,
    }
}
