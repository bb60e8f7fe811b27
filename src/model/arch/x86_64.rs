//! The registers and file formats of x86-64.
//!
//! DWARF numbers the registers rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, rip.

use std::ops::Range;

use super::rule::{FrameRule, Register, ReturnAddress, RuntimeFunction, SAVED_REGISTERS};

pub const FP: Register = Register(6);
pub const SP: Register = Register(7);
pub const IP: Register = Register(16);
/// The register in which a call leaves its return address.
pub const LINK: Option<Register> = None;
pub const REGISTER_COUNT: usize = 17;
/// rbp, rbx, r12 to r15.
pub const CALLEE_SAVED: [Register; SAVED_REGISTERS] =
    [FP, Register(3), Register(12), Register(13), Register(14), Register(15)];

/// The registers that perf sends with a stack copy: ax to ip, and r8 to r15.
pub const PERF_REGISTER_MASK: u64 = 0xff_01ff;
/// The DWARF number of each of them, in perf's order.
pub const PERF_REGISTER_ORDER: [u8; REGISTER_COUNT] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];
/// For each register, its place in `user_regs_struct`.
pub const PTRACE_SLOTS: [u8; REGISTER_COUNT] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];

pub const ENTRY_RULE: FrameRule =
    FrameRule { base: SP, offset: 8, return_address: ReturnAddress::AtCfa(-8), saved: [0; SAVED_REGISTERS] };
/// Whether a chained frame pointer tells where its frame ends.
pub const FRAME_POINTER_GIVES_CFA: bool = true;

/// The range that stands for the kernel's image, if `address` lies in one. TraceEvent takes none of over 2 GiB.
pub fn kernel_text(address: u64) -> Option<Range<u64>> {
    Some(0xffff_ffff_8000_0000..0xffff_ffff_ff00_0000).filter(|text| text.contains(&address))
}

/// The address that a saved return address stands for.
#[inline]
pub fn code_address(return_address: u64) -> u64 {
    return_address
}

/// The address of the instruction that made the system call, if the thread may be in `rt_sigreturn`.
#[inline]
pub fn possible_signal_return_call(registers: &[u64; REGISTER_COUNT]) -> Option<u64> {
    // While any system call runs, rax holds -ENOSYS in place of its number.
    const NO_RESULT_YET: u64 = 38_u64.wrapping_neg();
    (registers[0] == NO_RESULT_YET).then(|| registers[usize::from(IP.0)].wrapping_sub(2))
}

/// For a managed method that makes calls, by the first byte of its code.
pub fn managed_method_has_frame_pointer(first_byte: u8) -> bool {
    const PUSH_RBP: u8 = 0x55;
    first_byte == PUSH_RBP
}

pub const ELF_MACHINE: u16 = 62;
/// The relocations `JUMP_SLOT` and `GLOB_DAT`, which name an import.
pub const IMPORT_RELOCATIONS: [u32; 2] = [7, 6];
/// The relocation `IRELATIVE`, which gives a function that chooses an implementation.
pub const RESOLVER_RELOCATION: u32 = 37;

/// The entry that holds `offset` in a PLT section. `code` gives the bytes at an offset of that section.
pub fn plt_entry(offset: u64, stated_size: u64, code: impl Fn(u64) -> Option<[u8; 8]>) -> Option<Range<u64>> {
    // Static executables have short entries too, and do not say so.
    let is_short = stated_size == 8 || matches!(code(0)?, [0xff, 0x25, .., 0x66, 0x90]);
    let size = if is_short { 8 } else { 16 };
    let start = offset - offset % size;
    Some(start..start + size)
}

/// The addresses of the slots that the PLT entry at `address` may jump through.
pub fn plt_slots(address: u64, code: &[u8]) -> Vec<u64> {
    const JUMP_THROUGH_SLOT: [u8; 2] = [0xff, 0x25];
    // Linkers put different instructions before the jump.
    let slot = |(instruction, end): (&[u8], u64)| {
        let distance = i32::from_le_bytes(instruction.strip_prefix(&JUMP_THROUGH_SLOT)?.try_into().ok()?);
        Some(address.wrapping_add(end).wrapping_add_signed(distance.into()))
    };
    code.windows(6).zip(6..).filter_map(slot).collect()
}

/// AMD64, mixed with the mark for Linux.
pub const READY_TO_RUN_MACHINE: u16 = 0xfd1d;
pub const RUNTIME_FUNCTION_WORDS: usize = 3;

/// Decodes a `RUNTIME_FUNCTION`. `word_at` reads the image or code heap that it counts from.
pub fn runtime_function(
    [start, end, unwind_info]: [u32; RUNTIME_FUNCTION_WORDS],
    _word_at: impl FnOnce(u32) -> Option<u32>,
) -> Option<RuntimeFunction> {
    Some(RuntimeFunction { start, end, unwind_info })
}
