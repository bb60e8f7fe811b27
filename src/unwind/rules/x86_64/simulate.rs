//! Rules for x86-64 code that has no unwind table, from its instructions.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind};

use super::code::{InstructionReader, general_register};
use super::execute::Machine;
use crate::model::{FrameRule, Memory, Register};
use crate::unwind::rules::bytes::bytes_before;
use crate::unwind::rules::machine::{Place, Value};
use crate::unwind::rules::paths::{Explorer, Flow, Path};
use crate::unwind::rules::step::Position;

/// Paths that pass a call are not certain, so this many are compared.
const WITNESSES: usize = 3;
const ENTRY_SEARCH_BYTES: u64 = 2048;
const MAX_ENTRIES_TRIED: usize = 4;

/// Gives the function that applies the instruction at an address.
fn interpreter(memory: &dyn Memory) -> impl FnMut(u64, &mut Machine) -> Option<Flow> {
    let mut code = InstructionReader::new(memory);
    let mut infos = InstructionInfoFactory::new();
    move |address, machine| {
        let instruction = code.instruction(address)?;
        let next = instruction.next_ip();
        match instruction.flow_control() {
            FlowControl::Next => machine.execute(&instruction, &mut infos).map(|()| Flow::Next(next)),
            FlowControl::Call | FlowControl::IndirectCall => {
                machine.call();
                let is_system_call = instruction.mnemonic() == Mnemonic::Syscall;
                Some(if is_system_call {
                    Flow::Next(next)
                } else {
                    Flow::Call { next, sp: machine.value(Register::SP) }
                })
            }
            FlowControl::ConditionalBranch => Some(Flow::Branch { target: instruction.near_branch_target(), next }),
            FlowControl::UnconditionalBranch => Some(Flow::Jump(instruction.near_branch_target())),
            FlowControl::Return | FlowControl::IndirectBranch => Some(Flow::Exit),
            _ => None,
        }
    }
}

/// The rule at `address`, found by following the code to where it returns.
pub fn trace_code(memory: &dyn Memory, address: u64, position: Position) -> Option<FrameRule> {
    let machine = Machine::new();
    let calls = Vec::from_iter((position == Position::AfterCall).then(|| machine.value(Register::SP)));
    let mut explorer = Explorer::new(interpreter(memory), Path { address, machine, calls });
    let mut witnesses: Vec<FrameRule> = Vec::new();
    while witnesses.len() < WITNESSES
        && let Some(path) = explorer.next_exit()
    {
        let exit = InstructionReader::new(memory).instruction(path.address)?;
        let leaves = leaves_function(memory, &path.machine, &exit);
        let Some(rule) = path.machine.rule_at_start().filter(|_| leaves) else { continue };
        if path.calls.is_empty() {
            return Some(rule);
        }
        // If there was no frame at a call, it never returned, and the path has run on into the next function.
        let top = path.machine.place(Register::SP)?;
        let had_no_frame =
            |call: &Value| matches!(*call, Value::Is(at) if top.above(at).is_some_and(|depth| depth <= 0));
        if !path.calls.iter().any(had_no_frame) {
            witnesses.push(rule);
        }
    }
    let first = *witnesses.first()?;
    witnesses.iter().all(|rule| rule.base != first.base || rule.offset == first.offset).then_some(first)
}

/// Tells a return or a tail call from a jump table.
fn leaves_function(memory: &dyn Memory, machine: &Machine, exit: &Instruction) -> bool {
    if exit.flow_control() == FlowControl::Return {
        return exit.mnemonic() == Mnemonic::Ret;
    }
    if exit.op0_kind() == OpKind::Memory {
        return exit.memory_index() == iced_x86::Register::None;
    }
    match general_register(exit.op0_register()).map(|register| machine.value(register)) {
        Some(Value::Pointer | Value::Constant(_) | Value::LoadedFrom(_)) => true,
        // It was set before the start. Stubs have `mov rax, constant`, `jne` or `pop rdx` before the jump.
        Some(Value::Is(Place { offset: 0, .. })) => {
            matches!(bytes_before::<10>(memory, exit.ip()), [0x48, 0xb8, ..] | [.., 0x75, _] | [.., 0x5a])
        }
        _ => false,
    }
}

/// The rule at `address`, found by following the code from the entry of its function.
pub fn trace_from_entry(memory: &dyn Memory, function: Range<u64>, address: u64) -> Option<FrameRule> {
    path_from_entry(memory, function, address)?.machine.rule_now()
}

fn path_from_entry(memory: &dyn Memory, function: Range<u64>, address: u64) -> Option<Path<16>> {
    Explorer::new(interpreter(memory), Path::at(function.start)).reach(address, &function)
}

/// The rule at a return address in a function that has no symbol and never returns, as musl's outermost ones.
///
/// An entry saves registers. The stack is aligned at a call and not at an entry, so a false one ends up misaligned.
pub fn trace_from_nearby_entry(memory: &dyn Memory, return_address: u64) -> Option<FrameRule> {
    let mut code = InstructionReader::new(memory);
    let mut entries = Vec::new();
    // Decoding from an arbitrary byte falls into step within a few instructions.
    let (mut at, mut block) = (return_address.saturating_sub(ENTRY_SEARCH_BYTES), None);
    while at < return_address {
        let instruction = code.instruction(at).unwrap_or_default();
        at += instruction.len().max(1) as u64;
        let grows_frame = instruction.mnemonic() == Mnemonic::Push
            || (instruction.mnemonic() == Mnemonic::Sub && instruction.op0_register() == iced_x86::Register::RSP);
        match instruction.flow_control() {
            FlowControl::Next if grows_frame => entries.extend(block.take()),
            FlowControl::Next if instruction.mnemonic() == Mnemonic::Nop && block == Some(instruction.ip()) => {
                block = Some(at)
            }
            FlowControl::Next | FlowControl::ConditionalBranch => {}
            _ => block = Some(at),
        }
    }
    let path_from = |&entry: &u64| path_from_entry(memory, entry..return_address + ENTRY_SEARCH_BYTES, return_address);
    // Calls at two depths mean that the path has run on from one function into the next.
    let is_at_one_depth = |path: &Path<16>| matches!(path.calls[..], [Value::Is(_)]);
    let paths = entries.iter().rev().take(MAX_ENTRIES_TRIED).filter_map(path_from).filter(is_at_one_depth);
    paths.filter_map(|path| path.machine.rule_now()).find(|rule| rule.saved != [0; 6] && rule.offset % 16 == 0)
}

/// Whether `address` is reached from `start` with no jump or return between them.
pub fn runs_straight_to(memory: &dyn Memory, start: u64, address: u64) -> bool {
    let mut code = InstructionReader::new(memory);
    let after = |&at: &u64| {
        let instruction = code.instruction(at)?;
        let goes_on =
            matches!(instruction.flow_control(), FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall);
        (goes_on && instruction.mnemonic() != Mnemonic::Hlt).then(|| instruction.next_ip())
    };
    std::iter::successors(Some(start), after).take_while(|&at| at <= address).any(|at| at == address)
}
