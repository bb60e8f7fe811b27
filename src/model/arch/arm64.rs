//! The registers and file formats of arm64.
//!
//! DWARF numbers the registers x0 to x30, sp, pc. So do perf and ptrace.

use std::ops::Range;

use super::rule::{FrameRule, Register, ReturnAddress, RuntimeFunction, SAVED_REGISTERS};

pub const FP: Register = Register(29);
pub const LR: Register = Register(30);
pub const SP: Register = Register(31);
pub const IP: Register = Register(32);
/// The register in which a call leaves its return address.
pub const LINK: Option<Register> = Some(LR);
pub const REGISTER_COUNT: usize = 33;
/// x24 to x28 are saved too. Assembly that needs a second base for its frame takes the lowest.
pub const CALLEE_SAVED: [Register; SAVED_REGISTERS] =
    [FP, Register(19), Register(20), Register(21), Register(22), Register(23)];

/// The registers that perf sends with a stack copy.
pub const PERF_REGISTER_MASK: u64 = (1 << REGISTER_COUNT) - 1;
/// The DWARF number of each of them, in perf's order.
pub const PERF_REGISTER_ORDER: [u8; REGISTER_COUNT] = {
    let mut order = [0; REGISTER_COUNT];
    let mut number = 0;
    while number < REGISTER_COUNT {
        order[number] = number as u8;
        number += 1;
    }
    order
};
/// For each register, its place in `user_pt_regs`.
pub const PTRACE_SLOTS: [u8; REGISTER_COUNT] = PERF_REGISTER_ORDER;

pub const ENTRY_RULE: FrameRule =
    FrameRule { base: SP, offset: 0, return_address: ReturnAddress::InRegister(LR), saved: [0; SAVED_REGISTERS] };
/// Whether a chained frame pointer tells where its frame ends. Here the link may lie anywhere in the frame.
pub const FRAME_POINTER_GIVES_CFA: bool = false;

/// The range that stands for the kernel's image, if `address` lies in one. TraceEvent takes none of over 2 GiB.
pub fn kernel_text(address: u64) -> Option<Range<u64>> {
    // The image is placed at random, in terabytes of address space.
    const SIZE: u64 = 1 << 30;
    let start = address - address % SIZE;
    (address >> 63 == 1).then_some(start..start.checked_add(SIZE)?)
}

/// The address that a saved return address stands for.
///
/// Pointer authentication puts a signature above the 48 bits that a process uses unless it asks for more.
#[inline]
pub fn code_address(return_address: u64) -> u64 {
    return_address & ((1 << 48) - 1)
}

/// The address of the instruction that made the system call, if the thread may be in `rt_sigreturn`.
#[inline]
pub fn possible_signal_return_call(registers: &[u64; REGISTER_COUNT]) -> Option<u64> {
    const RT_SIGRETURN: u64 = 139;
    (registers[8] == RT_SIGRETURN).then(|| registers[usize::from(IP.0)].wrapping_sub(4))
}

/// Every managed method that makes calls has one.
pub fn managed_method_has_frame_pointer(_first_byte: u8) -> bool {
    true
}

pub const ELF_MACHINE: u16 = 183;
/// The relocations `JUMP_SLOT` and `GLOB_DAT`, which name an import.
pub const IMPORT_RELOCATIONS: [u32; 2] = [1026, 1025];
/// The relocation `IRELATIVE`, which gives a function that chooses an implementation.
pub const RESOLVER_RELOCATION: u32 = 1032;

fn is_adrp_x16(word: u32) -> bool {
    word & 0x9f00_001f == 0x9000_0010
}

/// The entry that holds `offset` in a PLT section. `code` gives the bytes at an offset of that section.
pub fn plt_entry(offset: u64, _stated_size: u64, code: impl Fn(u64) -> Option<[u8; 8]>) -> Option<Range<u64>> {
    const BTI_C: u32 = 0xd503_245f;
    const BR_X17: u32 = 0xd61f_0220;
    const MAX_WORDS: u64 = 6;
    // Entries grow with branch protection, and linkers do not say by how much.
    let word_at = |at: u64| Some(u32::from_le_bytes(*code(at)?.first_chunk()?));
    let here = offset - offset % 4;
    let first = if word_at(here)? == BTI_C { here + 4 } else { here };
    let mut earlier = (0..MAX_WORDS).filter_map(|count| first.checked_sub(4 * count));
    let adrp = earlier.find(|&at| word_at(at).is_some_and(is_adrp_x16))?;
    let jump = (0..MAX_WORDS).map(|count| adrp + 4 * count).find(|&at| word_at(at) == Some(BR_X17))?;
    let start = adrp.checked_sub(4).filter(|&at| word_at(at) == Some(BTI_C)).unwrap_or(adrp);
    Some(start..jump + 4).filter(|entry| entry.contains(&offset))
}

/// The addresses of the slots that the PLT entry at `address` may jump through.
pub fn plt_slots(address: u64, code: &[u8]) -> Vec<u64> {
    let words: Vec<u32> = code.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    // adrp x16, PAGE; ldr x17, [x16, OFFSET]
    let slot = |(pair, index): (&[u32], u64)| {
        let (adrp, load) = (pair[0], pair[1]);
        if !is_adrp_x16(adrp) || load & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        let pages = i64::from((adrp << 8) as i32 >> 13) << 2 | i64::from(adrp >> 29 & 3);
        let page = (address.wrapping_add(4 * index) & !0xfff).wrapping_add_signed(pages << 12);
        Some(page + 8 * u64::from(load >> 10 & 0xfff) % (1 << 12))
    };
    words.windows(2).zip(0..).filter_map(slot).collect()
}

/// ARM64, mixed with the mark for Linux.
pub const READY_TO_RUN_MACHINE: u16 = 0xd11d;
pub const RUNTIME_FUNCTION_WORDS: usize = 2;

/// Decodes a `RUNTIME_FUNCTION`. `word_at` reads the image or code heap that it counts from.
pub fn runtime_function(
    [start, unwind_info]: [u32; RUNTIME_FUNCTION_WORDS],
    word_at: impl FnOnce(u32) -> Option<u32>,
) -> Option<RuntimeFunction> {
    // Windows can pack a frame into the entry itself, and marks that in the low bits. .NET never does.
    if unwind_info % 4 != 0 {
        return None;
    }
    let instructions = word_at(unwind_info)? & 0x3_ffff;
    Some(RuntimeFunction { start, end: start.checked_add(4 * instructions)?, unwind_info })
}
