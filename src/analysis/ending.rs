//! Works out how a process ended: by which signal, and by which exception.
//!
//! The runtime does not say that an exception is unhandled. It is one that no `catch` followed on its thread.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::frame::{CodeKind, FrameId};
use super::origin::Origin;
use super::stack_facts::NamedStacks;
use super::stack_table::StackId;
use crate::model::SignalCause;
use crate::nettrace::vitals::Exit;

/// Writing a crash dump can lie between an exception and the end.
const LONGEST_DYING: u64 = 60_000_000_000;
/// Without a signal to go by, only an exception this near to the end is taken for its cause.
const LONGEST_UNEXPLAINED_DYING: u64 = 2_000_000_000;
/// An older sample may be of other work.
const LONGEST_REPORTING: u64 = 200_000_000;
/// An exception is thrown again by each `await` that it passes.
const MOST_RETHROWS: usize = 32;
const LAST_SAMPLES: usize = 16;

/// An exception's type and message, as ids of a trace's texts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thrown {
    pub type_name: u32,
    pub message: u32,
}

/// What is known of a process's end.
#[derive(Debug, Clone, Copy)]
pub struct Ending {
    pub time: u64,
    /// All unknown in a trace that has no row for it.
    pub exit: Exit,
    pub exception: Option<Thrown>,
    /// The application's method that threw the exception, or that took the signal.
    pub method: Option<FrameId>,
    /// The end came in a method that `method` called, and that has no name.
    pub is_in_unnamed_callee: bool,
    pub reason: Option<Reason>,
    /// That of the fatal signal as views show it, without the runtime's handling of it.
    pub stack: StackId,
}

/// Why a process crashed, where its fatal signal tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    StackOverflow,
    Fault,
    FailFast,
    /// The signal came from `kill`.
    Sent,
}

#[derive(Clone, Copy)]
struct FatalSignal {
    origin: Origin,
    stack: StackId,
    cause: SignalCause,
}

#[derive(Clone, Copy)]
struct Throw {
    origin: Origin,
    stack: StackId,
    thrown: Thrown,
}

/// A thread's latest samples, as times and stacks. The very last are in the kernel, with no frame of the program.
#[derive(Default)]
struct LastSamples {
    samples: [(u64, StackId); LAST_SAMPLES],
    next: usize,
}

/// The last moments of every thread so far, since any may turn out to be fatal.
#[derive(Default)]
pub struct LastMoments {
    /// By thread.
    uncaught: FxHashMap<usize, Throw>,
    /// The stacks of the exceptions that were caught. A stack belongs to one process.
    caught: FxHashSet<StackId>,
    /// By process and exception: its distinct stacks, the latest last.
    throwers: FxHashMap<(usize, Thrown), VecDeque<StackId>>,
    /// By thread.
    samples: Vec<LastSamples>,
    /// By process.
    exits: FxHashMap<usize, (Origin, Exit)>,
    /// By process.
    signals: FxHashMap<usize, FatalSignal>,
}

impl Ending {
    fn unexplained(time: u64, exit: Exit) -> Ending {
        Ending {
            time,
            exit,
            exception: None,
            method: None,
            is_in_unnamed_callee: false,
            reason: None,
            stack: StackId::EMPTY,
        }
    }
}

impl FatalSignal {
    fn reason(&self, stacks: &NamedStacks<'_>) -> Option<Reason> {
        match self.cause {
            SignalCause::Raised => stacks.facts(self.stack).fails_fast.then_some(Reason::FailFast),
            SignalCause::Sent => Some(Reason::Sent),
            SignalCause::Fault => Some(Reason::Fault),
            SignalCause::StackOverflow => Some(Reason::StackOverflow),
        }
    }
}

impl LastMoments {
    #[inline]
    pub fn sample(&mut self, origin: Origin, stack: StackId) {
        if self.samples.len() <= origin.thread {
            self.samples.resize_with(origin.thread + 1, LastSamples::default);
        }
        let last = &mut self.samples[origin.thread];
        last.samples[last.next] = (origin.time, stack);
        last.next = (last.next + 1) % LAST_SAMPLES;
    }

    pub fn throw(&mut self, origin: Origin, stack: StackId, thrown: Thrown) {
        self.uncaught.insert(origin.thread, Throw { origin, stack, thrown });
        let stacks = self.throwers.entry((origin.process, thrown)).or_default();
        stacks.retain(|&known| known != stack);
        stacks.push_back(stack);
        if stacks.len() > MOST_RETHROWS {
            stacks.pop_front();
        }
    }

    pub fn catch(&mut self, origin: Origin) {
        if let Some(throw) = self.uncaught.remove(&origin.thread) {
            self.caught.insert(throw.stack);
        }
    }

    pub fn signal(&mut self, origin: Origin, stack: StackId, cause: SignalCause) {
        // A handler reports the first signal, and then aborts or lets it come again.
        let is_consequence = self.signals.get(&origin.process).is_some_and(|first| {
            let age = origin.time.saturating_sub(first.origin.time);
            // .NET lives through the first SIGABRT that it is sent.
            let longest = if first.cause == SignalCause::Sent { LONGEST_UNEXPLAINED_DYING } else { LONGEST_DYING };
            first.origin.thread == origin.thread && age <= longest
        });
        if !is_consequence {
            self.signals.insert(origin.process, FatalSignal { origin, stack, cause });
        }
    }

