//! Code that is known by its bytes: the return from a signal handler, and the start of a thread.

use iced_x86::Mnemonic;

use super::code::decode;
use crate::model::Memory;
use crate::unwind::rules::bytes::bytes_before;
use crate::unwind::rules::complex::ComplexRule;

/// `mov rax, SYS_rt_sigreturn; syscall`.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// `xor ebp, ebp; pop rdi; call r9`.
const MUSL_THREAD_START: [u8; 6] = [0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1];

pub fn is_signal_return(memory: &dyn Memory, address: u64) -> bool {
    let mut around = [0; 2 * SIGNAL_RETURN.len() + 6];
    memory.read(address.wrapping_sub(SIGNAL_RETURN.len() as u64), &mut around);
    let is_at = |offset: usize| around[SIGNAL_RETURN.len() - offset..].starts_with(&SIGNAL_RETURN);
    // While the system call runs, the address is that of the padding after it.
    let is_padding = || decode(&around[SIGNAL_RETURN.len()..], 0).is_some_and(|it| it.mnemonic() == Mnemonic::Nop);
    is_at(0) || is_at(7) || (is_at(9) && is_padding())
}

/// The frame that the kernel builds for a signal handler, whose `ucontext_t` lies at the stack pointer.
pub fn signal_frame() -> ComplexRule {
    // The order of `struct sigcontext`, in DWARF numbers.
    ComplexRule::signal_frame(40, &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16])
}

pub fn is_musl_thread_start(memory: &dyn Memory, return_address: u64) -> bool {
    bytes_before(memory, return_address) == MUSL_THREAD_START
}
