//! Rules for code that has no unwind table, from its instructions.
//!
//! Every path from an address to a return must undo the frame, and every path from a function's entry builds it.
//! A path that cannot be followed with certainty is given up: no frame is better than a wrong one.

use std::collections::VecDeque;
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind};
use rustc_hash::FxHashSet;

use super::code::{InstructionReader, bytes_before, general_register};
use super::machine::{Machine, Place, Value};
use super::{Memory, Position};
use crate::model::{FrameRule, Register};

const MAX_INSTRUCTIONS: usize = 2000;
/// Paths that pass a call are not certain, so this many are compared.
const WITNESSES: usize = 3;
const ENTRY_SEARCH_BYTES: u64 = 2048;
const MAX_ENTRIES_TRIED: usize = 4;

#[derive(Clone)]
struct Path {
    address: u64,
    machine: Machine,
    /// The values that the stack pointer had at calls, any of which may be one that never returns.
    calls: Vec<Value>,
}

/// Takes each branch once, and the paths that have passed no call first.
struct Explorer<'a> {
    code: InstructionReader<'a>,
    infos: InstructionInfoFactory,
    pending: VecDeque<Path>,
    /// Branch targets, each with whether it was reached without a call.
    taken: FxHashSet<(u64, bool)>,
    budget: usize,
}

enum Stop {
    /// At a return or an indirect jump, which has not been applied.
    Exit(Instruction),
    Goal,
}

impl<'a> Explorer<'a> {
    fn new(memory: &'a dyn Memory, start: Path) -> Self {
        let (code, infos) = (InstructionReader::new(memory), InstructionInfoFactory::new());
        Explorer {
            code,
            infos,
            pending: VecDeque::from([start]),
            taken: FxHashSet::default(),
            budget: MAX_INSTRUCTIONS,
        }
    }

    fn next(&mut self, within: &Range<u64>, goal: Option<u64>) -> Option<(Path, Stop)> {
        loop {
            let mut path = self.pending.pop_front()?;
            if let Some(stop) = self.follow(&mut path, within, goal) {
                return Some((path, stop));
            }
        }
    }

    fn follow(&mut self, path: &mut Path, within: &Range<u64>, goal: Option<u64>) -> Option<Stop> {
        while Some(path.address) != goal {
            self.budget = self.budget.checked_sub(1)?;
            let instruction = self.code.instruction(Some(path.address).filter(|it| within.contains(it))?)?;
            path.address = instruction.next_ip();
            match instruction.flow_control() {
                FlowControl::Next => path.machine.execute(&instruction, &mut self.infos)?,
                FlowControl::Call if instruction.mnemonic() == Mnemonic::Syscall => path.machine.call(),
                FlowControl::Call | FlowControl::IndirectCall => {
                    path.machine.call();
                    path.calls.push(path.machine.value(Register::SP));
                    path.calls.dedup();
                    self.pending.push_back(path.clone());
                    return None;
                }
                FlowControl::ConditionalBranch => self.branch(path, &instruction),
                FlowControl::UnconditionalBranch => {
                    self.branch(path, &instruction);
                    return None;
                }
                FlowControl::Return | FlowControl::IndirectBranch => return Some(Stop::Exit(instruction)),
                _ => return None,
            }
        }
        Some(Stop::Goal)
    }

    fn branch(&mut self, path: &Path, instruction: &Instruction) {
        let address = instruction.near_branch_target();
        if self.taken.insert((address, path.calls.is_empty())) {
            self.pending.push_front(Path { address, ..path.clone() });
        }
    }
}

/// The rule at `address`, found by following the code to where it returns.
pub fn trace_code(memory: &dyn Memory, address: u64, position: Position) -> Option<FrameRule> {
    let machine = Machine::new();
    let calls = Vec::from_iter((position == Position::AfterCall).then(|| machine.value(Register::SP)));
    let mut explorer = Explorer::new(memory, Path { address, machine, calls });
    let mut witnesses: Vec<FrameRule> = Vec::new();
    while witnesses.len() < WITNESSES
        && let Some((path, Stop::Exit(exit))) = explorer.next(&(0..u64::MAX), None)
    {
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
        Some(Value::Pointer | Value::LoadedFrom(_)) => true,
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

fn path_from_entry(memory: &dyn Memory, function: Range<u64>, address: u64) -> Option<Path> {
    let mut explorer =
        Explorer::new(memory, Path { address: function.start, machine: Machine::new(), calls: Vec::new() });
    loop {
        if let (path, Stop::Goal) = explorer.next(&function, Some(address))? {
            return Some(path);
        }
    }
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
    let paths = entries.iter().rev().take(MAX_ENTRIES_TRIED).filter_map(path_from).filter(|path| path.calls.len() == 1);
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
