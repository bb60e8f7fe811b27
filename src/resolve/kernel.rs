//! Names the kernel's frames, which are the same in every process.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::binary::Symbol;
use crate::model::{FileOffset, KERNEL_MAPPING, UNNAMED_CODE};
use crate::stacks::{Image, MethodName, NamedFrame};
use crate::symbols::KernelSymbols;

const KERNEL_TEXT: Range<u64> = 0xffff_ffff_8000_0000..0xffff_ffff_ff00_0000;
/// Beyond this many, the answers are forgotten and found again.
const MAX_ANSWERS: usize = 4096;
/// Our own program is never further from the leaf than this.
const MAX_HOOK_FRAMES: usize = 6;

/// The kernel's symbols, and the answers that they have given.
pub struct KernelCode {
    symbols: Option<KernelSymbols>,
    image: Arc<Image>,
    frames: FxHashMap<u64, NamedFrame>,
    is_hook: FxHashMap<u64, bool>,
}

impl KernelCode {
    pub fn new(symbols: Option<KernelSymbols>) -> KernelCode {
        let image =
            Image { path: KERNEL_MAPPING.into(), range: KERNEL_TEXT, offset: FileOffset(0), file: None, identity: None };
        KernelCode { symbols, image: Arc::new(image), frames: FxHashMap::default(), is_hook: FxHashMap::default() }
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

    fn find_frame(&self, address: u64) -> NamedFrame {
        let is_in_text = KERNEL_TEXT.contains(&address);
        let in_kernel = |name: &str| MethodName { module: self.image.path.clone(), name: name.into() };
        match self.symbols.as_ref().and_then(|symbols| symbols.lookup(address)) {
            // Modules and BPF programs come and go, and their addresses are reused.
            Some(symbol) if symbol.module.is_some() || !is_in_text => {
                NamedFrame::Named(in_kernel(&format!("{} [{}]", symbol.name, symbol.module.unwrap_or("kernel"))))
            }
            Some(symbol) => {
                let start = FileOffset(symbol.start.saturating_sub(KERNEL_TEXT.start));
                let named = Symbol { start, size: symbol.size, name: symbol.name.to_owned() };
                NamedFrame::in_symbol(self.image.clone(), Arc::new(named))
            }
            None if is_in_text => NamedFrame::InImage { image: self.image.clone(), address, symbol: None },
            None => NamedFrame::Unnamed(in_kernel(UNNAMED_CODE)),
        }
    }
}
