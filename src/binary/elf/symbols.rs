//! The functions of an ELF file by address. Names stay in the file until one is asked for.

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::Sym;

use super::MAX_EXPANDED_BYTES;
use super::file::{ElfFile, Section};
use crate::binary::contents::Contents;
use crate::binary::error::{BinaryError, Result, check_limit};

/// About four million symbols. A browser has one million.
const MAX_SYMBOL_TABLE_BYTES: u64 = 96 << 20;
/// Linkers fold identical functions, so one address can have thousands of names.
const MAX_ALIASES: usize = 6;

/// A function, with its name as the linker knows it.
pub struct Function {
    pub address: u64,
    pub size: u64,
    pub linkage_name: String,
}

/// One name of a range of code.
#[derive(Clone, Copy)]
struct Entry {
    /// From [`SymbolTable::base`].
    start: u32,
    size: u32,
    /// An offset into the string tables, as if they were joined.
    name: u32,
}

/// The better kinds of name for an address come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Exported,
    Local,
    /// Assembly often gives no size. Such an entry reaches to the end of its section until the next one cuts it.
    UnsizedFunction,
    Label,
}

/// Sorted entries that do not overlap, but for the aliases of one range.
pub struct SymbolTable {
    base: u64,
    entries: Vec<Entry>,
    strings: Vec<Contents>,
}

/// Merges the symbol tables of a binary and of its debug file.
pub struct SymbolTableBuilder {
    table: SymbolTable,
    candidates: Vec<(Entry, Rank)>,
    has_local_functions: bool,
    has_mapping_symbols: bool,
}

impl SymbolTableBuilder {
    pub fn new(file: &ElfFile) -> Self {
        let base = file.segments.iter().filter(|segment| segment.is_code).map(|segment| segment.address).min();
        let table = SymbolTable { base: base.unwrap_or(0), entries: Vec::new(), strings: Vec::new() };
        SymbolTableBuilder {
            table,
            candidates: Vec::new(),
            has_local_functions: false,
            has_mapping_symbols: file.has_mapping_symbols,
        }
    }

    /// Adds the table of this kind, and says whether `file` has one.
    pub fn add(&mut self, file: &ElfFile, kind: elf::SectionType) -> Result<bool> {
        let Some(section) = file.sections.iter().find(|section| section.kind == kind) else { return Ok(false) };
        let strings = file.sections.get(section.link as usize).ok_or(BinaryError::Damaged("symbol table"))?;
        let strings = file.data(strings, MAX_EXPANDED_BYTES)?;
        let symbols = file.data(section, MAX_EXPANDED_BYTES)?;
        check_limit("symbol table", symbols.len(), MAX_SYMBOL_TABLE_BYTES)?;
        let first_name: u64 = self.table.strings.iter().map(Contents::len).sum();
        let names = first_name..first_name + strings.len();
        self.table.strings.push(strings);
        if file.is_64_bit {
            symbols.for_each(|symbol: &elf::Sym64<LE>| _ = self.add_symbol(symbol, &file.sections, &names))?;
        } else {
            symbols.for_each(|symbol: &elf::Sym32<LE>| _ = self.add_symbol(symbol, &file.sections, &names))?;
        }
        Ok(true)
    }

