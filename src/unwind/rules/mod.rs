//! Turns one code address into the rule that leads to its caller.
//!
//! Nothing here is cached, and nothing looks at a stack: both are the walker's job. Instructions and .NET's unwind
//! codes are read in a folder for each architecture, and both folders offer the same items.

// These are tested on any machine.
#[cfg(any(target_arch = "aarch64", test))]
#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code, unused_imports))]
mod arm64;
mod bytes;
mod cfi;
mod complex;
mod jit;
mod machine;
mod native;
mod paths;
mod step;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use self::arm64 as cpu;
pub use self::complex::ComplexRule;
pub use self::cpu::MAX_UNWIND_INFO_BYTES;
pub use self::cpu::trace_code;
use self::cpu::{Function, MAX_EPILOG_BYTES};
pub use self::jit::JitUnwind;
pub use self::native::table_row;
pub use self::step::{Position, Rule, Step};
#[cfg(target_arch = "x86_64")]
use self::x86_64 as cpu;
use crate::binary::Binary;
use crate::model::FileOffset;
pub use crate::model::Memory;

impl Memory for Binary {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        Binary::read(self, FileOffset(address), into)
    }
}

/// Whether a call instruction ends at `return_address`. Code that cannot be read gets the benefit of the doubt.
pub fn may_follow_call(memory: &dyn Memory, return_address: u64) -> bool {
    cpu::follows_call(memory, return_address) || memory.read(return_address.saturating_sub(1), &mut [0]) == 0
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
        cpu::trace_from_entry(&data, 0..data.len() as u64, at);
        cpu::trace_from_nearby_entry(&data, at);
        may_follow_call(&data, at);
    }
}

#[cfg(test)]
pub mod tests {
    pub use super::cpu::tests::jit_method;
}
