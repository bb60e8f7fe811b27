//! Decodes x86-64 instructions from memory that is read a block at a time.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use crate::model::{Memory, Register};
use crate::unwind::rules::bytes::bytes_before;

const BLOCK_BYTES: usize = 512;
const MAX_INSTRUCTION_BYTES: usize = 15;

/// DWARF numbers, in the order that instructions and Windows unwind codes number registers.
const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

pub fn register_by_encoding(number: u8) -> Register {
    Register(DWARF_NUMBERS[usize::from(number & 15)])
}

/// The whole general register that `part` belongs to.
pub fn general_register(part: iced_x86::Register) -> Option<Register> {
    part.is_gpr().then(|| register_by_encoding(part.full_register().number() as u8))
}

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    Some(Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode()).filter(|it| !it.is_invalid())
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
        let offset = address.wrapping_sub(self.start);
        if offset.saturating_add(MAX_INSTRUCTION_BYTES as u64) > self.len as u64 {
            self.start = address;
            self.len = self.memory.read(address, &mut self.block).min(BLOCK_BYTES);
        }
        decode(&self.block[address.wrapping_sub(self.start) as usize..self.len], address)
    }
}

/// Whether a call instruction ends at `return_address`: a check on an address that a guess has produced.
pub fn follows_call(memory: &dyn Memory, return_address: u64) -> bool {
    const LONGEST_CALL: usize = 7;
    let bytes = bytes_before::<LONGEST_CALL>(memory, return_address);
    (2..=LONGEST_CALL).any(|len| {
        let candidate = &bytes[LONGEST_CALL - len..];
        let is_call = |it: Instruction| {
            it.len() == len && matches!(it.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
        };
        matches!(candidate[0], 0xe8 | 0xff) && decode(candidate, 0).is_some_and(is_call)
    })
}
