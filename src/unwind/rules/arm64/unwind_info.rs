//! Rules from the unwind codes that .NET's compilers write, for JIT and ReadyToRun code alike.
//!
//! The format is the `.xdata` of Windows on ARM64. Each code stands for one instruction of a prolog or an epilog, and
//! they are listed in the order that undoes the frame.

use std::ops::Range;

use super::code::{Instruction, decode};
use super::execute::Machine;
use crate::model::arch::arm64::{ENTRY_RULE, FP, LR, SP};
use crate::model::{FrameRule, Register};
use crate::unwind::rules::machine::Value;
use crate::unwind::rules::step::Position;

/// Two words of header, 255 words of codes, and as many epilogs.
pub const MAX_UNWIND_INFO_BYTES: usize = 4 * (2 + 255 + 255);
/// One instruction.
pub const MAX_EPILOG_BYTES: usize = 4;
/// A tail call may fetch its target after the codes of its epilog have run out.
const MAX_TAIL_CALL_INSTRUCTIONS: u64 = 4;

/// The parts of one function's unwind info.
struct Xdata<'a> {
    /// In bytes, from the header to the last code.
    size: usize,
    epilogs: Epilogs<'a>,
    codes: &'a [u8],
}

/// Where a function's epilogs are, and where the codes of each start.
enum Epilogs<'a> {
    AtEnd { first_code: usize },
    Listed(&'a [[u8; 4]]),
}

impl Xdata<'_> {
    fn parse(bytes: &[u8]) -> Option<Xdata<'_>> {
        let words = bytes.as_chunks::<4>().0;
        let header = u32::from_le_bytes(*words.first()?) as usize;
        let (version, has_one_epilog) = (header >> 18 & 3, header >> 21 & 1 == 1);
        let (header_words, epilog_field, code_words) = match header >> 22 {
            0 => {
                let extension = u32::from_le_bytes(*words.get(1)?) as usize;
                (2, extension & 0xffff, extension >> 16 & 0xff)
            }
            counts => (1, counts & 31, counts >> 5),
        };
        let listed = words.get(header_words..)?.get(..if has_one_epilog { 0 } else { epilog_field })?;
        let epilogs =
            if has_one_epilog { Epilogs::AtEnd { first_code: epilog_field } } else { Epilogs::Listed(listed) };
        let codes_start = 4 * (header_words + listed.len());
        let size = codes_start + 4 * code_words;
        (version == 0).then_some(Xdata { size, epilogs, codes: bytes.get(codes_start..size)? })
    }

    /// The last epilog that starts at or before an instruction: its first instruction, and its codes.
    fn epilog_before(&self, instruction: u64, function_length: u64) -> Option<(u64, &[u8])> {
        match self.epilogs {
            Epilogs::AtEnd { first_code } => {
                let codes = self.codes.get(first_code..)?;
                // The return has no code of its own.
                let start = function_length.checked_sub(instruction_count(codes)? + 1)?;
                (start <= instruction).then_some((start, codes))
            }
            Epilogs::Listed(scopes) => {
                let scopes = scopes.iter().map(|scope| u32::from_le_bytes(*scope));
                let scopes = scopes.map(|scope| (u64::from(scope & 0x3_ffff), (scope >> 22) as usize));
                let (start, first_code) = scopes.filter(|&(start, _)| start <= instruction).max()?;
                Some((start, self.codes.get(first_code..)?))
            }
        }
    }
}

/// The part of `bytes` that the header at its start claims.
pub fn trim(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(..Xdata::parse(bytes)?.size)
}

/// A method's main body, or one of its funclets.
pub struct Function<'a> {
    pub range: Range<u64>,
    pub unwind_info: &'a [u8],
}

impl Function<'_> {
    /// `code` holds the bytes from `address` on.
    pub fn rule(&self, address: u64, position: Position, code: &[u8]) -> Option<FrameRule> {
        let xdata = Xdata::parse(self.unwind_info)?;
        let instruction = address.checked_sub(self.range.start)? / 4;
        let length = self.range.end.checked_sub(self.range.start)? / 4;
        if position == Position::Interrupted
            && let Some((start, codes)) = xdata.epilog_before(instruction, length)
        {
            let (done, count) = (instruction - start, instruction_count(codes)?);
            if done <= count {
                return undo(codes, done);
            }
            let next = code.first_chunk().map(|word| decode(u32::from_le_bytes(*word)));
            // No other block starts with an indirect jump, or reaches one as soon.
            if done - count <= MAX_TAIL_CALL_INSTRUCTIONS && matches!(next, Some(Instruction::JumpTo(_))) {
                return Some(ENTRY_RULE);
            }
        }
        undo(xdata.codes, instruction_count(xdata.codes)?.saturating_sub(instruction))
    }
}

