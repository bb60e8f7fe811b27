//! Walks a stack from its registers to its root, and reuses the frames that the thread's last walk found.

use super::caller::{Cursor, Slots, may_hide_a_caller};
use super::rules::{Position, Rule, Step};
use crate::model::{Register, Registers, StackEnd, arch};

/// TraceEvent reads 8,190 frames at most, and kernel and inlined frames come on top of these.
pub const MAX_FRAMES: usize = 7000;
/// A guess can find the right caller with the wrong stack pointer, so the next callers are checked too.
const CHECKS_AFTER_GUESS: u8 = 3;
/// No frame is this large.
const FAR_OFF_THE_STACK: u64 = 1 << 24;

/// A code address, and how the thread came to be there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub address: u64,
    pub position: Position,
}

impl Site {
    /// An address inside the instruction that the frame is running.
    pub fn instruction(self) -> u64 {
        self.address.wrapping_sub((self.position == Position::AfterCall).into())
    }
}

/// Why a site has no rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    /// No code is mapped there.
    Unmapped,
    /// The runtime may still tell us what it is.
    Pending,
}

/// What a walk needs to know of a process's code.
pub trait RuleSource {
    fn step(&mut self, site: Site) -> Result<Step, Miss>;
    /// False only if the bytes before it are known to be no call.
    fn may_be_return_address(&mut self, address: u64) -> bool;
}

/// A copy of a stack.
pub trait StackBytes {
    fn word(&self, address: u64) -> Option<u64>;
    /// The words from the returned address up to `below` are as they were at the last walk.
    fn unchanged_from(&self, below: u64) -> u64;
}

/// The bytes from a stack pointer up.
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl StackBytes for StackCopy<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let at = usize::try_from(address.checked_sub(self.start)?).ok()?;
        self.bytes.get(at..)?.first_chunk().map(|word| u64::from_ne_bytes(*word))
    }

    fn unchanged_from(&self, _: u64) -> u64 {
        u64::MAX
    }
}

/// One frame of a walked stack.
#[derive(Debug, Clone, Copy)]
pub struct Frame {
    pub site: Site,
    sp: u64,
    fp: u64,
    /// Set if its caller follows from `site`, `sp`, `fp` and these words, so that a later walk can check it.
    slots: Option<Slots>,
}

/// One thread's last stack.
#[derive(Default)]
pub struct Walk {
    /// Root first.
    frames: Vec<Frame>,
    /// How many of them a later walk may reuse.
    reusable: usize,
    /// The frames of the walk in progress, leaf first.
    fresh: Vec<Frame>,
}

/// How a walk ended.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub end: StackEnd,
    /// This many frames, from the root, are those of the last walk.
    pub reused: usize,
}

impl Walk {
    /// Root first.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// Call this when the process's code has changed.
    pub fn forget(&mut self) {
        self.reusable = 0;
    }

    /// Returns `None` if the walk met code that is not known yet.
    pub fn run(
        &mut self,
        registers: Registers,
        stack: &impl StackBytes,
        code: &mut impl RuleSource,
    ) -> Option<Outcome> {
        self.drop_outdated(stack);
        self.fresh.clear();
        let mut cursor = Cursor::new(within_signal_trampoline(registers, code));
        let mut candidates = self.reusable;
        let mut doubtful_frames = 0_u8;
        let mut may_skip = false;
        let end = loop {
            let site = Site { address: cursor.registers.ip(), position: cursor.position };
            let mut frame = Frame { site, sp: cursor.registers.sp(), fp: cursor.registers.fp(), slots: None };
            while candidates > 0 && self.frames[candidates - 1].sp < frame.sp {
                candidates -= 1;
            }
            let old = self.frames[..candidates].last();
            if old.is_some_and(|old| (old.site, old.sp, old.fp) == (site, frame.sp, frame.fp)) {
                return Some(self.finish(candidates, StackEnd::Root, may_skip));
            }
            if self.fresh.len() >= MAX_FRAMES {
                break StackEnd::DepthLimit;
            }
            let is_caller = site.position == Position::AfterCall;
            if doubtful_frames > 0 && is_caller && !code.may_be_return_address(site.address) {
                break StackEnd::NoRule;
            }
            let step = match code.step(site) {
                Ok(step) => step,
                Err(Miss::Pending) => return None,
                Err(Miss::Unmapped) => {
                    // A leaf is a fact wherever it is. A caller in no code is the fruit of a wrong rule.
                    if !is_caller {
                        self.fresh.push(frame);
                    }
                    break StackEnd::NoRule;
                }
            };
            doubtful_frames = if step.is_guess { CHECKS_AFTER_GUESS } else { doubtful_frames.saturating_sub(1) };
            let stepped = step_to_caller(&mut cursor, &step.rule, stack, code, &mut may_skip);
            frame.slots = stepped.unwrap_or(None);
            // A signal handler returns to the start of a trampoline, so the byte before is another function's.
            if cursor.position == Position::Interrupted {
                frame.site.position = Position::Interrupted;
            }
            self.fresh.push(frame);
            match stepped {
                // A guessed frame pointer that leads off the stack was no frame pointer.
                Err(StackEnd::BytesRanOut) if step.is_guess && frame.fp.wrapping_sub(frame.sp) > FAR_OFF_THE_STACK => {
                    break StackEnd::NoRule;
                }
                Err(end) => break end,
                Ok(_) if cursor.registers.ip() == 0 => {
                    break if doubtful_frames > 0 { StackEnd::NoRule } else { StackEnd::Root };
                }
                Ok(_) if (cursor.registers.ip(), cursor.registers.sp()) == (site.address, frame.sp) => {
                    break StackEnd::NoRule;
                }
                Ok(_) => {}
            }
        };
        Some(self.finish(0, end, may_skip))
    }

