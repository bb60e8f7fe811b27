//! Turns a stack's addresses into places in code, by what each process had mapped at that moment.
//!
//! An address with no symbol yet stays an address until its file ends, since a symbol may follow its
//! samples and a rundown always does.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::ranges::Ranges;
use super::stack_table::{StackId, StackTable};
use super::symbols::{ElfIdentity, MappingRow, Symbol, SymbolOwner, SymbolTable, is_kernel};
use crate::dotnet::code_events::CodeEvent;
use crate::model::JitMethod;

const MAX_CACHED_CALLER_BYTES: usize = 48 << 20;

/// The number of a frame that has no name yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PlaceId(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    /// The root of all of a process's stacks.
    Process(usize),
    Symbol(usize),
    /// An address in a file with a build id, which means the same in every file of a timeline.
    InElf {
        mapping: usize,
        address: u64,
    },
    Address {
        space: usize,
        mapping: Option<usize>,
        address: u64,
    },
}

/// All that a trace says of a place.
pub enum Named<'a> {
    Process(usize),
    Symbol { name: &'a str, path: &'a str, is_kernel: bool, is_managed: bool },
    Offset { path: &'a str, offset: u64, is_kernel: bool, identity: Option<&'a ElfIdentity> },
}

/// What one file says of one process's memory.
#[derive(Default)]
struct AddressSpace {
    process: usize,
    mappings: Ranges,
    loaded_methods: Ranges,
    /// The rundown's methods that were not seen loading, and so were there from the start.
    earlier_methods: Ranges,
    modules: FxHashMap<u64, String>,
    cache: Cache,
}

/// What only speeds up a live process's stacks.
#[derive(Default)]
struct Cache {
    places: FxHashMap<u64, PlaceId>,
    /// The keys of `places`, to find those that a new mapping covers.
    seen: BTreeSet<u64>,
    /// Recent stacks without their leaves. One look-up here saves one for each frame.
    callers: FxHashMap<Box<[u64]>, StackId>,
    /// The previous stack, root first. The next one mostly starts in the same way.
    previous: Vec<(u64, StackId)>,
}

/// Every distinct stack so far, as places.
#[derive(Default)]
pub struct AddressResolver {
    pub table: SymbolTable,
    spaces: Vec<AddressSpace>,
    /// By process, for the file in hand.
    space_ids: FxHashMap<usize, usize>,
    places: IndexSet<Place, FxBuildHasher>,
    /// For the places of the files that have ended: the symbols that their addresses turned out to be in.
    late_symbols: Vec<Option<usize>>,
    /// The places that the file in hand has used without a symbol, each with its space.
    unnamed: FxHashMap<PlaceId, usize>,
    stacks: StackTable<PlaceId>,
    /// By a stream's stack key: the process and the `revision` for which it was resolved.
    resolved: Vec<(usize, u64, StackId)>,
    /// Goes up whenever a resolved stack may have changed its meaning.
    revision: u64,
    cached_caller_bytes: usize,
}

impl AddressResolver {
    /// Settles the file's addresses, since the next file gives them other meanings.
    pub fn end_file(&mut self) {
        self.late_symbols.resize(self.places.len(), None);
        for (place, space) in std::mem::take(&mut self.unnamed) {
            let index = place.0 as usize;
            self.late_symbols[index] = self.late_symbols[index].or_else(|| self.late_symbol(space, self.places[index]));
        }
        for (_, index) in self.space_ids.drain() {
            let space = &mut self.spaces[index];
            space.cache = Cache::default();
            space.loaded_methods = Ranges::default();
            space.earlier_methods = Ranges::default();
        }
        self.table.end_file();
        self.forget_stack_keys();
    }

    fn late_symbol(&self, space: usize, place: Place) -> Option<usize> {
        let (mapping, address) = match place {
            Place::InElf { mapping, address } => (Some(mapping), address),
            Place::Address { mapping, address, .. } => (self.late_mapping(space, mapping, address), address),
            Place::Process(_) | Place::Symbol(_) => return None,
        };
        self.table.symbol_at(mapping, address).or_else(|| self.spaces[space].earlier_methods.get(address))
    }