/// What one unwind code says about the stack pointer, the frame pointer and the link register.
enum Code {
    /// Registers are loaded from this far above the stack pointer, which then rises by `pop`.
    Restore {
        registers: [Option<Register>; 2],
        offset: i64,
        pop: i64,
    },
    /// The frame pointer is this far above the stack pointer.
    SetFramePointer(i64),
    End,
    /// The codes that follow are those of a prolog in an earlier part of a split function.
    EndOfOwnProlog,
}

/// Takes one code off the front.
fn take_code(codes: &mut &[u8]) -> Option<Code> {
    let first = *codes.first()?;
    let length = match first {
        0xc0..=0xdf | 0xe2 => 2,
        0xe0 => 4,
        _ => 1,
    };
    let bits = codes.split_off(..length)?.iter().fold(0, |bits, &byte| bits << 8 | i64::from(byte));
    let (low5, low6) = (bits & 31, bits & 63);
    let pop = |pop| Code::Restore { registers: [None; 2], offset: 0, pop };
    let numbered = |number: i64| Some(Register(19 + (number & 15) as u8));
    Some(match first {
        // alloc_s, alloc_m and alloc_l
        0x00..=0x1f => pop(16 * low5),
        0xc0..=0xc7 => pop(16 * (bits & 0x7ff)),
        0xe0 => pop(16 * (bits & 0xff_ffff)),
        // save_r19r20_x
        0x20..=0x3f => pop(8 * low5),
        // save_fplr and save_fplr_x
        0x40..=0x7f => Code::Restore { registers: [Some(FP), Some(LR)], offset: 8 * low6, pop: 0 },
        0x80..=0xbf => Code::Restore { registers: [Some(FP), Some(LR)], offset: 0, pop: 8 * (low6 + 1) },
        // save_reg, save_reg_x and save_lrpair
        0xd0..=0xd3 => Code::Restore { registers: [numbered(bits >> 6), None], offset: 8 * low6, pop: 0 },
        0xd4 | 0xd5 => Code::Restore { registers: [numbered(bits >> 5), None], offset: 0, pop: 8 * (low5 + 1) },
        0xd6 | 0xd7 => Code::Restore { registers: [None, Some(LR)], offset: 8 * low6, pop: 0 },
        // save_regp_x, save_fregp_x and save_freg_x
        0xcc..=0xcf | 0xda | 0xdb => pop(8 * (low6 + 1)),
        0xde => pop(8 * (low5 + 1)),
        // save_regp, save_fregp, save_freg, nop, save_next and pac_sign_lr
        0xc8..=0xcb | 0xd8 | 0xd9 | 0xdc | 0xdd | 0xe3 | 0xe6 | 0xfc => pop(0),
        // set_fp and add_fp
        0xe1 => Code::SetFramePointer(0),
        0xe2 => Code::SetFramePointer(8 * (bits & 0xff)),
        0xe4 => Code::End,
        0xe5 => Code::EndOfOwnProlog,
        _ => return None,
    })
}

/// How many instructions a prolog or an epilog has, apart from a return.
fn instruction_count(mut codes: &[u8]) -> Option<u64> {
    let mut count = 0;
    while !matches!(take_code(&mut codes)?, Code::End | Code::EndOfOwnProlog) {
        count += 1;
    }
    Some(count)
}

/// Undoes the frame, leaving out the first `skipped` codes.
fn undo(mut codes: &[u8], skipped: u64) -> Option<FrameRule> {
    for _ in 0..skipped {
        take_code(&mut codes)?;
    }
    let mut machine = Machine::new();
    loop {
        match take_code(&mut codes)? {
            Code::Restore { registers, offset, pop } => {
                for (register, distance) in registers.into_iter().zip([0, 8]) {
                    if let Some(register @ (FP | LR)) = register {
                        machine.set(register, Value::LoadedFrom(machine.place(SP)?.plus(offset + distance)));
                    }
                }
                machine.add(SP, pop);
            }
            Code::SetFramePointer(height) => machine.set(SP, Value::Is(machine.place(FP)?.plus(-height))),
            Code::EndOfOwnProlog => {}
            Code::End => return machine.rule_at_start(LR),
        }
    }
}