    /// Keeps the old frames whose way to the root is still on the stack.
    fn drop_outdated(&mut self, stack: &impl StackBytes) {
        let old = &self.frames[..self.reusable];
        let Some(root) = old.first() else { return };
        let unchanged_from = stack.unchanged_from(root.sp);
        let untouched = old.partition_point(|frame| frame.sp >= unchanged_from).max(1);
        let still_holds = |pair: &[Frame]| {
            let (caller, callee) = (&pair[0], &pair[1]);
            callee.slots.is_some_and(|slots| {
                stack.word(slots.return_address.get()).map(arch::code_address) == Some(caller.site.address)
                    && slots.frame_pointer.is_none_or(|at| stack.word(at.get()) == Some(caller.fp))
            })
        };
        self.reusable = untouched + old[untouched - 1..].windows(2).take_while(|pair| still_holds(pair)).count();
    }

    fn finish(&mut self, reused: usize, end: StackEnd, may_skip: bool) -> Outcome {
        self.frames.truncate(reused);
        self.frames.extend(self.fresh.iter().rev());
        if end != StackEnd::Root || may_skip {
            // Its root is a marker, so it shares no frame with a whole stack.
            self.reusable = 0;
            return Outcome { end: if end == StackEnd::Root { StackEnd::MaySkip } else { end }, reused: 0 };
        }
        let known = reused.max(1).min(self.frames.len());
        self.reusable = known + self.frames[known..].iter().take_while(|frame| frame.slots.is_some()).count();
        Outcome { end, reused }
    }
}

/// A trampoline ends in its system call, so while that runs the instruction pointer is in whatever code comes next.
#[inline]
fn within_signal_trampoline(mut registers: Registers, code: &mut impl RuleSource) -> Registers {
    let Some(address) = arch::possible_signal_return_call(&registers.0) else { return registers };
    let step = code.step(Site { address, position: Position::Interrupted });
    if matches!(step, Ok(Step { rule: Rule::Complex(rule), .. }) if rule.is_signal_frame()) {
        registers.set(Register::IP, address);
    }
    registers
}

/// Moves `cursor` by a rule of any kind. Sets `may_skip` if that may have been past the caller.
#[inline]
fn step_to_caller(
    cursor: &mut Cursor,
    rule: &Rule,
    stack: &impl StackBytes,
    code: &mut impl RuleSource,
    may_skip: &mut bool,
) -> Result<Option<Slots>, StackEnd> {
    let read = |address| stack.word(address);
    let mut is_return_address = |address| code.may_be_return_address(address);
    match rule {
        Rule::Frame(rule) => cursor.follow(rule, read),
        Rule::Root => Err(StackEnd::Root),
        Rule::Complex(rule) => cursor.follow_complex(rule, &read).map(|()| None),
        Rule::FramePointer => {
            *may_skip = *may_skip || may_hide_a_caller(cursor, &read, &mut is_return_address);
            cursor.follow_frame_pointer(read)
        }
        Rule::Vanished { otherwise } => {
            if may_hide_a_caller(cursor, &read, &mut is_return_address) {
                cursor.follow(&otherwise.ok_or(StackEnd::NoRule)?, read)?;
            } else {
                cursor.follow_frame_pointer(read)?;
            }
            // The choice rests on more words than the slots.
            Ok(None)
        }
    }
}