    fn add_symbol(
        &mut self,
        symbol: &impl Sym<Endian = LE>,
        sections: &[Section],
        names: &std::ops::Range<u64>,
    ) -> Option<()> {
        let address: u64 = symbol.st_value(LE).into();
        let size: u64 = symbol.st_size(LE).into();
        let index = usize::from(symbol.st_shndx(LE).0);
        let section = if sections.first().is_some_and(|first| first.kind == elf::SHT_NULL) {
            sections.get(index).filter(|section| section.is_code)?
        } else {
            // These sections were made up from the segments, so the index means nothing. A segment may hold data too.
            let is_function = index != 0 && matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
            let holds = |section: &&Section| section.is_code && address.wrapping_sub(section.address) < section.size;
            sections.iter().find(holds).filter(|_| is_function)?
        };
        let room = section.size.checked_sub(address.checked_sub(section.address)?).filter(|&room| room > 0)?;
        let rank = match (symbol.st_type(), size) {
            (elf::STT_FUNC | elf::STT_GNU_IFUNC, 0) => Rank::UnsizedFunction,
            // On arm64, `$x` and `$d` mark where code and data start, and are no names.
            (elf::STT_NOTYPE, 0) if self.has_mapping_symbols && symbol.is_local() => return None,
            (elf::STT_NOTYPE, 0) => Rank::Label,
            (elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE, _) if symbol.is_local() => Rank::Local,
            (elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE, _) => Rank::Exported,
            _ => return None,
        };
        let name = names.start + u64::from(symbol.st_name(LE));
        if name == names.start || name >= names.end {
            return None;
        }
        let start = u32::try_from(address.checked_sub(self.table.base)?).ok()?;
        let size = if size == 0 { room } else { size.min(room) }.min(u64::from(u32::MAX - start)) as u32;
        self.has_local_functions |= symbol.is_local() && rank != Rank::Label;
        self.candidates.push((Entry { start, size, name: u32::try_from(name).ok()? }, rank));
        Some(())
    }

    /// `measure` gives the size of the function that starts at an address, if the unwind tables know it.
    pub fn finish(mut self, mut measure: impl FnMut(u64) -> Option<u64>) -> SymbolTable {
        self.candidates.sort_unstable_by_key(|(entry, rank)| (entry.start, *rank, entry.name));
        let entries = &mut self.table.entries;
        let mut sized_until = 0;
        for aliases in self.candidates.chunk_by(|a, b| a.0.start == b.0.start) {
            let (Entry { start, mut size, .. }, rank) = aliases[0];
            if rank < Rank::UnsizedFunction {
                sized_until = start + size;
            } else if start < sized_until {
                continue;
            } else if !self.has_local_functions {
                // The next symbol says nothing of where this one ends: nameless functions may lie between.
                let Some(measured) = measure(self.table.base.wrapping_add(start.into())) else { continue };
                size = measured.min(size.into()) as u32;
            }
            let previous_start = entries.last().map(|entry| entry.start);
            for previous in entries.iter_mut().rev().take_while(|entry| Some(entry.start) == previous_start) {
                previous.size = previous.size.min(start - previous.start);
            }
            let best = aliases.iter().take(MAX_ALIASES).filter(|alias| alias.1 == rank);
            entries.extend(best.map(|(alias, _)| Entry { size, ..*alias }));
        }
        entries.shrink_to_fit();
        self.table
    }
}

impl SymbolTable {
    pub fn lookup(&self, address: u64) -> Result<Option<Function>> {
        let Ok(relative) = u32::try_from(address.wrapping_sub(self.base)) else { return Ok(None) };
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= relative)];
        let Some(last) = before.last().filter(|entry| relative - entry.start < entry.size) else { return Ok(None) };
        let aliases = before.iter().rev().take_while(|entry| entry.start == last.start);
        let names = aliases.map(|entry| self.name(entry)).collect::<Result<Vec<_>>>()?;
        // `malloc` rather than `__libc_malloc`.
        let underscores = |name: &str| name.bytes().take_while(|&byte| byte == b'_').count();
        let name = names.into_iter().filter(|name| !name.is_empty()).min_by_key(|name| (underscores(name), name.len()));
        let address = self.base.wrapping_add(last.start.into());
        Ok(name.map(|linkage_name| Function { address, size: last.size.into(), linkage_name }))
    }

    fn name(&self, entry: &Entry) -> Result<String> {
        let mut offset = u64::from(entry.name);
        for strings in &self.strings {
            if offset < strings.len() {
                let mut name = strings.c_string(offset)?;
                // A version, as in `memcpy@@GLIBC_2.14`.
                name.truncate(name.find('@').unwrap_or(name.len()));
                return Ok(name);
            }
            offset -= strings.len();
        }
        Err(BinaryError::Damaged("symbol table"))
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.entries) + self.strings.iter().map(Contents::heap_bytes).sum::<usize>()
    }
}
