//! Decodes as much of an arm64 instruction as bears on the stack and on the flow of control.
//!
//! The groups and fields are those of the A64 encoding index in Arm's architecture manual.

use crate::model::arch::arm64::{LR, SP};
use crate::model::{Memory, Register};
use crate::unwind::rules::bytes::read_array;

const BLOCK_BYTES: usize = 512;

/// What an instruction does. Distances count from its own address.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Instruction {
    Add {
        target: Register,
        source: Register,
        amount: i64,
    },
    AddRegister {
        target: Register,
        source: Register,
        amount: Register,
        sign: i64,
    },
    SetConstant(Register, i64),
    /// Replaces the 16 bits from `shift` up.
    SetPart {
        target: Register,
        shift: u32,
        bits: i64,
    },
    /// Computes or loads an address that is relative to the code.
    SetPointer(Register),
    Transfer(Transfer),
    /// Changes these general registers, in a way that is not followed, and no others.
    Clobber([Option<Register>; 2]),
    Call,
    Jump(i64),
    Branch(i64),
    JumpTo(Register),
    Return(Register),
    /// Control does not go on.
    Trap,
}

/// A load or a store at a fixed distance from a register.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Transfer {
    pub is_load: bool,
    /// The general registers that are moved, to or from consecutive places.
    pub registers: [Option<Register>; 2],
    /// Whether all 64 bits of them are.
    pub is_whole: bool,
    pub base: Register,
    pub offset: i64,
    /// What is added to `base` afterwards.
    pub write_back: i64,
}

impl Instruction {
    pub fn falls_through(self) -> bool {
        !matches!(self, Instruction::Jump(_) | Instruction::JumpTo(_) | Instruction::Return(_) | Instruction::Trap)
    }
}

/// An instruction as it is stored.
#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn bits(self, lowest: u32, count: u32) -> u32 {
        self.0 >> lowest & ((1 << count) - 1)
    }

    fn has(self, bit: u32) -> bool {
        self.bits(bit, 1) == 1
    }

    fn signed(self, lowest: u32, count: u32) -> i64 {
        ((self.0 << (32 - lowest - count)) as i32 >> (32 - count)).into()
    }

    /// For a field in which 31 is the stack pointer.
    fn register_or_sp(self, lowest: u32) -> Register {
        Register(self.bits(lowest, 5) as u8)
    }

    /// For a field in which 31 is the zero register.
    fn register(self, lowest: u32) -> Option<Register> {
        Some(self.register_or_sp(lowest)).filter(|&register| register != SP)
    }
}

fn clobber(register: Option<Register>) -> Instruction {
    Instruction::Clobber([register, None])
}

pub fn decode(word: u32) -> Instruction {
    let word = Word(word);
    match word.bits(25, 4) {
        0b1000 | 0b1001 => with_immediate(word),
        0b1010 | 0b1011 => control(word),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => load_or_store(word),
        0b0101 | 0b1101 => with_registers(word),
        0b0111 | 0b1111 => {
            let is_conversion = word.0 & 0x5f20_fc00 == 0x1e20_0000 && !matches!(word.bits(16, 3), 2 | 3 | 7);
            let is_element_move = word.0 & 0xbfe0_ec00 == 0x0e00_2c00;
            clobber(word.register(0).filter(|_| is_conversion || is_element_move))
        }
        // Of SVE, `addvl` and `addpl` size frames.
        0b0010 => clobber((word.0 & 0xffa0_f800 == 0x0420_5000).then(|| word.register_or_sp(0))),
        _ => Instruction::Trap,
    }
}

fn with_immediate(word: Word) -> Instruction {
    let (is_wide, sets_flags) = (word.has(31), word.has(29));
    let shift = 16 * word.bits(21, 2);
    let constant = i64::from(word.bits(5, 16)) << shift;
    match (word.bits(23, 3), word.bits(29, 2), word.register(0)) {
        (0b000 | 0b001, _, Some(target)) => Instruction::SetPointer(target),
        (0b010, ..) if is_wide && !sets_flags => {
            let amount = i64::from(word.bits(10, 12)) << (12 * word.bits(22, 1));
            let amount = if word.has(30) { -amount } else { amount };
            Instruction::Add { target: word.register_or_sp(0), source: word.register_or_sp(5), amount }
        }
        // `and`, `orr` and `eor` can realign the stack.
        (0b100, 0..=2, _) => clobber(Some(word.register_or_sp(0))),
        (0b101, 0, Some(target)) if is_wide => Instruction::SetConstant(target, !constant),
        (0b101, 2, Some(target)) => Instruction::SetConstant(target, constant),
        (0b101, 3, Some(target)) => Instruction::SetPart { target, shift, bits: constant },
        (.., target) => clobber(target),
    }
}

