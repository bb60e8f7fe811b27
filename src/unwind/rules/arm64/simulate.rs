//! Rules for arm64 code that has no unwind table, from its instructions. The vDSO is such code.
//!
//! A call spoils the link register. So a path that runs on past a call that never returns, into the next function,
//! finds no return address, and the first path that finds one is right.

use std::ops::Range;

use super::code::{Instruction, InstructionReader, Transfer};
use super::execute::Machine;
use crate::model::arch::arm64::{LR, SP};
use crate::model::{FrameRule, Memory, Register};
use crate::unwind::rules::machine::{Value, initial};
use crate::unwind::rules::paths::{Explorer, Flow, Path};
use crate::unwind::rules::step::Position;

const ENTRY_SEARCH_BYTES: u64 = 4096;
/// How far before the save of the link register a prolog may start.
const MAX_PROLOG_BYTES: u64 = 64;
/// The registers that the calling convention sets aside for jumps between functions.
const VENEER_REGISTERS: [Register; 2] = [Register(16), Register(17)];

/// Gives the function that applies the instruction at an address.
fn interpreter(memory: &dyn Memory) -> impl FnMut(u64, &mut Machine) -> Option<Flow> {
    let mut code = InstructionReader::new(memory);
    move |address, machine| machine.apply(code.instruction(address)?, address)
}

/// The rule at `address`, found by following the code to where it returns.
pub fn trace_code(memory: &dyn Memory, address: u64, position: Position) -> Option<FrameRule> {
    let mut start = Path::at(address);
    if position == Position::AfterCall {
        start.machine.forget_scratch();
    }
    let mut explorer = Explorer::new(interpreter(memory), start);
    let mut code = InstructionReader::new(memory);
    std::iter::from_fn(|| explorer.next_exit()).find_map(|path| match code.instruction(path.address)? {
        Instruction::Return(link) => path.machine.rule_at_start(link),
        Instruction::JumpTo(target) if is_tail_call(&mut code, &path, target) => path.machine.rule_at_start(LR),
        _ => None,
    })
}

/// Tells a tail call from a jump table.
fn is_tail_call(code: &mut InstructionReader<'_>, path: &Path<32>, target: Register) -> bool {
    match path.machine.value(target) {
        Value::Pointer | Value::Constant(_) | Value::LoadedFrom(_) => true,
        Value::Is(_) if VENEER_REGISTERS.contains(&target) => true,
        // It was set before the start. Stubs have a load or a test of their cache before the jump.
        value if value == initial(target) => match code.instruction(path.address.wrapping_sub(4)) {
            Some(Instruction::Transfer(transfer)) => transfer.is_load && transfer.is_whole,
            Some(Instruction::SetPointer(_) | Instruction::SetPart { .. } | Instruction::Branch(_)) => true,
            _ => false,
        },
        _ => false,
    }
}

/// The rule at `address`, found by following the code from the entry of its function.
pub fn trace_from_entry(memory: &dyn Memory, function: Range<u64>, address: u64) -> Option<FrameRule> {
    Explorer::new(interpreter(memory), Path::at(function.start)).reach(address, &function)?.machine.rule_now()
}

/// The rule at a return address in a function that has no symbol and never returns, as musl's outermost ones.
///
/// Its prolog is the last one before it that saves the link register.
pub fn trace_from_nearby_entry(memory: &dyn Memory, return_address: u64) -> Option<FrameRule> {
    let mut code = InstructionReader::new(memory);
    let before = |address: u64, most: u64| (1..=most / 4).filter_map(move |count| address.checked_sub(4 * count));
    let save = before(return_address, ENTRY_SEARCH_BYTES).find(|&at| {
        matches!(code.instruction(at), Some(Instruction::Transfer(Transfer { is_load: false, base: SP, registers, .. }))
            if registers.contains(&Some(LR)))
    })?;
    let is_in_prolog = |&at: &u64| code.instruction(at).is_some_and(|it| it.falls_through() && it != Instruction::Call);
    let entry = before(save, MAX_PROLOG_BYTES).take_while(is_in_prolog).last().unwrap_or(save);
    trace_from_entry(memory, entry..return_address.saturating_add(ENTRY_SEARCH_BYTES), return_address)
}

/// Whether `address` is reached from `start` with no jump or return between them.
pub fn runs_straight_to(memory: &dyn Memory, start: u64, address: u64) -> bool {
    let mut code = InstructionReader::new(memory);
    start <= address
        && (start..address).step_by(4).all(|at| code.instruction(at).is_some_and(Instruction::falls_through))
}
