//! Walks a stack from its registers to its root, and reuses the frames that the thread's last walk found.

use std::ops::Range;

use super::rules::{Position, Rule, Step};
use crate::model::{FrameRule, Register, Registers, StackEnd};

/// TraceEvent reads 8,190 frames at most, and kernel and inlined frames come on top of these.
pub const MAX_FRAMES: usize = 7000;
/// A guess can find the right caller with the wrong stack pointer, so the next callers are checked too.
const CHECKS_AFTER_GUESS: u8 = 3;
const LARGEST_CHECKED_FRAME: u64 = 4096;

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

#[derive(Debug, Clone, Copy)]
pub struct Frame {
    pub site: Site,
    sp: u64,
    fp: u64,
    /// Where it keeps its caller's frame pointer; zero if that is still in the register.
    saved_fp_at: u64,
    /// Its caller follows from `site`, `sp`, `fp` and two words of the stack, so a later walk can check it.
    is_plain: bool,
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
        mut registers: Registers,
        stack: &impl StackBytes,
        code: &mut impl RuleSource,
    ) -> Option<Outcome> {
        self.drop_outdated(stack);
        self.fresh.clear();
        let (mut position, mut candidates) = (Position::Interrupted, self.reusable);
        let mut doubtful_frames = 0_u8;
        let end = loop {
            let (site, sp, fp) = (Site { address: registers.ip(), position }, registers.sp(), registers.fp());
            while candidates > 0 && self.frames[candidates - 1].sp < sp {
                candidates -= 1;
            }
            if self.frames[..candidates].last().is_some_and(|old| (old.site, old.sp, old.fp) == (site, sp, fp)) {
                return Some(self.finish(candidates, StackEnd::Root));
            }
            if self.fresh.len() >= MAX_FRAMES {
                break StackEnd::DepthLimit;
            }
            if doubtful_frames > 0 && position == Position::AfterCall && !code.may_be_return_address(site.address) {
                break StackEnd::NoRule;
            }
            let mut frame = Frame { site, sp, fp, saved_fp_at: 0, is_plain: false };
            let step = match code.step(site) {
                Ok(step) => step,
                Err(Miss::Pending) => return None,
                Err(Miss::Unmapped) => {
                    // A leaf is a fact wherever it is. A caller in no code is the fruit of a wrong rule.
                    self.fresh.extend((position == Position::Interrupted).then_some(frame));
                    break StackEnd::NoRule;
                }
            };
            let was_guess = step.is_guess;
            doubtful_frames = if was_guess { CHECKS_AFTER_GUESS } else { doubtful_frames.saturating_sub(1) };
            let stepped = match &step.rule {
                Rule::Root => Err(StackEnd::Root),
                Rule::Frame(rule) => follow(rule, &mut registers, stack, &mut frame).map(|()| Position::AfterCall),
                Rule::Vanished { otherwise } => {
                    let rule = if may_hide_a_caller(sp..fp, stack, code) {
                        *otherwise
                    } else {
                        Some(FrameRule::FRAME_POINTER)
                    };
                    let followed =
                        rule.ok_or(StackEnd::NoRule).and_then(|it| follow(&it, &mut registers, stack, &mut frame));
                    frame.is_plain = false;
                    followed.map(|()| Position::AfterCall)
                }
                Rule::Complex(rule) => match rule.step(&registers, &|address| stack.word(address)) {
                    Some(caller) => {
                        registers = caller;
                        Ok(if rule.is_signal_frame() { Position::Interrupted } else { Position::AfterCall })
                    }
                    None => Err(StackEnd::NoRule),
                },
            };
            self.fresh.push(frame);
            match stepped {
                // A guessed frame pointer that leads off the stack was no frame pointer.
                Err(StackEnd::BytesRanOut) if was_guess && registers.fp().wrapping_sub(sp) > 1 << 24 => {
                    break StackEnd::NoRule;
                }
                Err(end) => break end,
                Ok(_) if registers.ip() == 0 => {
                    break if doubtful_frames > 0 { StackEnd::NoRule } else { StackEnd::Root };
                }
                Ok(_) if (registers.ip(), registers.sp()) == (site.address, sp) => break StackEnd::NoRule,
                Ok(next) => position = next,
            }
        };
        Some(self.finish(0, end))
    }

    /// Keeps the old frames whose way to the root is still on the stack.
    fn drop_outdated(&mut self, stack: &impl StackBytes) {
        let old = &self.frames[..self.reusable];
        let Some(root) = old.first() else { return };
        let unchanged_from = stack.unchanged_from(root.sp);
        let untouched = old.partition_point(|frame| frame.sp >= unchanged_from).max(1);
        let still_holds = |pair: &[Frame]| {
            let (caller, callee) = (&pair[0], &pair[1]);
            stack.word(caller.sp - 8) == Some(caller.site.address)
                && (callee.saved_fp_at == 0 || stack.word(callee.saved_fp_at) == Some(caller.fp))
        };
        self.reusable = untouched + old[untouched - 1..].windows(2).take_while(|pair| still_holds(pair)).count();
    }

    fn finish(&mut self, reused: usize, end: StackEnd) -> Outcome {
        self.frames.truncate(reused);
        self.frames.extend(self.fresh.iter().rev());
        let known = reused.max(1).min(self.frames.len());
        let plain = known + self.frames[known..].iter().take_while(|frame| frame.is_plain).count();
        self.reusable = if end == StackEnd::Root { plain } else { 0 };
        Outcome { end, reused }
    }
}

/// A stale address can make this true, so it is a reason to stop, and never gives a frame.
#[cold]
fn may_hide_a_caller(frame: Range<u64>, stack: &impl StackBytes, code: &mut impl RuleSource) -> bool {
    frame.end.wrapping_sub(frame.start) > LARGEST_CHECKED_FRAME
        || frame.step_by(8).any(|at| stack.word(at).is_none_or(|word| code.may_be_return_address(word)))
}

/// Turns `registers` into the caller's.
#[inline]
fn follow(
    rule: &FrameRule,
    registers: &mut Registers,
    stack: &impl StackBytes,
    frame: &mut Frame,
) -> Result<(), StackEnd> {
    let base = registers.get(rule.base).ok_or(StackEnd::NoRule)?;
    let cfa = base.wrapping_add_signed(rule.offset.into());
    if cfa < frame.sp.saturating_add(8) {
        return Err(StackEnd::NoRule);
    }
    let return_address = stack.word(cfa - 8).ok_or(StackEnd::BytesRanOut)?;
    frame.is_plain = rule.base == Register::SP || rule.base == Register::FP;
    for (register, offset) in Register::CALLEE_SAVED.into_iter().zip(rule.saved).filter(|&(_, offset)| offset != 0) {
        let at = cfa.wrapping_add_signed(offset.into());
        // An epilog's rule can still name a slot that it has popped, and the register then holds the value.
        let value = stack.word(at);
        if let Some(value) = value {
            registers.set(register, value);
        }
        if register == Register::FP {
            frame.saved_fp_at = at;
            frame.is_plain &= value.is_some() && at >= frame.sp;
        }
    }
    registers.set(Register::SP, cfa);
    registers.set(Register::IP, return_address);
    Ok(())
}
