//! Totals on a tree of stacks, and the frames that people name in it.

use std::cmp::Reverse;

use crate::analysis::sums::Total;
use crate::analysis::{CodeKind, FrameId, StackId, StackTable, Trace};
use crate::symbols::short_name;

const MAX_CANDIDATES: usize = 8;

/// A name on the command line that does not pick one method.
#[derive(Debug, thiserror::Error)]
pub enum MethodError {
    #[error("no sampled method is named like `{0}`\nfix: take a name from the view's tables, or any part of one")]
    Unknown(String),
    #[error("`{wanted}` fits several methods: {}\nfix: give more of the name", candidates.join(", "))]
    Ambiguous { wanted: String, candidates: Vec<String> },
}

/// A stack's or a frame's total, with and without what it calls.
#[derive(Default, Clone, Copy)]
pub struct Weights {
    pub inclusive: Total,
    pub exclusive: Total,
}

/// The weights of the stacks of a table, by their ids. Amounts decide the order.
pub struct Weighted<'a> {
    pub stacks: &'a StackTable<FrameId>,
    pub weights: Vec<Weights>,
}

/// The stacks of a tree that have any weight, by their callers.
pub struct Calls {
    /// Sorted by caller, and then the heaviest first.
    calls: Vec<(StackId, Reverse<u64>, StackId, FrameId)>,
    /// By stack: where its callees begin.
    first_call: Vec<u32>,
}

impl Calls {
    /// The heaviest first.
    pub fn from(&self, caller: StackId) -> impl Iterator<Item = (StackId, FrameId)> {
        let rest = self.calls.get(self.first_call[caller.index()] as usize..).unwrap_or_default();
        rest.iter().take_while(move |call| call.0 == caller).map(|&(_, _, stack, frame)| (stack, frame))
    }
}

impl<'a> Weighted<'a> {
    pub fn new(stacks: &'a StackTable<FrameId>, totals: impl Iterator<Item = (StackId, Total)>) -> Weighted<'a> {
        let mut weights = vec![Weights::default(); stacks.id_count()];
        for (stack, total) in totals {
            weights[stack.index()].exclusive.add(total);
            weights[stack.index()].inclusive.add(total);
        }
        for (stack, caller, _) in stacks.iter().rev() {
            let inclusive = weights[stack.index()].inclusive;
            weights[caller.index()].inclusive.add(inclusive);
        }
        Weighted { stacks, weights }
    }

    pub fn of_samples(trace: &'a Trace) -> Weighted<'a> {
        Weighted::new(&trace.stacks, trace.samples.iter().map(|row| (row.site.stack, by_count(row.total))))
    }

    pub fn total(&self) -> Total {
        self.weights[StackId::EMPTY.index()].inclusive
    }

    pub fn calls(&self) -> Calls {
        let weight = |stack: StackId| self.weights[stack.index()].inclusive.amount;
        let heavy = self.stacks.iter().filter(|&(stack, ..)| weight(stack) > 0);
        let mut calls: Vec<_> =
            heavy.map(|(stack, caller, frame)| (caller, Reverse(weight(stack)), stack, frame)).collect();
        calls.sort_unstable();
        let mut first_call = vec![u32::MAX; self.stacks.id_count()];
        for (index, call) in calls.iter().enumerate().rev() {
            first_call[call.0.index()] = index as u32;
        }
        Calls { calls, first_call }
    }

    /// The weights of each frame. A recursive call counts once.
    pub fn by_frame(&self, frame_count: usize) -> Vec<Weights> {
        let mut totals = vec![Weights::default(); frame_count];
        let mut on_path = vec![0_u32; frame_count];
        let calls = self.calls();
        let mut path = vec![(None, calls.from(StackId::EMPTY))];
        while let Some((caller, callees)) = path.last_mut() {
            let Some((stack, frame)) = callees.next() else {
                if let Some(left) = *caller {
                    on_path[left] -= 1;
                }
                path.pop();
                continue;
            };
            let (frame, weights): (usize, _) = (frame.0 as usize, self.weights[stack.index()]);
            if on_path[frame] == 0 {
                totals[frame].inclusive.add(weights.inclusive);
            }
            totals[frame].exclusive.add(weights.exclusive);
            on_path[frame] += 1;
            path.push((Some(frame), calls.from(stack)));
        }
        totals
    }

    /// The one name with any weight that is `wanted`, else that ends in it, else that contains it.
    pub fn find_method<'t>(&self, trace: &'t Trace, wanted: &str) -> Result<&'t str, MethodError> {
        let frames = trace.frames.iter().zip(self.by_frame(trace.frames.len()));
        let mut sampled: Vec<_> =
            frames.filter(|(frame, it)| it.inclusive.amount > 0 && frame.kind != CodeKind::Label).collect();
        sampled.sort_by_key(|(frame, weights)| (Reverse(weights.inclusive.amount), &frame.name));
        let wanted = wanted.trim();
        let lower = wanted.to_lowercase();
        let tests: [&dyn Fn(&str) -> bool; 5] = [
            &|name| name == wanted,
            &|name| name.to_lowercase() == lower,
            &|name| name.to_lowercase().ends_with(&format!(".{lower}")),
            &|name| name.to_lowercase().contains(&lower),
            // A full name, pasted from another tool.
            &|name| name.contains('.') && (name == short_name(wanted) || wanted.ends_with(&format!(".{name}"))),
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
}

/// For events that have no amount, and weigh one each.
pub fn by_count(total: Total) -> Total {
    Total { count: total.count, amount: total.count }
}