    /// collect-linux can write a process's first sample ahead of its mappings.
    fn late_mapping(&self, space: usize, mapping: Option<usize>, address: u64) -> Option<usize> {
        mapping.or_else(|| self.spaces[space].mappings.get(address))
    }

    pub fn add_mapping(&mut self, process: usize, row: &MappingRow<'_>) {
        if row.start < row.end {
            let space = self.space(process);
            self.spaces[space].mappings.insert(row.start, row.end, self.table.add_mapping(row));
            self.forget(space, row.start, row.end);
        }
    }

    pub fn add_code_event(&mut self, process: usize, event: CodeEvent, is_rundown: bool) {
        let space = self.space(process);
        match event {
            CodeEvent::MethodLoaded(method) | CodeEvent::PrecompiledMethod(method) => {
                self.add_method(space, method, is_rundown);
            }
            CodeEvent::MethodUnloaded { start } => {
                if let Some(end) = self.spaces[space].loaded_methods.remove(start) {
                    self.forget(space, start, end);
                }
            }
            CodeEvent::ModuleLoaded { id, path, .. } => {
                self.spaces[space].modules.insert(id, path);
            }
            CodeEvent::ModuleUnloaded { .. } | CodeEvent::AssemblyLoaded { .. } => {}
        }
    }

    fn add_method(&mut self, space: usize, method: JitMethod, is_rundown: bool) {
        let (start, end) = (method.start, method.start.saturating_add(method.size.into()));
        if start == end || is_rundown && self.spaces[space].loaded_methods.get(start).is_some() {
            return;
        }
        let owner = SymbolOwner::ClrModule { space, id: method.module_id };
        let (symbol, _) = self.table.symbols.insert_full(Symbol { name: method.name, owner });
        if is_rundown {
            self.spaces[space].earlier_methods.insert(start, end, symbol);
        } else {
            self.spaces[space].loaded_methods.insert(start, end, symbol);
            self.forget(space, start, end);
        }
    }

    pub fn process_exited(&mut self, process: usize) {
        let space = self.space(process);
        self.spaces[space].cache = Cache::default();
        self.revision += 1;
    }

    /// For a sequence point, after which the stream's stack keys mean other stacks.
    pub fn forget_stack_keys(&mut self) {
        self.resolved.clear();
    }

    fn forget(&mut self, space: usize, start: u64, end: u64) {
        let cache = &mut self.spaces[space].cache;
        while let Some(&address) = cache.seen.range(start..end).next() {
            cache.seen.remove(&address);
            cache.places.remove(&address);
            cache.callers = FxHashMap::default();
            cache.previous.clear();
            self.revision += 1;
        }
    }

    #[inline]
    fn space(&mut self, process: usize) -> usize {
        *self.space_ids.entry(process).or_insert_with(|| {
            self.spaces.push(AddressSpace { process, ..AddressSpace::default() });
            self.spaces.len() - 1
        })
    }

    /// The stack of these addresses, which are leaf first.
    #[inline]
    pub fn stack(&mut self, process: usize, key: usize, addresses: &[u64]) -> StackId {
        match self.resolved.get(key) {
            Some(&(owner, revision, stack)) if owner == process && revision == self.revision => stack,
            _ => {
                let space = self.space(process);
                let stack = self.resolve(space, addresses);
                if self.resolved.len() <= key {
                    self.resolved.resize(key + 1, (usize::MAX, 0, StackId::EMPTY));
                }
                self.resolved[key] = (process, self.revision, stack);
                stack
            }
        }
    }

    fn resolve(&mut self, space: usize, addresses: &[u64]) -> StackId {
        let Some((&leaf, callers)) = addresses.split_first() else { return self.walk(space, &[]) };
        let known = self.spaces[space].cache.callers.get(callers).copied();
        let caller = known.unwrap_or_else(|| {
            let caller = self.walk(space, callers);
            self.cache_callers(space, callers, caller);
            caller
        });
        self.call(space, caller, leaf)
    }

