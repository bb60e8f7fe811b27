//! Names the kernel's frames, which are the same in every process.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::kernel_role::{KernelRole, is_arm64_signal_frame};
use crate::binary::Symbol;
use crate::model::{FileOffset, KERNEL_MAPPING, UNNAMED_CODE, arch};
use crate::stacks::{Image, MethodName, NamedFrame};
use crate::symbols::KernelSymbols;
use crate::unwind::StackBytes;

/// Beyond this many, the answers are forgotten and found again.
const MAX_ANSWERS: usize = 4096;
/// Our own program is never further from the leaf than this.
const MAX_HOOK_FRAMES: usize = 6;

/// The kernel's symbols, and the answers that they have given.
pub struct KernelCode {
    symbols: Option<KernelSymbols>,
    /// Made for the first address in it.
    image: Option<Arc<Image>>,
    frames: FxHashMap<u64, NamedFrame>,
    roles: FxHashMap<u64, KernelRole>,
}

impl KernelCode {
    pub fn new(symbols: Option<KernelSymbols>) -> KernelCode {
        KernelCode { symbols, image: None, frames: FxHashMap::default(), roles: FxHashMap::default() }
    }

    pub fn load(&mut self, start: u64, size: u64, name: &str) {
        if let Some(symbols) = &mut self.symbols {
            symbols.insert(start, size, name);
        }
        self.forget_answers();
    }

    pub fn unload(&mut self, start: u64) {
        if let Some(symbols) = &mut self.symbols {
            symbols.remove(start);
        }
        self.forget_answers();
    }

    pub fn frame(&mut self, address: u64) -> NamedFrame {
        if let Some(frame) = self.frames.get(&address) {
            return frame.clone();
        }
        if self.frames.len() >= MAX_ANSWERS {
            self.frames.clear();
        }
        let frame = self.find_frame(address);
        self.frames.insert(address, frame.clone());
        frame
    }

    /// The stack of a wait is taken in our own program, whose frames say nothing of the thread.
    pub fn without_own_hook<'a>(&mut self, leaf_first: &'a [u64]) -> &'a [u64] {
        let is_hook = |&address: &u64| self.role(address) == KernelRole::Hook;
        let scheduler = leaf_first.iter().take(MAX_HOOK_FRAMES).rposition(is_hook).map_or(0, |last| last + 1);
        &leaf_first[scheduler..]
    }

    /// Whether the thread was stopped where its saved registers may be partly a signal handler's.
    pub fn is_switching_registers(&mut self, leaf_first: &[u64], user_stack: &impl StackBytes, user_sp: u64) -> bool {
        let mut is_stopped_here = true;
        for &address in leaf_first {
            let role = self.role(address);
            let may_switch = match role {
                KernelRole::RegisterSwitch => true,
                KernelRole::ReturnToUser => is_arm64_signal_frame(user_stack, user_sp),
                _ => false,
            };
            if may_switch && is_stopped_here {
                return true;
            }
            is_stopped_here = role == KernelRole::InterruptEntry;
        }
        false
    }

    fn role(&mut self, address: u64) -> KernelRole {
        let Some(symbols) = &self.symbols else { return KernelRole::Other };
        if self.roles.len() >= MAX_ANSWERS {
            self.roles.clear();
        }
        *self.roles.entry(address).or_insert_with(|| KernelRole::at(address, symbols))
    }

    fn forget_answers(&mut self) {
        self.frames.clear();
        self.roles.clear();
    }

    fn find_frame(&mut self, address: u64) -> NamedFrame {
        let image = self.image_at(address);
        let in_kernel = |name: &str| MethodName::new(KERNEL_MAPPING, name);
        match (self.symbols.as_ref().and_then(|symbols| symbols.lookup(address)), image) {
            (Some(symbol), Some(image)) if symbol.module.is_none() => {
                let start = FileOffset(symbol.start.saturating_sub(image.range.start));
                NamedFrame::in_symbol(
                    image,
                    Arc::new(Symbol { start, size: symbol.size, name: symbol.name.to_owned() }),
                )
            }
            // Modules and BPF programs come and go, and their addresses are reused.
            (Some(symbol), _) => {
                NamedFrame::Named(in_kernel(&format!("{} [{}]", symbol.name, symbol.module.unwrap_or("kernel"))))
            }
            (None, Some(image)) => NamedFrame::InImage { image, address, symbol: None },
            (None, None) => NamedFrame::Unnamed(in_kernel(UNNAMED_CODE)),
        }
    }

    fn image_at(&mut self, address: u64) -> Option<Arc<Image>> {
        let range = arch::kernel_text(address)?;
        self.image.take_if(|image| image.range != range);
        let new = || {
            Arc::new(Image { path: KERNEL_MAPPING.into(), range, offset: FileOffset(0), file: None, identity: None })
        };
        Some(self.image.get_or_insert_with(new).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unwind::StackCopy;

    /// `stack` is the kernel's, root first.
    fn is_switching(stack: &str, user_stack: &[u8]) -> bool {
        let names: Vec<_> = stack.split(" > ").chain(["_etext"]).collect();
        let start = |index: usize| 0xffff_8000_0000_0000 + 0x100 * index as u64;
        let line = |(index, name)| format!("{:x} t {name}\n", start(index));
        let kallsyms: String = names.iter().enumerate().map(line).collect();
        let leaf_first: Vec<_> = (0..names.len() - 1).rev().map(|index| start(index) + 8).collect();
        let mut kernel = KernelCode::new(Some(KernelSymbols::parse(kallsyms.as_bytes(), "").unwrap()));
        kernel.is_switching_registers(&leaf_first, &StackCopy { start: 0x1000, bytes: user_stack }, 0x1000)
    }

    #[test]
    fn registers_are_switching_only_where_the_switch_itself_was_stopped() {
        for (stack, expected) in [
            ("el0_da > do_notify_resume > do_signal", true),
            ("do_signal > setup_rt_frame > setup_return.isra.0", true),
            ("do_syscall_64 > __x64_sys_rt_sigreturn", true),
            ("__arm64_sys_rt_sigreturn > restore_sigframe > el1h_64_irq > el1_interrupt > __schedule", true),
            ("x64_setup_rt_frame > asm_sysvec_apic_timer_interrupt > irq_exit_rcu > handle_softirqs", true),
            ("arch_do_signal_or_restart > get_signal > do_signal_stop > schedule", false),
            ("do_signal > get_signal > el1h_64_irq > el1_interrupt", false),
            ("__x64_sys_rt_sigreturn > restore_sigcontext > fpu__restore_sig", false),
            ("do_syscall_64 > do_signalfd4", false),
        ] {
            assert_eq!(is_switching(stack, &[]), expected, "{stack}");
        }
    }

    #[test]
    fn arm64s_return_to_user_switches_registers_only_on_a_signal_frame() {
        let mut user_stack = [0; 1024];
        assert!(!is_switching("el0_svc > do_notify_resume", &user_stack));
        user_stack[592..600].copy_from_slice(b"\x01\x80PF\x10\x02\0\0");
        assert!(is_switching("el0_svc > do_notify_resume", &user_stack));
    }
}
