//! Follows the paths through code that has no unwind table.
//!
//! Every path from an address to a return must undo the frame, and every path from a function's entry builds it.
//! A path that cannot be followed with certainty is given up: no frame is better than a wrong one.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::machine::{Machine, Value};

const MAX_INSTRUCTIONS: usize = 2000;

/// Where control goes after an instruction.
pub enum Flow {
    Next(u64),
    /// It goes on at `next` if the call returns.
    Call {
        next: u64,
        sp: Value,
    },
    Branch {
        target: u64,
        next: u64,
    },
    Jump(u64),
    /// A return or an indirect jump, which has not been applied.
    Exit,
}

/// One way through the code, as far as it has been followed.
#[derive(Clone)]
pub struct Path<const REGISTERS: usize> {
    pub address: u64,
    pub machine: Machine<REGISTERS>,
    /// The values that the stack pointer had at calls, any of which may be one that never returns.
    pub calls: Vec<Value>,
}

impl<const REGISTERS: usize> Path<REGISTERS> {
    pub fn at(address: u64) -> Self {
        Path { address, machine: Machine::new(), calls: Vec::new() }
    }
}

/// Takes each branch once, and the paths that have passed no call first.
pub struct Explorer<const REGISTERS: usize, Apply> {
    /// Applies the instruction at an address. `None` gives the path up.
    apply: Apply,
    pending: VecDeque<Path<REGISTERS>>,
    /// Branch targets, each with whether it was reached without a call.
    taken: FxHashSet<(u64, bool)>,
    budget: usize,
}

impl<const REGISTERS: usize, Apply: FnMut(u64, &mut Machine<REGISTERS>) -> Option<Flow>> Explorer<REGISTERS, Apply> {
    pub fn new(apply: Apply, start: Path<REGISTERS>) -> Self {
        Explorer { apply, pending: VecDeque::from([start]), taken: FxHashSet::default(), budget: MAX_INSTRUCTIONS }
    }

    /// The next path that ends at a return or an indirect jump.
    pub fn next_exit(&mut self) -> Option<Path<REGISTERS>> {
        self.next(&(0..u64::MAX), None)
    }

    /// A path to `goal` that stays inside a function.
    pub fn reach(&mut self, goal: u64, within: &Range<u64>) -> Option<Path<REGISTERS>> {
        std::iter::from_fn(|| self.next(within, Some(goal))).find(|path| path.address == goal)
    }

    fn next(&mut self, within: &Range<u64>, goal: Option<u64>) -> Option<Path<REGISTERS>> {
        loop {
            let mut path = self.pending.pop_front()?;
            if self.follow(&mut path, within, goal).is_some() {
                return Some(path);
            }
        }
    }

    /// Stops at an exit or at the goal. `None` if the path was given up, or put off.
    fn follow(&mut self, path: &mut Path<REGISTERS>, within: &Range<u64>, goal: Option<u64>) -> Option<()> {
        while Some(path.address) != goal {
            self.budget = self.budget.checked_sub(1)?;
            if !within.contains(&path.address) {
                return None;
            }
            match (self.apply)(path.address, &mut path.machine)? {
                Flow::Next(next) => path.address = next,
                Flow::Call { next, sp } => {
                    path.address = next;
                    path.calls.push(sp);
                    path.calls.dedup();
                    self.pending.push_back(path.clone());
                    return None;
                }
                Flow::Branch { target, next } => {
                    self.branch(path, target);
                    path.address = next;
                }
                Flow::Jump(target) => {
                    self.branch(path, target);
                    return None;
                }
                Flow::Exit => break,
            }
        }
        Some(())
    }

    fn branch(&mut self, path: &Path<REGISTERS>, address: u64) {
        if self.taken.insert((address, path.calls.is_empty())) {
            self.pending.push_front(Path { address, ..path.clone() });
        }
    }
}
