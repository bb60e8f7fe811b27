//! Rules from the unwind codes that .NET's compilers write, for JIT and ReadyToRun code alike.
//!
//! The format is `UNWIND_INFO` of Windows x64. It describes the prolog; an epilog is known by its instructions.

use std::ops::Range;

use iced_x86::{FlowControl, Mnemonic, OpKind};

use super::code::{decode, general_register, register_by_encoding};
use crate::model::FrameRule;
use crate::model::arch::CALLEE_SAVED;
use crate::unwind::rules::step::Position;

const HEADER_BYTES: usize = 4;
/// A header and 255 slots.
pub const MAX_UNWIND_INFO_BYTES: usize = HEADER_BYTES + 2 * 255;
/// Enough for the pops of every saved register and the jump after them.
pub const MAX_EPILOG_BYTES: usize = 48;

const PUSH: u8 = 0;
const ALLOCATE_LARGE: u8 = 1;
const ALLOCATE_SMALL: u8 = 2;
const SET_FRAME_REGISTER: u8 = 3;
const SAVE: u8 = 4;
const SAVE_FAR: u8 = 5;
const SAVE_XMM: u8 = 8;
const SAVE_XMM_FAR: u8 = 9;
/// .NET's own addition, for a frame register more than 240 bytes above the stack pointer.
const SET_FRAME_REGISTER_FAR: u8 = 11;

/// The part of `bytes` that the header at its start claims.
pub fn trim(bytes: &[u8]) -> Option<&[u8]> {
    let &[version_and_flags, _, slots, _] = bytes.first_chunk()?;
    // Flag 4 chains to another entry, which only the cold parts of split methods do.
    (version_and_flags & 0b10_0111 == 1).then(|| bytes.get(..HEADER_BYTES + 2 * usize::from(slots)))?
}

/// A method's main body, or one of its funclets.
pub struct Function<'a> {
    pub range: Range<u64>,
    pub unwind_info: &'a [u8],
}

impl Function<'_> {
    /// `code` holds the bytes from `address` on.
    pub fn rule(&self, address: u64, position: Position, code: &[u8]) -> Option<FrameRule> {
        let epilog = (position == Position::Interrupted).then(|| self.epilog_rule(address, code)).flatten();
        epilog.or_else(|| prolog_rule(trim(self.unwind_info)?, address.checked_sub(self.range.start)?))
    }

    /// Until the first pop the frame is whole, so only the pops and the last instruction count as the epilog.
    fn epilog_rule(&self, address: u64, code: &[u8]) -> Option<FrameRule> {
        let mut popped = Vec::new();
        let mut offset = 0;
        loop {
            let bytes = code.get(offset..)?;
            let instruction = decode(bytes, address.wrapping_add(offset as u64))?;
            offset += instruction.len();
            let leaves = match instruction.flow_control() {
                FlowControl::Next if instruction.mnemonic() == Mnemonic::Pop => {
                    popped.push(general_register(instruction.op0_register())?);
                    continue;
                }
                FlowControl::Return => true,
                FlowControl::UnconditionalBranch => !self.range.contains(&instruction.near_branch_target()),
                // A redundant REX.W prefix marks a tail call through a register. A switch has none.
                FlowControl::IndirectBranch => instruction.op0_kind() == OpKind::Memory || bytes[0] & 0xf8 == 0x48,
                _ => return None,
            };
            let offset = 8 * (popped.len() as i32 + 1);
            let slot =
                |register| popped.iter().position(|it| *it == register).map_or(0, |index| 8 * index as i32 - offset);
            let rule = FrameRule { offset, saved: CALLEE_SAVED.map(slot), ..FrameRule::ENTRY };
            return (leaves || !popped.is_empty()).then_some(rule);
        }
    }
}

/// Undoes the steps of the prolog that have run by `offset`. They are listed last to first.
fn prolog_rule(info: &[u8], offset: u64) -> Option<FrameRule> {
    let (&[_, _, _, frame], slots) = info.split_first_chunk()?;
    let mut slots = slots.as_chunks::<2>().0.iter();
    // Heights count up from the stack pointer as it is after those steps.
    let mut height = 0_i64;
    let mut frame_register_height = None;
    let mut saved_heights = [None; 6];
    while let Some(&[end, operation]) = slots.next() {
        let (operation, argument) = (operation & 15, operation >> 4);
        let mut operand = |count: u32| {
            (0..count)
                .try_fold(0, |sum, index| Some(sum | i64::from(u16::from_le_bytes(*slots.next()?)) << (16 * index)))
        };
        let (growth, saved_at, frame_at) = match operation {
            PUSH => (8, Some(height), None),
            ALLOCATE_SMALL => (8 * (i64::from(argument) + 1), None, None),
            ALLOCATE_LARGE if argument == 0 => (8 * operand(1)?, None, None),
            ALLOCATE_LARGE => (operand(2)?, None, None),
            SET_FRAME_REGISTER => (0, None, Some(16 * i64::from(frame >> 4))),
            SET_FRAME_REGISTER_FAR => (0, None, Some(16 * operand(2)?)),
            SAVE => (0, Some(height + 8 * operand(1)?), None),
            SAVE_FAR => (0, Some(height + operand(2)?), None),
            SAVE_XMM => operand(1).map(|_| (0, None, None))?,
            SAVE_XMM_FAR => operand(2).map(|_| (0, None, None))?,
            _ => return None,
        };
        if u64::from(end) > offset {
            continue;
        }
        let index = CALLEE_SAVED.iter().position(|it| *it == register_by_encoding(argument));
        if let Some((index, saved_at)) = index.zip(saved_at) {
            saved_heights[index] = Some(saved_at);
        }
        frame_register_height = frame_register_height.or(frame_at.map(|distance| height + distance));
        height += growth;
    }
    let cfa = i32::try_from(height + 8).ok()?;
    let mut saved = [0; 6];
    for (slot, saved_at) in saved.iter_mut().zip(saved_heights) {
        *slot = saved_at.map_or(Some(0), |saved_at| i32::try_from(saved_at - i64::from(cfa)).ok())?;
    }
    Some(match frame_register_height {
        Some(height) => FrameRule {
            base: register_by_encoding(frame),
            offset: (i64::from(cfa) - height).try_into().ok()?,
            saved,
            ..FrameRule::ENTRY
        },
        None => FrameRule { offset: cfa, saved, ..FrameRule::ENTRY },
    })
}
