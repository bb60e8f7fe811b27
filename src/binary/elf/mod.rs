//! An ELF binary together with its debug file. Addresses here are link-time addresses.
//!
//! The layout always comes from the binary that runs; a debug file only adds tables.

mod debug_file;
mod debug_symbols;
mod dwarf;
mod dynamic;
mod file;
mod frames;
mod go;
mod plt;
mod symbols;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use self::debug_file::DebugLink;
pub use self::debug_symbols::DebugSymbols;
use self::dwarf::Dwarf;
pub use self::file::ElfFile;
pub use self::frames::FrameInfo;
use self::frames::FrameTable;
use self::go::GoFunctions;
use self::plt::{PltEntry, PltTarget, Slots};
use self::symbols::{Function, SymbolTable, SymbolTableBuilder};
use super::demangle::demangle;
use super::error::{Lazy, Problem, Result};
use super::{DebugSearch, Symbol};
use crate::model::FileOffset;

/// The most that a table of symbols or frames may take in memory, once decompressed.
const MAX_EXPANDED_BYTES: u64 = 32 << 20;

/// A binary with the tables that have been read from it so far.
pub struct Elf {
    pub file: ElfFile,
    pub program_entry: Option<FileOffset>,
    debug_file: DebugFile,
    eh_frame: Lazy<FrameTable>,
    debug_frame: Lazy<FrameTable>,
    symbols: Lazy<SymbolTable>,
    go_functions: Lazy<GoFunctions>,
    slots: Lazy<Slots>,
    dwarf: Lazy<Dwarf>,
    /// The build id and the debug link's name. Every process that maps the file asks for them.
    ids: Option<(Option<String>, Option<String>)>,
}

/// A binary's debug file, which is searched for once.
#[derive(Default)]
struct DebugFile(Option<Option<ElfFile>>);

impl DebugFile {
    fn get(&mut self, file: &ElfFile, search: &DebugSearch) -> Option<&ElfFile> {
        self.0.get_or_insert_with(|| debug_file::find(file, search)).as_ref()
    }

    /// Loads a table from the binary, or else from its debug file.
    fn load<T>(
        &mut self,
        file: &ElfFile,
        search: &DebugSearch,
        load: fn(&ElfFile) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        match load(file)? {
            Some(table) => Ok(Some(table)),
            None => self.get(file, search).map_or(Ok(None), load),
        }
    }
}

impl Elf {
    pub fn new(mut file: ElfFile) -> Elf {
        if file.sections.is_empty() {
            file.sections = dynamic::sections(&file).unwrap_or_default();
        }
        Elf {
            program_entry: file.program_entry().and_then(|address| file.offset_of(address)).map(FileOffset),
            file,
            debug_file: DebugFile::default(),
            eh_frame: Lazy::default(),
            debug_frame: Lazy::default(),
            symbols: Lazy::default(),
            go_functions: Lazy::default(),
            slots: Lazy::default(),
            dwarf: Lazy::default(),
            ids: None,
        }
    }

    pub fn symbol(&mut self, at: FileOffset, search: &DebugSearch, problem: &mut Problem) -> Result<Option<Symbol>> {
        let Some(address) = self.file.address_of(at.0) else { return Ok(None) };
        let symbol = |start: u64, size, name| {
            Some(Symbol { start: FileOffset(at.0.checked_sub(address.wrapping_sub(start))?), size, name })
        };
        let Some(entry) = PltEntry::at(&self.file, address) else {
            let function = self.function(address, search, problem)?;
            return Ok(function.and_then(|it| symbol(it.address, it.size, demangle(&it.linkage_name))));
        };
        let Some(slots) = self.slots.get_or_load(|| Slots::read(&self.file).map(Some))? else { return Ok(None) };
        let target = match slots.target(&self.file, &entry)? {
            Some(PltTarget::Import(name)) => Some(name),
            Some(PltTarget::Resolver(address)) => self.function(address, search, problem)?.map(|it| it.linkage_name),
            None => None,
        };
        Ok(target.and_then(|name| symbol(entry.address, entry.size, format!("{}@plt", demangle(&name)))))
    }

