//! What a kernel function means for the stack that it is in.

use crate::symbols::KernelSymbols;
use crate::unwind::StackBytes;

/// These store a signal handler's registers, or the interrupted code's, one at a time. Kernels differ in which of
/// them are inlined into the others. Some have prefixes, as in `x64_setup_rt_frame`.
const REGISTER_SWITCHES: [&str; 5] =
    ["setup_return", "handle_signal", "do_signal", "arch_do_signal_or_restart", "restore_sigframe"];
const REGISTER_SWITCH_ENDINGS: [&str; 3] = ["setup_rt_frame", "restore_sigcontext", "sys_rt_sigreturn"];
/// Where x86-64 and arm64 take an interrupt or a fault in the kernel.
const INTERRUPT_ENTRY_BEGINNINGS: [&str; 2] = ["asm_", "el1h_64_"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KernelRole {
    /// A BPF program, or the way into one.
    Hook,
    /// The next frame towards the root was stopped between any two of its instructions.
    InterruptEntry,
    /// While it runs, the thread's saved registers can be half old and half new.
    RegisterSwitch,
    /// Some arm64 kernels have the switch to a handler inlined into it, but it mostly runs for other reasons.
    ReturnToUser,
    Other,
}

impl KernelRole {
    pub fn at(address: u64, symbols: &KernelSymbols) -> KernelRole {
        let Some(symbol) = symbols.lookup(address) else { return KernelRole::Other };
        let name = without_compiler_suffix(symbol.name);
        if name.contains("bpf_") || name.starts_with("__traceiter_") {
            KernelRole::Hook
        } else if INTERRUPT_ENTRY_BEGINNINGS.iter().any(|beginning| name.starts_with(beginning)) {
            KernelRole::InterruptEntry
        } else if REGISTER_SWITCHES.contains(&name) || REGISTER_SWITCH_ENDINGS.iter().any(|end| name.ends_with(end)) {
            KernelRole::RegisterSwitch
        } else if name == "do_notify_resume" {
            KernelRole::ReturnToUser
        } else {
            KernelRole::Other
        }
    }
}

/// Whether the frame that arm64 builds for a signal handler starts at `address`.
pub fn is_arm64_signal_frame(stack: &impl StackBytes, address: u64) -> bool {
    // Its first record, after the general registers, has this size and magic number.
    const FPSIMD_OFFSET: u64 = 592;
    const FPSIMD_HEADER: u64 = 528 << 32 | 0x4650_8001;
    stack.word(address.wrapping_add(FPSIMD_OFFSET)) == Some(FPSIMD_HEADER)
}

/// A specialised copy has a name such as `setup_return.isra.0`.
fn without_compiler_suffix(name: &str) -> &str {
    name.split_once('.').map_or(name, |(plain, _)| plain)
}
