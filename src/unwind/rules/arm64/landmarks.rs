//! Code that is known by its bytes: the return from a signal handler, and the start of a thread.

use crate::model::Memory;
use crate::model::arch::arm64::PTRACE_SLOTS;
use crate::unwind::rules::bytes::bytes_before;
use crate::unwind::rules::complex::ComplexRule;

/// `mov x8, SYS_rt_sigreturn; svc 0`, in the vDSO or in the C library.
const SIGNAL_RETURN: [u32; 2] = [0xd280_1168, 0xd400_0001];
/// `ldp x1, x0, [sp], 16; blr x1`.
const MUSL_THREAD_START: [u32; 2] = [0xa8c1_03e1, 0xd63f_0020];

/// Whether `address` is at either instruction of the trampoline.
pub fn is_signal_return(memory: &dyn Memory, address: u64) -> bool {
    let mut around = [[0; 4]; 3];
    memory.read(address.wrapping_sub(4), around.as_flattened_mut());
    around.map(u32::from_le_bytes).windows(2).any(|pair| pair == SIGNAL_RETURN)
}

/// The frame that the kernel builds for a signal handler: a `siginfo_t` at the stack pointer, and a `ucontext_t`.
pub fn signal_frame() -> ComplexRule {
    ComplexRule::signal_frame(128 + 184, &PTRACE_SLOTS)
}

pub fn is_musl_thread_start(memory: &dyn Memory, return_address: u64) -> bool {
    bytes_before::<8>(memory, return_address) == *MUSL_THREAD_START.map(u32::to_le_bytes).as_flattened()
}
