//! Where the samples fall: by function, and as trees of calls.

use std::cmp::Reverse;

use serde::Serialize;

use super::{percent, seconds};
use crate::analysis::{CodeKind, FrameId, StackId, StackTable, Trace};

/// Smaller branches are left out of a tree.
const MIN_TREE_PERCENT: f64 = 0.5;
const MAX_CANDIDATES: usize = 8;

#[derive(Serialize)]
pub struct Functions<'a> {
    pub samples: u64,
    pub sampled_seconds: f64,
    pub exclusive: Vec<Function<'a>>,
    pub inclusive: Vec<Function<'a>>,
}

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

#[derive(Serialize)]
pub struct Tree<'a> {
    pub samples: u64,
    pub sampled_seconds: f64,
    /// Each row is followed by the deeper rows under it.
    pub tree: Vec<TreeRow<'a>>,
}

#[derive(Serialize)]
pub struct TreeRow<'a> {
    pub depth: usize,
    #[serde(flatten)]
    pub function: Function<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Callers,
    Callees,
}

#[derive(Debug, thiserror::Error)]
pub enum MethodError {
    #[error("no sampled method is named like `{0}`\nfix: take a name from the `cpu` view, or any part of one")]
    Unknown(String),
    #[error("`{wanted}` fits several methods: {}\nfix: give more of the name", candidates.join(", "))]
    Ambiguous { wanted: String, candidates: Vec<String> },
}

/// Samples on the stacks of a table.
struct Weighted<'a> {
    stacks: &'a StackTable<FrameId>,
    exclusive: Vec<u64>,
    inclusive: Vec<u64>,
}

impl<'a> Weighted<'a> {
    fn new(stacks: &'a StackTable<FrameId>, samples: impl Iterator<Item = (StackId, u64)>) -> Weighted<'a> {
        let mut exclusive = vec![0; stacks.id_count()];
        samples.for_each(|(stack, count)| exclusive[stack.index()] += count);
        let mut inclusive = exclusive.clone();
        stacks.accumulate(&mut inclusive);
        Weighted { stacks, exclusive, inclusive }
    }

    fn of(trace: &'a Trace) -> Weighted<'a> {
        Weighted::new(&trace.stacks, trace.samples.iter().map(|row| (row.site.stack, row.total.count)))
    }

    fn total(&self) -> u64 {
        self.inclusive[StackId::EMPTY.index()]
    }

    /// Visits the stacks of `least` samples or more, depth first, with at most `width` callees of each.
    fn walk(&self, least: u64, width: usize, mut visit: impl FnMut(usize, StackId, FrameId)) {
        let heavy = self.stacks.iter().filter(|(stack, ..)| self.inclusive[stack.index()] >= least.max(1));
        let mut calls: Vec<_> = heavy
            .map(|(stack, caller, frame)| (caller, Reverse(self.inclusive[stack.index()]), stack, frame))
            .collect();
        calls.sort_unstable();
        let mut first_call = vec![u32::MAX; self.stacks.id_count()];
        calls.iter().enumerate().rev().for_each(|(index, call)| first_call[call.0.index()] = index as u32);
        let callees = |caller: StackId| {
            let rest = calls.get(first_call[caller.index()] as usize..).unwrap_or_default();
            rest.iter().take_while(move |call| call.0 == caller).take(width)
        };
        let mut path = vec![callees(StackId::EMPTY)];
        while let Some(level) = path.last_mut() {
            match level.next() {
                Some(&(_, _, stack, frame)) => {
                    visit(path.len() - 1, stack, frame);
                    path.push(callees(stack));
                }
                None => drop(path.pop()),
            }
        }
    }

    /// The inclusive and exclusive samples of each frame. A recursive call counts once.
    fn by_frame(&self, frame_count: usize) -> Vec<(u64, u64)> {
        let (mut totals, mut on_path) = (vec![(0, 0); frame_count], vec![0_u32; frame_count]);
        let mut path: Vec<usize> = Vec::new();
        self.walk(1, usize::MAX, |depth, stack, frame| {
            let frame = frame.0 as usize;
            path.drain(depth..).for_each(|left| on_path[left] -= 1);
            totals[frame].0 += if on_path[frame] == 0 { self.inclusive[stack.index()] } else { 0 };
            totals[frame].1 += self.exclusive[stack.index()];
            on_path[frame] += 1;
            path.push(frame);
        });
        totals
    }

    fn tree<'t>(&self, trace: &'t Trace, all_samples: u64, width: usize) -> Tree<'t> {
        let mut tree = Vec::new();
        self.walk((self.total() as f64 * MIN_TREE_PERCENT / 100.0).ceil() as u64, width, |depth, stack, frame| {
            let samples = (self.inclusive[stack.index()], self.exclusive[stack.index()]);
            tree.push(TreeRow { depth, function: function(trace, frame, samples, all_samples) });
        });
        Tree { samples: all_samples, sampled_seconds: sampled_seconds(trace, all_samples), tree }
    }
}

pub fn sampled_seconds(trace: &Trace, samples: u64) -> f64 {
    seconds(samples.saturating_mul(trace.sample_period))
}

fn function(trace: &Trace, frame: FrameId, (inclusive, exclusive): (u64, u64), all: u64) -> Function<'_> {
    let frame = trace.frame(frame);
    Function {
        name: &frame.name,
        module: &frame.module,
        kind: frame.kind,
        inclusive_samples: inclusive,
        inclusive_percent: percent(inclusive, all),
        exclusive_samples: exclusive,
        exclusive_percent: percent(exclusive, all),
    }
}

