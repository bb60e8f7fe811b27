//! ELF and ReadyToRun images: what one file says about the code at a file offset.
//!
//! Files are untrusted and can be large. Every table is loaded on first use and kept compact, every size has a
//! limit, and damage costs only the part that is damaged.

mod contents;
pub mod core_file;
mod demangle;
mod elf;
mod error;
#[cfg(test)]
pub mod fixtures;
pub mod managed;
mod sorted_table;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::contents::Contents;
pub use self::elf::{DebugSymbols, FrameInfo};
use self::elf::{Elf, ElfFile};
pub use self::error::BinaryError;
use self::error::{Lazy, Problem, Result};
use self::managed::Managed;
pub use self::managed::ManagedFunction;
use crate::model::FileOffset;
use crate::sys::guarded_file::GuardedFile;

/// Opens a regular file in the target's root.
pub type OpenInTarget = Box<dyn Fn(&Path) -> Option<GuardedFile> + Send>;

/// Where to look for the files that go with a binary: debug files, and the assemblies that it refers to.
pub struct DebugSearch {
    /// The binary's path, as the target sees it.
    pub path: String,
    /// Directories on the host, from `--symbols`.
    pub extra_dirs: Arc<[PathBuf]>,
    /// Whether this machine's own debug files count. They do not in a fixture, which must replay alike anywhere.
    pub is_host_searched: bool,
    pub open_in_target: OpenInTarget,
}

impl Default for DebugSearch {
    fn default() -> Self {
        DebugSearch {
            path: String::new(),
            extra_dirs: Arc::default(),
            is_host_searched: true,
            open_in_target: Box::new(|_| None),
        }
    }
}

/// A named range of code. The ranges of different symbols never overlap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Symbol {
    pub start: FileOffset,
    pub size: u64,
    pub name: String,
}

/// What the rules of a native binary depend on, beside its tables.
pub struct NativeCode {
    pub is_go: bool,
    /// Where a process starts, if this is a program.
    pub entry: Option<FileOffset>,
}

/// Where a binary's bytes come from.
enum Origin {
    File(Arc<GuardedFile>),
    Bytes(Contents),
}

/// What a binary has turned out to be.
struct Layout {
    contents: Contents,
    elf: Option<Elf>,
    managed: Lazy<Managed>,
}

/// A file of code, which is parsed as far as the questions need.
pub struct Binary {
    origin: Origin,
    search: DebugSearch,
    layout: Lazy<Layout>,
    problem: Problem,
}

