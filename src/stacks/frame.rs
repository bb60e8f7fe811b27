//! One frame of a stack, with all that is known of its code.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::binary::Symbol;
use crate::model::FileOffset;
use crate::process::FileId;

/// A range of a file, mapped at one address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Image {
    pub path: Arc<str>,
    pub range: Range<u64>,
    pub offset: FileOffset,
    pub file: Option<FileId>,
    /// What a symbol server needs to know of the file, as JSON: see `Binary::identity`.
    pub identity: Option<Arc<str>>,
}

impl Image {
    /// Whether the two differ at most in their identity.
    pub fn is_same_mapping(&self, other: &Image) -> bool {
        (&self.range, self.offset, self.file, &self.path) == (&other.range, other.offset, other.file, &other.path)
    }

    /// The addresses of the part of `symbol` that is mapped here.
    pub fn range_of(&self, symbol: &Symbol) -> Range<u64> {
        let mapped_end = self.offset.0.saturating_add(self.range.end - self.range.start);
        let start = symbol.start.0.max(self.offset.0);
        let end = symbol.start.0.saturating_add(symbol.size).min(mapped_end);
        let bias = self.range.start.wrapping_sub(self.offset.0);
        start.wrapping_add(bias)..end.wrapping_add(bias)
    }
}

impl Hash for Image {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.range.start.hash(state);
    }
}

/// The name of code that lies in no file.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct MethodName {
    pub module: Arc<str>,
    pub name: Arc<str>,
}

impl MethodName {
    pub fn new(module: &str, name: &str) -> MethodName {
        MethodName { module: module.into(), name: name.into() }
    }
}

/// A name that a runtime has yet to give. All clones learn it at once.
#[derive(Debug, Clone)]
pub struct LateName {
    /// The module and the name to show if it never comes.
    pub fallback: (&'static str, &'static str),
    answer: Arc<OnceLock<Option<MethodName>>>,
}

impl LateName {
    pub fn new(fallback_module: &'static str, fallback_name: &'static str) -> LateName {
        LateName { fallback: (fallback_module, fallback_name), answer: Arc::default() }
    }

    /// `None` says that no name will come. Only the first call counts.
    pub fn settle(&self, name: Option<MethodName>) {
        let _ = self.answer.set(name);
    }

    pub fn is_settled(&self) -> bool {
        self.answer.get().is_some()
    }

    pub fn get(&self) -> Option<&MethodName> {
        self.answer.get()?.as_ref()
    }
}

impl PartialEq for LateName {
    fn eq(&self, other: &LateName) -> bool {
        Arc::ptr_eq(&self.answer, &other.answer)
    }
}

impl Eq for LateName {}

impl Hash for LateName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.answer).hash(state);
    }
}

/// What a frame was running.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NamedFrame {
    /// Code of a file or of the kernel. `address` is a real one: the start of its symbol, or else the instruction.
    InImage {
        image: Arc<Image>,
        address: u64,
        symbol: Option<Arc<Symbol>>,
    },
    /// Generated code, an inlined function, or the marker of a cut stack.
    Named(MethodName),
    /// Code of which nothing is known. The name says so.
    Unnamed(MethodName),
    Late(LateName),
}

impl NamedFrame {
    /// One frame serves for a whole function, so stacks that differ only within functions are one stack.
    pub fn in_symbol(image: Arc<Image>, symbol: Arc<Symbol>) -> NamedFrame {
        NamedFrame::InImage { address: image.range_of(&symbol).start, image, symbol: Some(symbol) }
    }

    /// The path of its file or assembly, or a name such as `[jit]`.
    pub fn module(&self) -> &str {
        match self {
            NamedFrame::InImage { image, .. } => &image.path,
            NamedFrame::Named(method) | NamedFrame::Unnamed(method) => &method.module,
            NamedFrame::Late(late) => late.get().map_or(late.fallback.0, |method| &method.module),
        }
    }

    /// `None` for an address in a file that has no symbol there.
    pub fn name(&self) -> Option<&str> {
        match self {
            NamedFrame::InImage { symbol, .. } => symbol.as_ref().map(|symbol| symbol.name.as_str()),
            NamedFrame::Named(method) | NamedFrame::Unnamed(method) => Some(&method.name),
            NamedFrame::Late(late) => Some(late.get().map_or(late.fallback.1, |method| &method.name)),
        }
    }

    /// Whether it had a name when it was first seen.
    pub fn is_named(&self) -> bool {
        matches!(self, NamedFrame::InImage { symbol: Some(_), .. } | NamedFrame::Named(_))
    }
}

impl Hash for NamedFrame {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            NamedFrame::InImage { address, .. } => address.hash(state),
            NamedFrame::Named(method) | NamedFrame::Unnamed(method) => method.name.hash(state),
            NamedFrame::Late(late) => late.hash(state),
        }
    }
}
