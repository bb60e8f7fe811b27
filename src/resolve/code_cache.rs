//! What all processes share: parsed binaries, the kernel's symbols, and unwind info for JIT code. All bounded.

use std::path::PathBuf;
use std::sync::Arc;

use super::binaries::Binaries;
use super::jit_unwinds::JitUnwinds;
use super::kernel::KernelCode;
use crate::symbols::KernelSymbols;

/// What is known of code, whichever process runs it.
pub struct CodeCache {
    pub binaries: Binaries,
    pub kernel: KernelCode,
    pub jit: JitUnwinds,
    /// Whether to add inlined frames and source lines.
    pub with_inlines: bool,
}

impl CodeCache {
    pub fn new(kernel: Option<KernelSymbols>, symbol_dirs: Arc<[PathBuf]>, with_inlines: bool) -> CodeCache {
        CodeCache {
            binaries: Binaries::new(symbol_dirs),
            kernel: KernelCode::new(kernel),
            jit: JitUnwinds::default(),
            with_inlines,
        }
    }
}
