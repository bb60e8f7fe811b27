//! Chooses the rule for an address in an ELF binary: its tables first, then its code.

use std::sync::Arc;

use iced_x86::Mnemonic;

use super::code::{bytes_before, decode};
use super::simulate::{runs_straight_to, trace_code, trace_from_entry, trace_from_nearby_entry};
use super::{ComplexRule, Memory, Position, Rule, Step, cfi};
use crate::binary::{Binary, NativeCode};
use crate::model::{FileOffset, FrameRule};

/// How far the code at a program's entry point runs before it hands over.
const MAX_ENTRY_BYTES: u64 = 128;
/// `mov rax, SYS_rt_sigreturn; syscall`.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// `xor ebp, ebp; pop rdi; call r9`: how musl starts a thread.
const MUSL_THREAD_START: [u8; 6] = [0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1];
/// The bottom of a goroutine's stack, and of a thread's own.
const GO_ROOTS: [&str; 6] =
    ["runtime.goexit", "runtime.mstart", "runtime.mcall", "runtime.morestack", "runtime.rt0_go", "runtime.clone"];

pub fn rule(binary: &mut Binary, at: FileOffset, position: Position) -> Option<Step> {
    let inside = position.inside(at)?;
    let code = binary.native_code()?;
    if let Some(info) = binary.frame_info(inside) {
        let start = inside.0.wrapping_sub(info.address.wrapping_sub(info.function.start));
        let rule = if code.entry == Some(FileOffset(start)) { Rule::Root } else { cfi::rule(&info)? };
        return Some(Step::exact(rule));
    }
    if is_signal_return(binary, at) {
        return Some(Step::exact(Rule::Complex(Arc::new(ComplexRule::kernel_signal_frame()))));
    }
    if is_outermost(binary, &code, at) {
        return Some(Step::exact(Rule::Root));
    }
    let symbol = binary.symbol(inside);
    if code.is_go {
        return go_rule(binary, symbol.as_ref().map(|symbol| &*symbol.name), at, position);
    }
    // A cold part is entered with its function's frame in place, and a PLT entry is no function.
    let function = symbol.filter(|symbol| !symbol.name.contains(".cold") && !symbol.name.ends_with("@plt"));
    let function = function.map(|symbol| symbol.start.0..symbol.start.0.saturating_add(symbol.size));
    let may_return = function.as_ref().is_none_or(|function| function.contains(&at.0));
    let from_entry = || match (function, position) {
        (Some(function), _) => trace_from_entry(binary, function, at.0),
        (None, Position::AfterCall) => trace_from_nearby_entry(binary, at.0),
        (None, Position::Interrupted) => None,
    };
    // A label in assembly need not be an entry, so the way out is the better witness.
    may_return.then(|| trace_code(binary, at.0, position)).flatten().or_else(from_entry).map(Step::guess)
}

fn is_signal_return(memory: &dyn Memory, at: FileOffset) -> bool {
    // While the system call runs, the address is that of the padding after it.
    let is_padding =
        decode(&bytes_before::<15>(memory, at.0.wrapping_add(15)), 0).is_some_and(|it| it.mnemonic() == Mnemonic::Nop);
    let ends = [Some(9), Some(2), is_padding.then_some(0)];
    ends.into_iter().flatten().any(|to_end| bytes_before(memory, at.0.wrapping_add(to_end)) == SIGNAL_RETURN)
}

fn is_outermost(memory: &dyn Memory, code: &NativeCode, at: FileOffset) -> bool {
    let entry = code.entry.filter(|entry| at.0.wrapping_sub(entry.0) < MAX_ENTRY_BYTES);
    entry.is_some_and(|entry| runs_straight_to(memory, entry.0, at.0))
        || bytes_before(memory, at.0) == MUSL_THREAD_START
}

/// Go chains frame pointers in every function that calls another, and across its switches of stack.
fn go_rule(memory: &dyn Memory, name: Option<&str>, at: FileOffset, position: Position) -> Option<Step> {
    if name.is_some_and(|name| GO_ROOTS.contains(&name.trim_end_matches(".abi0"))) {
        return Some(Step::exact(Rule::Root));
    }
    match position {
        Position::Interrupted => trace_code(memory, at.0, position).map(Step::guess),
        Position::AfterCall => Some(Step::exact(Rule::Frame(FrameRule::FRAME_POINTER))),
    }
}
