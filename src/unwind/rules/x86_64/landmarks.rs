//! Code that is known by its bytes: the return from a signal handler, and the start of a thread.

use crate::model::Memory;
use crate::unwind::rules::bytes::{bytes_before, read_array};
use crate::unwind::rules::complex::ComplexRule;

/// `mov rax, SYS_rt_sigreturn; syscall`.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// `xor ebp, ebp; pop rdi; call r9`.
const MUSL_THREAD_START: [u8; 6] = [0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1];

/// Whether `address` is at either instruction of the trampoline.
pub fn is_signal_return(memory: &dyn Memory, address: u64) -> bool {
    [address, address.wrapping_sub(7)].into_iter().any(|start| read_array(memory, start) == Some(SIGNAL_RETURN))
}

/// The frame that the kernel builds for a signal handler, whose `ucontext_t` lies at the stack pointer.
pub fn signal_frame() -> ComplexRule {
    // The order of `struct sigcontext`, in DWARF numbers.
    ComplexRule::signal_frame(40, &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16])
}

pub fn is_musl_thread_start(memory: &dyn Memory, return_address: u64) -> bool {
    bytes_before(memory, return_address) == MUSL_THREAD_START
}
