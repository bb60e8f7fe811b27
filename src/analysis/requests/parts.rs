//! The parts of a request's time, and the places in code that they are charged to.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use crate::analysis::frame::FrameId;
use crate::analysis::stack_facts::NamedStacks;
use crate::analysis::stack_table::StackId;

const MAX_PLACES: usize = 1 << 20;
/// A chain of tasks that each start the next would otherwise never repeat a place.
const MAX_DEPTH: u8 = 24;

/// Gives the code at a place.
pub type CodeOf<'a> = &'a dyn Fn(Place) -> Code<'a>;

/// What time at a place is charged to.
#[derive(Default, Clone, Copy)]
pub struct Code<'a> {
    /// The innermost of the application's methods.
    pub method: Option<FrameId>,
    /// The assembly that was at work, where there is no such method.
    pub library: Option<&'a str>,
    is_past_own_middleware: bool,
}

/// The method of the first place that has one. A middleware that only awaits one of the places before it has none.
pub fn first_method(places: impl Iterator<Item = Place>, code: CodeOf<'_>) -> Option<FrameId> {
    places.map(code).find(|code| code.method.is_some() || code.is_past_own_middleware)?.method
}

/// What a request was doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PartKind {
    Cpu,
    /// It held a thread that was off the CPU.
    Blocked,
    /// It held no thread.
    Awaiting,
    /// It could go on, and waited for a thread of the pool.
    Queued,
    Gc,
}

impl PartKind {
    pub fn holds_thread(self) -> bool {
        !matches!(self, PartKind::Awaiting | PartKind::Queued)
    }

    /// As in "90% of it is awaiting".
    pub fn describe(self) -> &'static str {
        match self {
            PartKind::Cpu => "on a CPU",
            PartKind::Blocked => "blocked",
            PartKind::Awaiting => "awaiting",
            PartKind::Queued => "queued for a thread",
            PartKind::Gc => "paused by the GC",
        }
    }
}

/// Time of one kind at one place.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Part {
    pub kind: PartKind,
    pub place: Place,
    /// The outgoing call that was under way, in words.
    pub call: Option<Rc<str>>,
}

/// A stack, with the stacks on which the tasks around it were made.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    /// Zero for the server's own work.
    number: u32,
    depth: u8,
}

impl Place {
    pub fn index(self) -> usize {
        self.number as usize
    }
}

/// Every place so far. Stacks have no names until the trace has been read, so the method is found then.
#[derive(Default)]
pub struct Places(IndexSet<(Place, StackId), FxBuildHasher>);

impl Places {
    pub fn within(&mut self, outer: Place, stack: StackId) -> Place {
        let outer = match outer.index().checked_sub(1).map(|index| self.0[index]) {
            Some((_, last)) if last == stack => return outer,
            Some((before, _)) if outer.depth >= MAX_DEPTH => before,
            _ => outer,
        };
        if self.0.len() >= MAX_PLACES && !self.0.contains(&(outer, stack)) {
            return outer;
        }
        Place { number: self.0.insert_full((outer, stack)).0 as u32 + 1, depth: outer.depth + 1 }
    }

    /// By each place's index.
    pub fn code<'a>(&self, stacks: &NamedStacks<'a>) -> Vec<Code<'a>> {
        let mut code = vec![Code::default()];
        for (outer, stack) in &self.0 {
            let facts = stacks.facts(*stack);
            let around = code[outer.index()];
            let inherited = if facts.has_taken_request { Code::default() } else { around };
            let method = facts.own_in_task.or(inherited.method);
            let library = facts.library.map(|frame| stacks.frame(frame).module.trim_end_matches(".dll"));
            let has_left_method = facts.has_taken_request && around.method.is_some();
            code.push(Code {
                method,
                library: library.or(inherited.library).filter(|_| method.is_none()),
                is_past_own_middleware: facts.is_past_own_middleware
                    || around.is_past_own_middleware
                    || has_left_method,
            });
        }
        code
    }
}
