//! Turns the registers of one frame into those of its caller.

use std::num::NonZeroU64;

use super::rules::{ComplexRule, Position};
use crate::model::{FrameRule, Register, Registers, ReturnAddress, StackEnd, arch};

const LARGEST_CHECKED_FRAME: u64 = 4096;
/// A link register this close to the leaf is taken to be left from a call that the leaf itself made.
const OWN_CALL_DISTANCE: u64 = 4096;

/// The words of the stack from which a frame's caller was found.
#[derive(Debug, Clone, Copy)]
pub struct Slots {
    pub return_address: NonZeroU64,
    /// `None` if the caller's frame pointer is still in the register.
    pub frame_pointer: Option<NonZeroU64>,
}

/// Where a walk has got to.
pub struct Cursor {
    pub registers: Registers,
    pub position: Position,
    /// Otherwise the stack pointer is only a lower bound.
    is_sp_exact: bool,
}

impl Cursor {
    pub fn new(registers: Registers) -> Cursor {
        Cursor { registers, position: Position::Interrupted, is_sp_exact: true }
    }

    /// Returns the slots, if the caller follows from them and from the stack and frame pointers alone.
    #[inline]
    pub fn follow(&mut self, rule: &FrameRule, read: impl Fn(u64) -> Option<u64>) -> Result<Option<Slots>, StackEnd> {
        let sp = self.registers.sp();
        let cfa = self.cfa(rule).filter(|&cfa| cfa >= sp).ok_or(StackEnd::NoRule)?;
        let (return_address, return_slot) = match rule.return_address {
            ReturnAddress::AtCfa(offset) => {
                let at = cfa.checked_add_signed(offset.into()).filter(|&at| at >= sp).ok_or(StackEnd::NoRule)?;
                (read(at).ok_or(StackEnd::BytesRanOut)?, NonZeroU64::new(at))
            }
            // The call has overwritten it.
            ReturnAddress::InRegister(link) if self.position == Position::AfterCall && Some(link) == arch::LINK => {
                return Err(StackEnd::NoRule);
            }
            ReturnAddress::InRegister(link) => (self.registers.get(link).ok_or(StackEnd::NoRule)?, None),
        };
        let mut slots = return_slot.map(|return_address| Slots { return_address, frame_pointer: None });
        if rule.base != Register::SP && rule.base != Register::FP {
            slots = None;
        }
        for (register, offset) in arch::CALLEE_SAVED.into_iter().zip(rule.saved).filter(|&(_, offset)| offset != 0) {
            let at = cfa.wrapping_add_signed(offset.into());
            // An epilog's rule can still name a slot that it has popped, and the register then holds the value.
            let value = read(at);
            if let Some(value) = value {
                self.registers.set(register, value);
            }
            if register == Register::FP {
                let is_live = value.is_some() && at >= sp;
                slots = slots.filter(|_| is_live).map(|slots| Slots { frame_pointer: NonZeroU64::new(at), ..slots });
            }
        }
        self.registers.set(Register::SP, cfa);
        self.registers.set(Register::IP, arch::code_address(return_address));
        self.position = Position::AfterCall;
        self.is_sp_exact = true;
        Ok(slots)
    }

    /// For a frame of which nothing is known but that it may chain its frame pointer.
    pub fn follow_frame_pointer(&mut self, read: impl Fn(u64) -> Option<u64>) -> Result<Option<Slots>, StackEnd> {
        let slots = self.follow(&FrameRule::FRAME_POINTER, read)?;
        self.is_sp_exact = arch::FRAME_POINTER_GIVES_CFA;
        Ok(slots)
    }

    pub fn follow_complex(&mut self, rule: &ComplexRule, read: &dyn Fn(u64) -> Option<u64>) -> Result<(), StackEnd> {
        self.registers = rule.step(&self.registers, read).ok_or(StackEnd::NoRule)?;
        self.position = if rule.is_signal_frame() { Position::Interrupted } else { Position::AfterCall };
        self.is_sp_exact = true;
        Ok(())
    }

    #[inline]
    fn cfa(&self, rule: &FrameRule) -> Option<u64> {
        if arch::FRAME_POINTER_GIVES_CFA || self.is_sp_exact || rule.base != Register::SP {
            return Some(self.registers.get(rule.base)?.wrapping_add_signed(rule.offset.into()));
        }
        // A function that saves the frame pointer next to its return address then points the register at them.
        let saved_fp = i64::from(rule.saved[0]);
        let is_chained = matches!(rule.return_address, ReturnAddress::AtCfa(at) if i64::from(at) == saved_fp + 8);
        is_chained.then(|| self.registers.fp().wrapping_add_signed(-saved_fp))
    }
}

/// Whether the frame pointer may be that of a caller further up, so that following it would skip frames.
///
/// A stale address can make this true, so it is a reason for doubt, and never gives a frame.
#[cold]
pub fn may_hide_a_caller(
    cursor: &Cursor,
    read: &dyn Fn(u64) -> Option<u64>,
    is_return_address: &mut dyn FnMut(u64) -> bool,
) -> bool {
    let registers = &cursor.registers;
    let link = arch::LINK.filter(|_| cursor.position == Position::Interrupted).and_then(|link| registers.get(link));
    if let Some(link) = link.map(arch::code_address) {
        let is_saved = read(registers.fp().wrapping_add(8)).map(arch::code_address) == Some(link);
        if !is_saved && link.abs_diff(registers.ip()) > OWN_CALL_DISTANCE && is_return_address(link) {
            return true;
        }
    }
    let frame = registers.sp()..registers.fp();
    frame.end.wrapping_sub(frame.start) > LARGEST_CHECKED_FRAME
        || frame.step_by(8).any(|at| read(at).is_none_or(|word| is_return_address(arch::code_address(word))))
}
