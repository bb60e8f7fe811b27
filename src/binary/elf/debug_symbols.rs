//! Names from a debug file alone, for a trace whose binaries are not at hand.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use super::file::ElfFile;
use super::symbols::{SymbolTable, SymbolTableBuilder};
use crate::binary::contents::Contents;
use crate::binary::demangle::demangle;
use crate::sys::guarded_file::GuardedFile;

/// The symbols of a debug file or of an unstripped binary, of any architecture.
pub struct DebugSymbols {
    file: ElfFile,
    table: Option<SymbolTable>,
}

impl DebugSymbols {
    /// `None` unless it is an ELF file. Only its headers are read.
    pub fn open(path: &Path) -> Option<DebugSymbols> {
        // Opening a pipe would wait for its writer.
        if !path.is_file() {
            return None;
        }
        let contents = Contents::of_file(Arc::new(GuardedFile::trusted(File::open(path).ok()?))).ok()?;
        Some(DebugSymbols { file: ElfFile::parse(&contents).ok()??, table: None })
    }

    /// In lower-case hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        self.file.build_id()
    }

    /// The demangled name of the function that holds a link-time address.
    pub fn function_at(&mut self, link_address: u64) -> Option<String> {
        let table = self.table.get_or_insert_with(|| {
            let mut builder = SymbolTableBuilder::new(&self.file);
            for kind in [SHT_DYNSYM, SHT_SYMTAB] {
                // One damaged table does not cost the names in the other.
                let _ = builder.add(&self.file, kind);
            }
            builder.finish(|_| None)
        });
        Some(demangle(&table.lookup(link_address).ok()??.linkage_name))
    }
}