    fn function(&mut self, address: u64, search: &DebugSearch, problem: &mut Problem) -> Result<Option<Function>> {
        if let Some(table) = problem.note(self.go_functions.get_or_load(|| GoFunctions::read(&self.file)))
            && let Some(function) = table.lookup(address)?
        {
            return Ok(Some(function));
        }
        let table = self.symbols.get_or_load(|| {
            let file = &self.file;
            let mut builder = SymbolTableBuilder::new(file);
            // One damaged table does not cost the names in the others.
            let mut add = |file: Result<Option<&ElfFile>>, kind| {
                problem.note(file.and_then(|file| file.map(|file| builder.add(file, kind)).transpose())) == Some(true)
            };
            add(Ok(Some(file)), SHT_DYNSYM);
            if !add(Ok(self.debug_file.get(file, search)), SHT_SYMTAB) && !add(Ok(Some(file)), SHT_SYMTAB) {
                match file.mini_debug_info(MAX_EXPANDED_BYTES) {
                    Ok(mini) => add(Ok(mini.as_ref()), SHT_SYMTAB),
                    Err(error) => add(Err(error), SHT_SYMTAB),
                };
            }
            Ok(Some(builder.finish(|start| {
                let table = problem.note(self.eh_frame.get_or_load(|| FrameTable::eh_frame(file)))?;
                let function = table.lookup(start).ok()??.function;
                (function.start == start).then(|| function.end.wrapping_sub(start))
            })))
        })?;
        table.map_or(Ok(None), |table| table.lookup(address))
    }

    pub fn frame_info(&mut self, at: FileOffset, search: &DebugSearch) -> Result<Option<FrameInfo>> {
        let Some(address) = self.file.address_of(at.0) else { return Ok(None) };
        if let Some(table) = self.eh_frame.get_or_load(|| FrameTable::eh_frame(&self.file))?
            && let Some(info) = table.lookup(address)?
        {
            return Ok(Some(info));
        }
        // Go's tables do not say where the frame pointer is saved, and know nothing of its stack switches.
        if self.is_go() {
            return Ok(None);
        }
        let table =
            self.debug_frame.get_or_load(|| self.debug_file.load(&self.file, search, FrameTable::debug_frame))?;
        table.map_or(Ok(None), |table| table.lookup(address))
    }

    pub fn inlined(
        &mut self,
        at: FileOffset,
        search: &DebugSearch,
        problem: &mut Problem,
    ) -> Result<Option<Vec<String>>> {
        let Some(address) = self.file.address_of(at.0) else { return Ok(None) };
        let dwarf = self.dwarf.get_or_load(|| self.debug_file.load(&self.file, search, Dwarf::load))?;
        let Some(mut frames) = dwarf.map(|dwarf| dwarf.frames(address)).transpose()? else { return Ok(None) };
        // The physical function has one name, with or without source lines.
        if let Some(physical) = frames.last_mut()
            && let Some(symbol) = self.symbol(at, search, problem)?
        {
            physical.function = Some(symbol.name);
        }
        if frames.last().is_some_and(|physical| physical.function.is_none()) {
            return Ok(None);
        }
        let names = frames.into_iter().filter_map(|frame| match (frame.function?, frame.place) {
            (function, Some(place)) => Some(format!("{function} ({place})")),
            (function, None) => Some(function),
        });
        Ok(Some(names.collect()))
    }

    pub fn identity(&mut self, at: FileOffset) -> Option<String> {
        let code = self.file.code_segment_at(at.0).or_else(|| self.file.segments.iter().find(|it| it.is_code))?;
        let (build_id, link) =
            self.ids.get_or_insert_with(|| (self.file.build_id(), DebugLink::of(&self.file).map(|link| link.name)));
        (build_id.is_some() || link.is_some()).then(|| {
            let identity = serde_json::json!({
                "type": "ELF",
                "build_id": build_id.as_deref().unwrap_or_default(),
                "debug_link": link.as_deref().unwrap_or_default(),
                "p_vaddr": format!("{:#x}", code.address),
                "p_offset": format!("{:#x}", code.offset),
            });
            identity.to_string()
        })
    }

    pub fn is_go(&self) -> bool {
        [".go.buildinfo", ".gopclntab"].iter().any(|name| self.file.section(name).is_some())
    }

    pub fn heap_bytes(&self) -> usize {
        let tables = [
            self.debug_file.0.iter().flatten().next().map(ElfFile::heap_bytes),
            self.eh_frame.loaded().map(FrameTable::heap_bytes),
            self.debug_frame.loaded().map(FrameTable::heap_bytes),
            self.symbols.loaded().map(SymbolTable::heap_bytes),
            self.go_functions.loaded().map(GoFunctions::heap_bytes),
            self.slots.loaded().map(Slots::heap_bytes),
            self.dwarf.loaded().map(Dwarf::heap_bytes),
        ];
        self.file.heap_bytes() + tables.into_iter().flatten().sum::<usize>()
    }
}

#[cfg(test)]
mod tests;
