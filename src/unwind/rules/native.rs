//! Chooses the rule for an address in an ELF binary: its tables first, then its code.

use std::ops::Range;
use std::sync::Arc;

use super::complex::ComplexRule;
use super::step::{Position, Rule, Step};
use super::{cfi, cpu};
use crate::binary::{Binary, NativeCode, Symbol};
use crate::model::{FileOffset, FrameRule, Memory, Register};

/// How far the code at a program's entry point runs before it hands over.
const MAX_ENTRY_BYTES: u64 = 128;
/// The bottom of a goroutine's stack, and of a thread's own.
const GO_ROOTS: [&str; 6] =
    ["runtime.goexit", "runtime.mstart", "runtime.mcall", "runtime.morestack", "runtime.rt0_go", "runtime.clone"];
/// These run the runtime, C code or the vDSO on the thread's own stack, for a goroutine.
const GO_STACK_SWITCHES: [&str; 6] = [
    "runtime.systemstack",
    "runtime.asmcgocall",
    "runtime.nanotime1",
    "runtime.walltime",
    "runtime.vgetrandom1",
    "time.now",
];

/// The rule at `at` with the offsets that share it, if it is a plain row of a table. Those are most of them.
pub fn table_row(binary: &mut Binary, at: FileOffset, position: Position) -> Option<(Range<u64>, FrameRule)> {
    let inside = position.inside(at).filter(|&inside| !binary.is_managed(inside))?;
    let code = binary.native_code().filter(|_| !cpu::is_signal_return(binary, at.0))?;
    let info = binary.frame_info(inside)?;
    let offset_of = |address: u64| inside.0.wrapping_add(address.wrapping_sub(info.address));
    let Rule::Frame(rule) = cfi::rule(&info)? else { return None };
    let is_root = code.entry == Some(FileOffset(offset_of(info.function.start)));
    (!is_root).then(|| (offset_of(info.row.start_address())..offset_of(info.row.end_address()), rule))
}

pub fn rule(binary: &mut Binary, at: FileOffset, position: Position) -> Option<Step> {
    let inside = position.inside(at)?;
    let code = binary.native_code()?;
    // The byte before a trampoline can belong to another function, and some kernels describe only two of its registers.
    if cpu::is_signal_return(binary, at.0) {
        return Some(Step::exact(Rule::Complex(Arc::new(cpu::signal_frame()))));
    }
    if let Some(info) = binary.frame_info(inside) {
        let start = inside.0.wrapping_sub(info.address.wrapping_sub(info.function.start));
        let rule = if code.entry == Some(FileOffset(start)) { Rule::Root } else { cfi::rule(&info)? };
        return Some(Step::exact(rule));
    }
    if is_outermost(binary, &code, at) {
        return Some(Step::exact(Rule::Root));
    }
    let symbol = binary.symbol(inside);
    if code.is_go {
        return go_rule(binary, symbol.as_ref(), at, position);
    }
    // A cold part is entered with its function's frame in place, and a PLT entry is no function.
    let function = symbol.filter(|symbol| !symbol.name.contains(".cold") && !symbol.name.ends_with("@plt"));
    traced_rule(binary, function.as_ref().map(extent), at, position)
}

fn extent(symbol: &Symbol) -> Range<u64> {
    symbol.start.0..symbol.start.0.saturating_add(symbol.size)
}

fn traced_rule(memory: &dyn Memory, function: Option<Range<u64>>, at: FileOffset, position: Position) -> Option<Step> {
    let may_return = function.as_ref().is_none_or(|function| function.contains(&at.0));
    let from_entry = || match (function, position) {
        (Some(function), _) => cpu::trace_from_entry(memory, function, at.0),
        (None, Position::AfterCall) => cpu::trace_from_nearby_entry(memory, at.0),
        (None, Position::Interrupted) => None,
    };
    // A label in assembly need not be an entry, so the way out is the better witness.
    may_return.then(|| cpu::trace_code(memory, at.0, position)).flatten().or_else(from_entry).map(Step::guess)
}

fn is_outermost(memory: &dyn Memory, code: &NativeCode, at: FileOffset) -> bool {
    let entry = code.entry.filter(|entry| at.0.wrapping_sub(entry.0) < MAX_ENTRY_BYTES);
    entry.is_some_and(|entry| cpu::runs_straight_to(memory, entry.0, at.0)) || cpu::is_musl_thread_start(memory, at.0)
}

/// Go chains frame pointers in every function that calls another, and across its switches of stack.
fn go_rule(memory: &dyn Memory, symbol: Option<&Symbol>, at: FileOffset, position: Position) -> Option<Step> {
    let name = symbol.map_or("", |symbol| symbol.name.trim_end_matches(".abi0"));
    if GO_ROOTS.contains(&name) {
        return Some(Step::exact(Rule::Root));
    }
    let switch = GO_STACK_SWITCHES.contains(&name).then(|| Rule::Complex(Arc::new(ComplexRule::stack_switch())));
    if position == Position::AfterCall {
        return Some(Step::exact(switch.unwrap_or(Rule::Frame(FrameRule::FRAME_POINTER))));
    }
    let traced = traced_rule(memory, symbol.map(extent), at, position);
    // In the prolog and epilog of a switch, the frame is found from the stack pointer.
    let is_on_one_stack = matches!(&traced, Some(Step { rule: Rule::Frame(rule), .. }) if rule.base == Register::SP);
    match switch {
        Some(rule) if !is_on_one_stack => Some(Step { rule, is_guess: true }),
        _ => traced,
    }
}
