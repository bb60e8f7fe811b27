//! The mappings and symbols that a trace defines.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

/// A stub block's symbol can enclose others, so the nearest start below an address may be too short.
const ENCLOSING_SYMBOL_SEARCH: usize = 8;

/// What finds an ELF file's debug file, and the addresses in it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ElfIdentity {
    /// In hexadecimal.
    pub build_id: String,
    /// From an offset in the file's code to its link-time address.
    pub bias: u64,
}

/// A range of a file in a process's memory.
pub struct Mapping {
    pub path: Rc<str>,
    pub start: u64,
    pub file_offset: u64,
    pub identity: Option<Rc<ElfIdentity>>,
    /// By start: the last address, and the symbol's index.
    symbols: BTreeMap<u64, (u64, usize)>,
}

/// A function. Processes and files that have the same one share it.
#[derive(PartialEq, Eq, Hash)]
pub struct Symbol {
    pub name: Box<str>,
    pub owner: SymbolOwner,
}

/// Where a function comes from.
#[derive(PartialEq, Eq, Hash)]
pub enum SymbolOwner {
    File {
        path: Rc<str>,
        is_kernel: bool,
    },
    /// Its path may come only with the rundown.
    ClrModule {
        space: usize,
        id: u64,
    },
}

/// Mappings and symbols by their indexes.
#[derive(Default)]
pub struct SymbolTable {
    pub mappings: Vec<Mapping>,
    pub symbols: IndexSet<Symbol>,
    paths: BTreeSet<Rc<str>>,
    /// By path, build, start and offset in the file. Each file of a timeline repeats them.
    elf_mappings: FxHashMap<(Rc<str>, Rc<ElfIdentity>, u64, u64), usize>,
    /// By the ids that the file in hand uses.
    mapping_ids: FxHashMap<u64, usize>,
    identities: FxHashMap<u64, Rc<ElfIdentity>>,
}

/// A mapping as a file gives it.
pub struct MappingRow<'a> {
    pub id: u64,
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub path: &'a str,
    pub metadata_id: Option<u64>,
}

impl SymbolTable {
    pub fn end_file(&mut self) {
        for (_, index) in self.mapping_ids.drain() {
            self.mappings[index].symbols.clear();
        }
        self.identities.clear();
    }

    /// Takes the JSON that describes a mapping. One that is no ELF file with a build id is left out.
    pub fn add_metadata(&mut self, id: u64, json: &str) {
        if let Some(identity) = elf_identity(json) {
            self.identities.insert(id, Rc::new(identity));
        }
    }

    pub fn add_mapping(&mut self, row: &MappingRow<'_>) -> usize {
        let path = self.paths.get(row.path).cloned().unwrap_or_else(|| row.path.into());
        self.paths.insert(path.clone());
        let identity = row.metadata_id.and_then(|id| self.identities.get(&id)).cloned();
        let (start, file_offset) = (row.start, row.file_offset);
        let next = self.mappings.len();
        let key = identity.clone().map(|identity| (path.clone(), identity, start, file_offset));
        let index = key.map_or(next, |key| *self.elf_mappings.entry(key).or_insert(next));
        if index == next {
            self.mappings.push(Mapping { path, start, file_offset, identity, symbols: BTreeMap::new() });
        }
        self.mapping_ids.insert(row.id, index);
        index
    }

    pub fn add_symbol(&mut self, mapping_id: u64, start: u64, last: u64, name: &str) {
        let Some(&index) = self.mapping_ids.get(&mapping_id) else { return };
        let mapping = &mut self.mappings[index];
        mapping.symbols.entry(start).or_insert_with(|| {
            let owner = SymbolOwner::File { path: mapping.path.clone(), is_kernel: is_kernel(mapping.start) };
            (last, self.symbols.insert_full(Symbol { name: name.into(), owner }).0)
        });
    }

    pub fn symbol_at(&self, mapping: Option<usize>, address: u64) -> Option<usize> {
        let below = self.mappings[mapping?].symbols.range(..=address).rev();
        below.take(ENCLOSING_SYMBOL_SEARCH).find(|(_, (last, _))| address <= *last).map(|(_, &(_, symbol))| symbol)
    }
}

fn elf_identity(json: &str) -> Option<ElfIdentity> {
    let fields: serde_json::Value = serde_json::from_str(json).ok()?;
    let number = |name: &str| u64::from_str_radix(fields[name].as_str()?.trim_start_matches("0x"), 16).ok();
    // It goes into paths and URLs.
    let is_build_id = |id: &&str| (4..=128).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let build_id = fields["build_id"].as_str().filter(is_build_id)?.to_ascii_lowercase();
    Some(ElfIdentity { build_id, bias: number("p_vaddr")?.wrapping_sub(number("p_offset")?) })
}

pub fn is_kernel(address: u64) -> bool {
    address >> 56 == 0xff
}