    pub fn exit(&mut self, origin: Origin, exit: Exit) {
        self.exits.insert(origin.process, (origin, exit));
    }

    /// `vanished` is when the process ended, by any sign. `is_main` tells whether a thread is its first.
    pub fn ending(
        &self,
        process: usize,
        vanished: Option<u64>,
        is_main: impl Fn(usize) -> bool,
        stacks: &NamedStacks<'_>,
    ) -> Option<Ending> {
        let Some(&(origin, exit)) = self.exits.get(&process) else {
            let time = vanished?;
            let throw = self.lone_uncaught(process, time.saturating_sub(LONGEST_UNEXPLAINED_DYING))?;
            let method = self.first_thrower(throw, stacks);
            return Some(Ending {
                exception: Some(throw.thrown),
                method,
                ..Ending::unexplained(time, Exit::default())
            });
        };
        let since = origin.time.saturating_sub(LONGEST_DYING);
        let is_signalled = exit.is_crash() && exit.oom_killed != Some(true);
        let signal = self.signals.get(&process).filter(|signal| is_signalled && signal.origin.time >= since);
        let reason = signal.and_then(|signal| signal.reason(stacks));
        let throw = match exit.signal.map(i32::from) {
            _ if reason.is_some() => None,
            Some(libc::SIGABRT) => match self.uncaught.get(&origin.thread) {
                Some(throw) => {
                    Some(throw).filter(|throw| throw.origin.time >= since && !self.may_be_stale(throw, origin))
                }
                // The row is on the main thread when the one that aborted is unknown.
                None if is_main(origin.thread) => self.lone_uncaught(process, since),
                None => None,
            },
            None if exit.status.is_none() && exit.oom_killed != Some(true) => {
                self.lone_uncaught(process, origin.time.saturating_sub(LONGEST_UNEXPLAINED_DYING))
            }
            _ => None,
        };
        let ending = Ending { reason, ..Ending::unexplained(origin.time, exit) };
        if let Some(throw) = throw {
            return Some(Ending { exception: Some(throw.thrown), method: self.first_thrower(throw, stacks), ..ending });
        }
        let stack = match signal {
            Some(signal) => Some(signal.stack).filter(|_| reason != Some(Reason::Sent)),
            None => self.dying_stack(origin, stacks).filter(|_| is_signalled),
        };
        // An `await` that throws again is not where the trouble began.
        let facts = stack.map(|stack| stacks.facts(stack)).filter(|facts| !facts.is_rethrow || reason.is_some());
        let Some(facts) = facts else { return Some(ending) };
        let ends_in_runtime = facts.is_in_runtime && facts.shown_runtime.is_some();
        let stack = facts.shown_managed.filter(|_| ends_in_runtime).unwrap_or(facts.shown);
        Some(Ending { method: facts.own(), is_in_unnamed_callee: facts.has_unnamed_callee, stack, ..ending })
    }

    /// The runtime reports a crash without unwinding, so the last samples of that thread still show its method.
    fn dying_stack(&self, exit: Origin, stacks: &NamedStacks<'_>) -> Option<StackId> {
        let samples = self.samples.get(exit.thread)?.samples.into_iter();
        let (time, stack) = samples.filter(|&(_, stack)| stacks.own(stack).is_some()).max()?;
        let facts = stacks.facts(stack);
        let is_dying = facts.is_in_runtime && !facts.is_rethrow && exit.time.saturating_sub(time) <= LONGEST_REPORTING;
        Some(stack).filter(|_| is_dying && !matches!(facts.kind(), CodeKind::Jit | CodeKind::Gc))
    }

    /// A runtime's last events can be lost, and among them the `catch` of an exception that is routine.
    fn may_be_stale(&self, throw: &Throw, exit: Origin) -> bool {
        self.caught.contains(&throw.stack) && exit.time.saturating_sub(throw.origin.time) > LONGEST_REPORTING
    }

    /// The one uncaught exception that is not routine: the end cuts short other threads' catches too.
    fn lone_uncaught(&self, process: usize, since: u64) -> Option<&Throw> {
        let recent = self.uncaught.values().filter(|it| it.origin.process == process && it.origin.time >= since);
        let mut novel = recent.filter(|throw| !self.caught.contains(&throw.stack));
        novel.next().filter(|_| novel.next().is_none())
    }

    fn first_thrower(&self, throw: &Throw, stacks: &NamedStacks<'_>) -> Option<FrameId> {
        if !stacks.facts(throw.stack).is_rethrow {
            return stacks.own(throw.stack);
        }
        let mut earlier = self.throwers.get(&(throw.origin.process, throw.thrown))?.iter().rev().copied();
        let first = earlier.find(|&stack| !stacks.facts(stack).is_rethrow);
        first.and_then(|stack| stacks.own(stack)).or_else(|| stacks.own(throw.stack))
    }
}