/// Marks the frames that only lead from a thread's start to its real code, such as .NET's host.
fn start_up_frames(trace: &Trace) -> Vec<bool> {
    let mut is_start_up: Vec<_> =
        trace.frames.iter().map(|frame| frame.kind == CodeKind::Native && !frame.is_own).collect();
    let mut has_started = vec![false; trace.stacks.id_count()];
    for (stack, caller, id) in trace.stacks.iter() {
        let frame = trace.frame(id);
        has_started[stack.index()] = has_started[caller.index()] || frame.is_own || frame.kind == CodeKind::Managed;
        is_start_up[id.0 as usize] &= !has_started[stack.index()];
    }
    is_start_up
}

pub fn functions(trace: &Trace, top: usize) -> Functions<'_> {
    let weighted = Weighted::of(trace);
    let (samples, mut totals) = (weighted.total(), weighted.by_frame(trace.frames.len()));
    for (total, is_start_up) in totals.iter_mut().zip(start_up_frames(trace)) {
        if is_start_up && total.1 == 0 && !trace.is_raw {
            total.0 = 0;
        }
    }
    let table = |order: fn((u64, u64)) -> (u64, u64)| {
        let code = totals.iter().zip(&trace.frames).zip(0..).filter(|((_, frame), _)| frame.kind != CodeKind::Label);
        let mut rows: Vec<_> =
            code.map(|((&total, frame), id)| (Reverse(order(total)), &frame.name, FrameId(id))).collect();
        rows.retain(|(Reverse((first, _)), ..)| *first > 0);
        rows.sort_unstable();
        rows.into_iter().take(top).map(|(_, _, id)| function(trace, id, totals[id.0 as usize], samples)).collect()
    };
    Functions {
        samples,
        sampled_seconds: sampled_seconds(trace, samples),
        exclusive: table(|(inclusive, exclusive)| (exclusive, inclusive)),
        inclusive: table(|totals| totals),
    }
}

pub fn call_tree(trace: &Trace, width: usize) -> Tree<'_> {
    let weighted = Weighted::of(trace);
    weighted.tree(trace, weighted.total(), width)
}

/// The tree of a method's callers or callees, with the method at its root.
pub fn relatives<'a>(
    trace: &'a Trace,
    method: &str,
    direction: Direction,
    width: usize,
) -> Result<Tree<'a>, MethodError> {
    let weighted = Weighted::of(trace);
    let name = find_method(trace, &weighted, method)?;
    let is_method: Vec<_> = trace.frames.iter().map(|frame| frame.name == name).collect();
    let (mut stacks, mut samples, mut path) = (StackTable::default(), Vec::new(), Vec::new());
    for (stack, ..) in trace.stacks.iter().filter(|(stack, ..)| weighted.exclusive[stack.index()] > 0) {
        path.clear();
        path.extend(trace.code_frames(stack));
        if direction == Direction::Callees {
            path.reverse();
        }
        if let Some(start) = path.iter().position(|frame| is_method[frame.0 as usize]) {
            let branch = path[start..].iter().fold(StackId::EMPTY, |branch, &frame| stacks.push(branch, frame));
            samples.push((branch, weighted.exclusive[stack.index()], start == 0));
        }
    }
    let mut branches = Weighted::new(&stacks, samples.iter().map(|&(branch, count, _)| (branch, count)));
    if direction == Direction::Callers {
        // On each row, the exclusive samples are those in the method itself that came by that way.
        let in_method = samples.iter().filter(|sample| sample.2).map(|&(branch, count, _)| (branch, count));
        branches.exclusive = Weighted::new(&stacks, in_method).inclusive;
    }
    Ok(branches.tree(trace, weighted.total(), width))
}

/// The one sampled name that is `wanted`, else that ends in it, else that contains it.
fn find_method<'a>(trace: &'a Trace, weighted: &Weighted<'_>, wanted: &str) -> Result<&'a str, MethodError> {
    let totals = weighted.by_frame(trace.frames.len());
    let mut sampled: Vec<_> =
        trace.frames.iter().zip(totals).filter(|(frame, total)| total.0 > 0 && frame.kind != CodeKind::Label).collect();
    sampled.sort_by_key(|(frame, total)| (Reverse(total.0), &frame.name));
    let wanted = wanted.trim();
    let lower = wanted.to_lowercase();
    let tests: [&dyn Fn(&str) -> bool; 5] = [
        &|name| name == wanted,
        &|name| name.to_lowercase() == lower,
        &|name| name.to_lowercase().ends_with(&format!(".{lower}")),
        &|name| name.to_lowercase().contains(&lower),
        // A full name, pasted from another tool.
        &|name| {
            name.contains('.') && (name == crate::symbols::short_name(wanted) || wanted.ends_with(&format!(".{name}")))
        },
    ];
    for fits in tests {
        let mut names: Vec<&str> = Vec::new();
        for (frame, _) in sampled.iter().filter(|(frame, _)| fits(&frame.name)) {
            if names.len() < MAX_CANDIDATES && !names.contains(&frame.name.as_str()) {
                names.push(&frame.name);
            }
        }
        match names[..] {
            [] => {}
            [name] => return Ok(name),
            _ => {
                let candidates = names.into_iter().map(str::to_owned).collect();
                return Err(MethodError::Ambiguous { wanted: wanted.to_owned(), candidates });
            }
        }
    }
    Err(MethodError::Unknown(wanted.to_owned()))
}