impl Binary {
    /// Reads nothing yet.
    pub fn new(file: Arc<GuardedFile>, search: DebugSearch) -> Binary {
        Binary { origin: Origin::File(file), search, layout: Lazy::default(), problem: Problem::default() }
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Binary {
        let origin = Origin::Bytes(Contents::of_bytes(bytes));
        Binary { origin, search: DebugSearch::default(), layout: Lazy::default(), problem: Problem::default() }
    }

    /// The function that holds `at`, demangled. An address in a gap between symbols has none.
    pub fn symbol(&mut self, at: FileOffset) -> Option<Symbol> {
        self.with_elf(|elf, search, problem| elf.symbol(at, search, problem))
            .or_else(|| self.with_managed(at, |managed, search| managed.symbol(at, search)))
    }

    /// The functions at `at` as `name (file:line)`, innermost first and the physical one last. Empty without DWARF.
    pub fn inlined(&mut self, at: FileOffset) -> Vec<String> {
        self.with_elf(|elf, search, problem| elf.inlined(at, search, problem))
            .filter(|functions| !functions.is_empty())
            .unwrap_or_else(|| Vec::from_iter(self.with_managed(at, |managed, search| managed.line(at, search))))
    }

    /// What a symbol server needs to know of the image at `at`, as the JSON that TraceEvent reads.
    pub fn identity(&mut self, at: FileOffset) -> Option<String> {
        self.with_managed(at, |managed, _| managed.identity(at))
            .or_else(|| self.with_elf(|elf, _, _| Ok(elf.identity(at))))
    }

    /// That of an ELF file, in lower-case hexadecimal.
    pub fn build_id(&mut self) -> Option<String> {
        self.with_elf(|elf, _, _| Ok(elf.file.build_id()))
    }

    /// Whether `at` lies in a ReadyToRun image.
    pub fn is_managed(&mut self, at: FileOffset) -> bool {
        self.with_managed(at, |managed, _| managed.holds(at).map(Some)) == Some(true)
    }

    /// The name of the assembly at `at`, in a single-file app.
    pub fn bundled_assembly(&mut self, at: FileOffset) -> Option<String> {
        self.with_managed(at, |managed, _| Ok(managed.member_name(at).map(str::to_owned)))
    }

    /// The precompiled function at `at`, with up to `info_bytes` of its unwind info.
    pub fn managed_function(&mut self, at: FileOffset, info_bytes: usize) -> Option<ManagedFunction> {
        self.with_managed(at, |managed, _| managed.function(at, info_bytes))
    }

    /// `None` unless this is an ELF file of 64-bit code for this processor.
    pub fn native_code(&mut self) -> Option<NativeCode> {
        self.with_elf(|elf, _, _| {
            Ok(elf.file.is_native.then(|| NativeCode { is_go: elf.is_go(), entry: elf.program_entry }))
        })
    }

    pub fn frame_info(&mut self, at: FileOffset) -> Option<FrameInfo> {
        self.with_elf(|elf, search, _| elf.frame_info(at, search))
    }

    /// Copies bytes of a file that has been asked about before, and returns how many there were.
    pub fn read(&self, at: FileOffset, into: &mut [u8]) -> usize {
        self.layout.loaded().and_then(|layout| layout.contents.read_some(at.0, into).ok()).unwrap_or(0)
    }

    /// Why some or all of the file could not be used.
    pub fn problem(&self) -> Option<&str> {
        self.problem.text()
    }

    pub fn heap_bytes(&self) -> usize {
        let tables = |layout: &Layout| {
            layout.elf.as_ref().map_or(0, Elf::heap_bytes) + layout.managed.loaded().map_or(0, Managed::heap_bytes)
        };
        size_of::<Binary>() + self.layout.loaded().map_or(0, tables)
    }

    fn with_elf<T>(
        &mut self,
        ask: impl FnOnce(&mut Elf, &DebugSearch, &mut Problem) -> Result<Option<T>>,
    ) -> Option<T> {
        self.with_layout(|layout, search, problem| {
            layout.elf.as_mut().map_or(Ok(None), |elf| ask(elf, search, problem))
        })
    }

    fn with_managed<T>(
        &mut self,
        at: FileOffset,
        ask: impl FnOnce(&mut Managed, &DebugSearch) -> Result<Option<T>>,
    ) -> Option<T> {
        self.with_layout(|layout, search, _| layout.managed(at)?.map_or(Ok(None), |managed| ask(managed, search)))
    }

    fn with_layout<T>(
        &mut self,
        ask: impl FnOnce(&mut Layout, &DebugSearch, &mut Problem) -> Result<Option<T>>,
    ) -> Option<T> {
        let layout = self.layout.get_or_load(|| Layout::read(&self.origin, &mut self.problem).map(Some));
        let layout = self.problem.note(layout)?;
        let answer = ask(layout, &self.search, &mut self.problem);
        self.problem.note(answer)
    }
}

impl Layout {
    fn read(origin: &Origin, problem: &mut Problem) -> Result<Layout> {
        let contents = match origin {
            Origin::File(file) => Contents::of_file(file.clone())?,
            Origin::Bytes(contents) => contents.clone(),
        };
        let file = ElfFile::parse(&contents)?;
        if file.as_ref().is_some_and(|file| file.has_damaged_sections) {
            problem.note::<()>(Err(BinaryError::Damaged("section table")));
        }
        Ok(Layout { contents, elf: file.map(Elf::new), managed: Lazy::default() })
    }

    /// An ELF file is searched for a bundle only when something runs in it beyond its own segments.
    fn managed(&mut self, at: FileOffset) -> Result<Option<&mut Managed>> {
        let Some(Elf { file, .. }) = &self.elf else {
            return self.managed.get_or_load(|| Ok(Some(Managed::single(self.contents.clone()))));
        };
        if !file.ends_before(at.0) {
            return Ok(None);
        }
        self.managed.get_or_load(|| Managed::bundle(&self.contents, &file.writable_data()?).map(Some))
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Takes `data` as a binary, and asks every question at offsets all over it.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    let mut binary = Binary::from_bytes(data.to_vec());
    for at in (0..=data.len() as u64).step_by(data.len() / 256 + 1).map(FileOffset) {
        if let Some(symbol) = binary.symbol(at) {
            assert!(at.0 - symbol.start.0 < symbol.size);
        }
        binary.inlined(at);
        binary.frame_info(at);
        binary.managed_function(at, 16);
        if at.0 % 8 == 0 {
            binary.identity(at);
            binary.native_code();
        }
    }
}
