//! What all processes share: parsed binaries, the kernel's symbols, and unwind info for JIT code. All bounded.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::binaries::{Binaries, DebugFolders};
use super::jit_unwinds::JitUnwinds;
use super::kernel::KernelCode;
use crate::network::DebugFetcher;
use crate::symbols::KernelSymbols;

/// What is known of code without any record. A replay brings its own.
#[derive(Default)]
pub struct Host {
    /// `None` if the kernel hides its addresses.
    pub kernel: Option<KernelSymbols>,
    pub vdso: Vec<u8>,
    pub fetcher: Option<DebugFetcher>,
    pub has_debug_files: bool,
}

impl Host {
    pub fn current() -> Host {
        let kernel = KernelSymbols::load().ok().filter(|symbols| !symbols.is_hidden());
        Host { kernel, vdso: own_vdso().unwrap_or_default(), fetcher: None, has_debug_files: true }
    }
}

/// Every 64-bit process has the same one as we do.
fn own_vdso() -> Option<Vec<u8>> {
    let maps = procfs::process::Process::myself().ok()?.maps().ok()?;
    let (start, end) = maps.iter().find(|map| map.pathname == procfs::process::MMapPath::Vdso)?.address;
    let mut bytes = vec![0; (end - start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
    Some(bytes)
}

/// What is known of code, whichever process runs it.
pub struct CodeCache {
    pub binaries: Binaries,
    pub kernel: KernelCode,
    pub jit: JitUnwinds,
    /// Whether to add inlined frames and source lines.
    pub with_inlines: bool,
}

impl CodeCache {
    pub fn new(host: Host, symbol_dirs: Arc<[PathBuf]>, with_inlines: bool) -> CodeCache {
        CodeCache {
            binaries: Binaries::new(
                host.vdso,
                DebugFolders { symbol_dirs, is_host_searched: host.has_debug_files },
                host.fetcher,
            ),
            kernel: KernelCode::new(host.kernel),
            jit: JitUnwinds::default(),
            with_inlines,
        }
    }
}
