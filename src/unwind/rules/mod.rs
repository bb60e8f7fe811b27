//! Turns one code address into the rule that leads to its caller.
//!
//! Nothing here is cached, and nothing looks at a stack: both are the walker's job.

mod cfi;
mod code;
mod jit;
mod machine;
mod native;
mod simulate;
mod unwind_info;

use std::sync::Arc;

pub use self::cfi::ComplexRule;
pub use self::code::may_follow_call;
pub use self::jit::JitUnwind;
pub use self::simulate::trace_code;
use self::unwind_info::{Function, MAX_EPILOG_BYTES, MAX_UNWIND_INFO_BYTES};
use crate::binary::Binary;
pub use crate::model::Memory;
use crate::model::{FileOffset, FrameRule};

impl Memory for Binary {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        Binary::read(self, FileOffset(address), into)
    }
}

#[derive(Debug, Clone)]
pub enum Rule {
    Frame(FrameRule),
    /// The outermost frame of a thread.
    Root,
    Complex(Arc<ComplexRule>),
    /// A leaf whose code is gone, and may have had no frame. The frame pointer serves if it can skip no caller.
    Vanished {
        otherwise: Option<FrameRule>,
    },
}

#[derive(Debug, Clone)]
pub struct Step {
    pub rule: Rule,
    /// It comes from no table, so the caller that it leads to is checked.
    pub is_guess: bool,
}

impl Step {
    pub fn exact(rule: Rule) -> Step {
        Step { rule, is_guess: false }
    }

    pub fn guess(rule: FrameRule) -> Step {
        Step { rule: Rule::Frame(rule), is_guess: true }
    }
}

/// How a thread came to be at an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Position {
    /// The address is the next instruction to run: a leaf, or the frame under a signal handler.
    Interrupted,
    /// The address is a return address. If the call never returns, it may lie past the end of the function.
    AfterCall,
}

impl Position {
    /// An offset that is certain to lie inside the function.
    fn inside(self, at: FileOffset) -> Option<FileOffset> {
        at.0.checked_sub((self == Position::AfterCall).into()).map(FileOffset)
    }
}

/// The rule for code in a file. `None` leaves frame pointers as the last resort.
pub fn for_binary(binary: &mut Binary, at: FileOffset, position: Position) -> Option<Step> {
    let inside = position.inside(at)?;
    if !binary.is_managed(inside) {
        return native::rule(binary, at, position);
    }
    let Some(function) = binary.managed_function(inside, MAX_UNWIND_INFO_BYTES) else {
        // The thunks through which an image calls its imports.
        return trace_code(binary, at.0, position).map(Step::guess);
    };
    let mut code = [0; MAX_EPILOG_BYTES];
    let len = if position == Position::Interrupted { binary.read(at, &mut code) } else { 0 };
    let range = function.start.0..function.start.0 + u64::from(function.size);
    Function { range, unwind_info: &function.unwind_info }
        .rule(at.0, position, &code[..len])
        .map(Rule::Frame)
        .map(Step::exact)
}

#[cfg(any(test, fuzzing))]
impl Memory for &[u8] {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let mut rest = self.get(address as usize..).unwrap_or_default();
        std::io::Read::read(&mut rest, into).unwrap_or(0)
    }
}

/// Takes `data` as a binary, as bare code, as unwind info, and as memory with a JIT method at 0x100.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    let mut binary = Binary::from_bytes(data.to_vec());
    let method = crate::model::JitMethod {
        start: 0x100,
        size: 0x13,
        method_id: 77,
        module_id: 0,
        is_dynamic: false,
        name: "".into(),
    };
    let jit = JitUnwind::read(&data, &method);
    for at in (0..data.len() as u64).step_by(data.len() / 64 + 1) {
        for position in [Position::Interrupted, Position::AfterCall] {
            if let Some(Step { rule: Rule::Complex(rule), .. }) = for_binary(&mut binary, FileOffset(at), position) {
                rule.step(&Default::default(), &Some);
            }
            trace_code(&data, at, position);
            Function { range: 0..64, unwind_info: &data[at as usize..] }.rule(at, position, data);
            jit.as_ref().map(|jit| jit.rule(at as u32 % 32, position));
        }
        simulate::trace_from_entry(&data, 0..data.len() as u64, at);
        simulate::trace_from_nearby_entry(&data, at);
        may_follow_call(&data, at);
    }
}

#[cfg(test)]
pub mod tests;