    fn cache_callers(&mut self, space: usize, addresses: &[u64], stack: StackId) {
        if self.cached_caller_bytes > MAX_CACHED_CALLER_BYTES {
            for space in &mut self.spaces {
                space.cache.callers = FxHashMap::default();
            }
            self.cached_caller_bytes = 0;
        }
        self.cached_caller_bytes += size_of_val(addresses) + 2 * size_of::<(Box<[u64]>, StackId)>();
        self.spaces[space].cache.callers.insert(addresses.into(), stack);
    }

    #[inline]
    fn call(&mut self, space: usize, caller: StackId, address: u64) -> StackId {
        let known = self.spaces[space].cache.places.get(&address).copied();
        let place = known.unwrap_or_else(|| self.locate(space, address));
        self.stacks.push(caller, place)
    }

    fn walk(&mut self, space: usize, addresses: &[u64]) -> StackId {
        let mut path = std::mem::take(&mut self.spaces[space].cache.previous);
        let shared = path.iter().zip(addresses.iter().rev()).take_while(|(old, new)| old.0 == **new).count();
        path.truncate(shared);
        let mut stack = path.last().map(|&(_, stack)| stack).unwrap_or_else(|| {
            let root = self.intern(Place::Process(self.spaces[space].process));
            self.stacks.push(StackId::EMPTY, root)
        });
        for &address in addresses.iter().rev().skip(shared) {
            stack = self.call(space, stack, address);
            path.push((address, stack));
        }
        self.spaces[space].cache.previous = path;
        stack
    }

    fn locate(&mut self, space: usize, address: u64) -> PlaceId {
        let mapping = self.spaces[space].mappings.get(address);
        let symbol = self.table.symbol_at(mapping, address).or_else(|| self.spaces[space].loaded_methods.get(address));
        let place = self.intern(match (symbol, mapping) {
            (Some(symbol), _) => Place::Symbol(symbol),
            (None, Some(mapping)) if self.table.mappings[mapping].identity.is_some() => {
                Place::InElf { mapping, address }
            }
            (None, _) => Place::Address { space, mapping, address },
        });
        if symbol.is_none() {
            self.unnamed.insert(place, space);
        }
        let cache = &mut self.spaces[space].cache;
        cache.places.insert(address, place);
        cache.seen.insert(address);
        place
    }

    fn intern(&mut self, place: Place) -> PlaceId {
        PlaceId(self.places.insert_full(place).0 as u32)
    }

    /// Each stack's caller and last place, by the stack's id less one.
    pub fn take_stacks(&mut self) -> Vec<(StackId, PlaceId)> {
        std::mem::take(&mut self.stacks).into_nodes()
    }

    /// The places of the files that have ended, in the order of their ids.
    pub fn named_places(&self) -> impl Iterator<Item = Named<'_>> {
        self.places.iter().zip(&self.late_symbols).map(|(&place, &late_symbol)| match (place, late_symbol) {
            (Place::Process(process), _) => Named::Process(process),
            (Place::Symbol(symbol), _) | (_, Some(symbol)) => self.named_symbol(symbol),
            (Place::InElf { mapping, address }, None) => self.named_offset(Some(mapping), address),
            (Place::Address { space, mapping, address }, None) => {
                self.named_offset(self.late_mapping(space, mapping, address), address)
            }
        })
    }

    fn named_symbol(&self, symbol: usize) -> Named<'_> {
        let Symbol { name, owner } = &self.table.symbols[symbol];
        match owner {
            SymbolOwner::File { path, is_kernel } => {
                Named::Symbol { name, path, is_kernel: *is_kernel, is_managed: false }
            }
            SymbolOwner::ClrModule { space, id } => {
                let path = self.spaces[*space].modules.get(id).map_or("", String::as_str);
                Named::Symbol { name, path, is_kernel: false, is_managed: true }
            }
        }
    }

    fn named_offset(&self, mapping: Option<usize>, address: u64) -> Named<'_> {
        let is_kernel = is_kernel(address);
        let Some(mapping) = mapping.map(|index| &self.table.mappings[index]) else {
            return Named::Offset { path: "", offset: address, is_kernel, identity: None };
        };
        let offset = (address - mapping.start).wrapping_add(mapping.file_offset);
        Named::Offset { path: &mapping.path, offset, is_kernel, identity: mapping.identity.as_deref() }
    }
}
