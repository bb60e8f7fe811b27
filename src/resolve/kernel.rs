//! Names the kernel's frames, which are the same in every process.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::binary::Symbol;
use crate::model::{FileOffset, KERNEL_MAPPING, UNNAMED_CODE, arch};
use crate::stacks::{Image, MethodName, NamedFrame};
use crate::symbols::KernelSymbols;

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
    is_hook: FxHashMap<u64, bool>,
}

impl KernelCode {
    pub fn new(symbols: Option<KernelSymbols>) -> KernelCode {
        KernelCode { symbols, image: None, frames: FxHashMap::default(), is_hook: FxHashMap::default() }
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
        if self.is_hook.len() >= MAX_ANSWERS {
            self.is_hook.clear();
        }
        let is_hook = |&address: &u64| {
            *self.is_hook.entry(address).or_insert_with(|| {
                let symbol = self.symbols.as_ref().and_then(|symbols| symbols.lookup(address));
                symbol.is_some_and(|symbol| symbol.name.contains("bpf_") || symbol.name.starts_with("__traceiter_"))
            })
        };
        let scheduler = leaf_first.iter().take(MAX_HOOK_FRAMES).rposition(is_hook).map_or(0, |last| last + 1);
        &leaf_first[scheduler..]
    }

    fn forget_answers(&mut self) {
        self.frames.clear();
        self.is_hook.clear();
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