fn with_registers(word: Word) -> Instruction {
    let is_move = word.0 & 0xffe0_ffe0 == 0xaa00_03e0;
    let may_set_sp = word.0 & 0x3fe0_0000 == 0x0b20_0000;
    let is_plain_sum = word.0 & 0xbfe0_fc00 == 0x8b20_6000;
    match (word.register(0), word.register(16)) {
        (Some(target), Some(source)) if is_move => Instruction::Add { target, source, amount: 0 },
        (_, Some(amount)) if is_plain_sum => {
            let sign = if word.has(30) { -1 } else { 1 };
            Instruction::AddRegister { target: word.register_or_sp(0), source: word.register_or_sp(5), amount, sign }
        }
        _ if may_set_sp => clobber(Some(word.register_or_sp(0))),
        (target, _) => clobber(target),
    }
}

fn control(word: Word) -> Instruction {
    match word.bits(24, 8) {
        0x14..=0x17 => Instruction::Jump(4 * word.signed(0, 26)),
        0x94..=0x97 => Instruction::Call,
        // `b.cond`, `cbz` and `cbnz`.
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Instruction::Branch(4 * word.signed(5, 19)),
        // `tbz` and `tbnz`.
        0x36 | 0x37 | 0xb6 | 0xb7 => Instruction::Branch(4 * word.signed(5, 14)),
        // A system call.
        0xd4 if word.0 & 0xffe0_001f == 0xd400_0001 => clobber(Some(Register(0))),
        // Hints are here, so signing the link register counts as no change: the signature is stripped later.
        0xd5 => clobber(word.register(0).filter(|_| word.has(21))),
        0xd6 | 0xd7 => match (word.bits(21, 3), word.register(5)) {
            (0, Some(target)) => Instruction::JumpTo(target),
            (1, _) => Instruction::Call,
            // `retaa` and `retab` name no register.
            (2, target) => Instruction::Return(target.unwrap_or(LR)),
            _ => Instruction::Trap,
        },
        _ => Instruction::Trap,
    }
}

fn load_or_store(word: Word) -> Instruction {
    let (is_vector, size, base) = (word.has(26), word.bits(30, 2), word.register_or_sp(5));
    let general = |lowest| word.register(lowest).filter(|_| !is_vector);
    // Mode 1 adds the distance after the access, and mode 3 before it.
    let transfer = |is_load, registers, is_whole, mode, distance| {
        let offset = if mode == 1 { 0 } else { distance };
        let write_back = if mode % 2 == 1 { distance } else { 0 };
        Instruction::Transfer(Transfer { is_load, registers, is_whole, base, offset, write_back })
    };
    match word.bits(28, 2) {
        0b10 => {
            let scale = if is_vector { 4 << size } else { 4 << (size / 2) };
            transfer(word.has(22), [general(0), general(10)], size == 2, word.bits(23, 2), scale * word.signed(15, 7))
        }
        0b11 => {
            let operation = word.bits(22, 2);
            let is_prefetch = size == 3 && operation == 2;
            let (is_load, register) = (operation != 0, general(0).filter(|_| !is_prefetch));
            if word.has(24) {
                transfer(is_load, [register, None], size == 3, 0, i64::from(word.bits(10, 12)) << size)
            } else if !word.has(21) {
                transfer(is_load, [register, None], size == 3, word.bits(10, 2), word.signed(12, 9))
            } else {
                // An index in a register, or an atomic operation, which always loads.
                let is_indexed = word.bits(10, 2) == 2;
                clobber(if is_indexed { register.filter(|_| is_load) } else { general(0) })
            }
        }
        0b01 if !word.has(24) => general(0).filter(|_| size == 1).map_or(clobber(general(0)), Instruction::SetPointer),
        // Loads of vector structures can advance their base.
        _ if is_vector => clobber(word.has(23).then_some(base)),
        // `ldar`, which reads a field that a stub may jump to.
        0b00 if word.0 & 0xffff_fc00 == 0xc8df_fc00 => transfer(true, [general(0), None], true, 0, 0),
        // Exclusive and ordered accesses write one of these two.
        _ => Instruction::Clobber([general(0), general(16)]),
    }
}

/// Decodes the instruction at any address, and keeps the block round the last one.
pub struct InstructionReader<'a> {
    memory: &'a dyn Memory,
    start: u64,
    len: usize,
    block: [u8; BLOCK_BYTES],
}

impl<'a> InstructionReader<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        InstructionReader { memory, start: 0, len: 0, block: [0; BLOCK_BYTES] }
    }

    pub fn instruction(&mut self, address: u64) -> Option<Instruction> {
        if !address.is_multiple_of(4) {
            return None;
        }
        // An aligned block lies in one page, and serves a search backwards too.
        let start = address - address % BLOCK_BYTES as u64;
        if start != self.start || self.len == 0 {
            self.start = start;
            self.len = self.memory.read(start, &mut self.block).min(BLOCK_BYTES);
        }
        let bytes = self.block[..self.len].get((address - start) as usize..)?;
        Some(decode(u32::from_le_bytes(*bytes.first_chunk()?)))
    }
}

/// Whether a call instruction ends at `return_address`: a check on an address that a guess has produced.
pub fn follows_call(memory: &dyn Memory, return_address: u64) -> bool {
    let word = read_array(memory, return_address.wrapping_sub(4)).map(u32::from_le_bytes);
    return_address.is_multiple_of(4) && word.map(decode) == Some(Instruction::Call)
}
