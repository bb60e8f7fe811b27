//! Turns a stack's addresses into places in code, by what each process had mapped at that moment.
//!
//! An address with no symbol yet stays an address until the end, since a symbol may follow its
//! samples and a rundown always does.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::ranges::Ranges;
use super::stack_table::{StackId, StackTable};
use crate::dotnet::code_events::CodeEvent;
use crate::model::JitMethod;

/// A stub block's symbol can enclose others, so the nearest start below an address may be too short.
const ENCLOSING_SYMBOL_SEARCH: usize = 8;
const MAX_CACHED_CALLER_BYTES: usize = 48 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PlaceId(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    /// The root of all of a process's stacks.
    Process(usize),
    Symbol(usize),
    Address {
        process: usize,
        mapping: Option<usize>,
        address: u64,
    },
}

/// All that a trace says of a place.
pub enum Named<'a> {
    Process(usize),
    Symbol { name: &'a str, path: &'a str, is_kernel: bool, is_managed: bool },
    Offset { path: &'a str, offset: u64, is_kernel: bool },
}

struct Mapping {
    path: Rc<str>,
    start: u64,
    file_offset: u64,
    /// By start: the last address, and the symbol's index.
    symbols: BTreeMap<u64, (u64, usize)>,
}

struct Symbol {
    name: Box<str>,
    home: SymbolOwner,
}

enum SymbolOwner {
    Mapping(usize),
    ClrModule { process: usize, id: u64 },
}

#[derive(Default)]
struct AddressSpace {
    mappings: Ranges,
    loaded_methods: Ranges,
    /// The rundown's methods that were not seen loading, and so were there from the start.
    earlier_methods: Ranges,
    modules: FxHashMap<u64, String>,
    places: FxHashMap<u64, PlaceId>,
    /// The keys of `places`, to find those that a new mapping covers.
    seen: BTreeSet<u64>,
    /// Recent stacks without their leaves. One look-up here saves one for each frame.
    callers: FxHashMap<Box<[u64]>, StackId>,
    /// The previous stack, root first. The next one mostly starts in the same way.
    previous: Vec<(u64, StackId)>,
}

#[derive(Default)]
pub struct AddressResolver {
    spaces: Vec<AddressSpace>,
    mappings: Vec<Mapping>,
    mapping_ids: FxHashMap<u64, usize>,
    paths: BTreeSet<Rc<str>>,
    symbols: Vec<Symbol>,
    places: Vec<Place>,
    place_ids: FxHashMap<Place, PlaceId>,
    stacks: StackTable<PlaceId>,
    /// By a stream's stack key: the process and the `revision` for which it was resolved.
    resolved: Vec<(usize, u64, StackId)>,
    /// Goes up whenever a resolved stack may have changed its meaning.
    revision: u64,
    cached_caller_bytes: usize,
}

impl AddressResolver {
    pub fn add_mapping(&mut self, process: usize, id: u64, start: u64, end: u64, file_offset: u64, path: &str) {
        if start >= end {
            return;
        }
        let path = self.paths.get(path).cloned().unwrap_or_else(|| path.into());
        self.paths.insert(path.clone());
        let index = self.mappings.len();
        self.mappings.push(Mapping { path, start, file_offset, symbols: BTreeMap::new() });
        self.mapping_ids.insert(id, index);
        self.space(process).mappings.insert(start, end, index);
        self.forget(process, start, end);
    }

    pub fn add_symbol(&mut self, mapping_id: u64, start: u64, last: u64, name: &str) {
        let Some(&mapping) = self.mapping_ids.get(&mapping_id) else { return };
        self.mappings[mapping].symbols.entry(start).or_insert_with(|| {
            self.symbols.push(Symbol { name: name.into(), home: SymbolOwner::Mapping(mapping) });
            (last, self.symbols.len() - 1)
        });
    }

    pub fn add_code_event(&mut self, process: usize, event: CodeEvent, is_rundown: bool) {
        match event {
            CodeEvent::MethodLoaded(method) | CodeEvent::PrecompiledMethod(method) => {
                self.add_method(process, method, is_rundown);
            }
            CodeEvent::MethodUnloaded { start } => {
                if let Some((end, _)) = self.space(process).loaded_methods.0.remove(&start) {
                    self.forget(process, start, end);
                }
            }
            CodeEvent::ModuleLoaded { id, path, .. } => drop(self.space(process).modules.insert(id, path)),
            CodeEvent::ModuleUnloaded { .. } | CodeEvent::AssemblyLoaded { .. } => {}
        }
    }

    fn add_method(&mut self, process: usize, method: JitMethod, is_rundown: bool) {
        let (start, end, symbol) = (method.start, method.start.saturating_add(method.size.into()), self.symbols.len());
        let space = self.space(process);
        if start == end || is_rundown && space.loaded_methods.get(start).is_some() {
            return;
        }
        if is_rundown {
            space.earlier_methods.insert(start, end, symbol);
        } else {
            space.loaded_methods.insert(start, end, symbol);
            self.forget(process, start, end);
        }
        self.symbols.push(Symbol { name: method.name, home: SymbolOwner::ClrModule { process, id: method.module_id } });
    }

    /// Frees what only speeds up a live process's stacks.
    pub fn process_exited(&mut self, process: usize) {
        let space = self.space(process);
        (space.places, space.seen, space.callers, space.previous) = Default::default();
        self.revision += 1;
    }

    /// For a sequence point, after which the stream's stack keys mean other stacks.
    pub fn forget_stack_keys(&mut self) {
        self.resolved.clear();
    }

    fn forget(&mut self, process: usize, start: u64, end: u64) {
        let space = &mut self.spaces[process];
        while let Some(&address) = space.seen.range(start..end).next() {
            space.seen.remove(&address);
            space.places.remove(&address);
            (space.callers, space.previous) = Default::default();
            self.revision += 1;
        }
    }

    fn space(&mut self, process: usize) -> &mut AddressSpace {
        if self.spaces.len() <= process {
            self.spaces.resize_with(process + 1, AddressSpace::default);
        }
        &mut self.spaces[process]
    }

    /// The stack of these addresses, which are leaf first.
    #[inline]
    pub fn stack(&mut self, process: usize, key: usize, addresses: &[u64]) -> StackId {
        match self.resolved.get(key) {
            Some(&(owner, revision, stack)) if owner == process && revision == self.revision => stack,
            _ => {
                let stack = self.resolve(process, addresses);
                if self.resolved.len() <= key {
                    self.resolved.resize(key + 1, (usize::MAX, 0, StackId::EMPTY));
                }
                self.resolved[key] = (process, self.revision, stack);
                stack
            }
        }
    }

    fn resolve(&mut self, process: usize, addresses: &[u64]) -> StackId {
        let Some((&leaf, callers)) = addresses.split_first() else { return self.walk(process, &[]) };
        let known = self.space(process).callers.get(callers).copied();
        let caller = known.unwrap_or_else(|| {
            let caller = self.walk(process, callers);
            self.cache_callers(process, callers, caller);
            caller
        });
        self.call(process, caller, leaf)
    }

    fn cache_callers(&mut self, process: usize, addresses: &[u64], stack: StackId) {
        if self.cached_caller_bytes > MAX_CACHED_CALLER_BYTES {
            self.spaces.iter_mut().for_each(|space| space.callers = FxHashMap::default());
            self.cached_caller_bytes = 0;
        }
        self.cached_caller_bytes += size_of_val(addresses) + 2 * size_of::<(Box<[u64]>, StackId)>();
        self.spaces[process].callers.insert(addresses.into(), stack);
    }

    #[inline]
    fn call(&mut self, process: usize, caller: StackId, address: u64) -> StackId {
        let known = self.spaces[process].places.get(&address).copied();
        let place = known.unwrap_or_else(|| self.locate(process, address));
        self.stacks.push(caller, place)
    }

    fn walk(&mut self, process: usize, addresses: &[u64]) -> StackId {
        let mut path = std::mem::take(&mut self.space(process).previous);
        let shared = path.iter().zip(addresses.iter().rev()).take_while(|(old, new)| old.0 == **new).count();
        path.truncate(shared);
        let mut stack = path.last().map(|&(_, stack)| stack).unwrap_or_else(|| {
            let root = self.intern(Place::Process(process));
            self.stacks.push(StackId::EMPTY, root)
        });
        for &address in addresses.iter().rev().skip(shared) {
            stack = self.call(process, stack, address);
            path.push((address, stack));
        }
        self.spaces[process].previous = path;
        stack
    }

    fn locate(&mut self, process: usize, address: u64) -> PlaceId {
        let space = &self.spaces[process];
        let mapping = space.mappings.get(address);
        let symbol = self.symbol_at(mapping, address).or_else(|| space.loaded_methods.get(address));
        let place = self.intern(symbol.map_or(Place::Address { process, mapping, address }, Place::Symbol));
        self.spaces[process].places.insert(address, place);
        self.spaces[process].seen.insert(address);
        place
    }

    fn symbol_at(&self, mapping: Option<usize>, address: u64) -> Option<usize> {
        let below = self.mappings[mapping?].symbols.range(..=address).rev();
        below.take(ENCLOSING_SYMBOL_SEARCH).find(|(_, (last, _))| address <= *last).map(|(_, &(_, symbol))| symbol)
    }

    fn intern(&mut self, place: Place) -> PlaceId {
        *self.place_ids.entry(place).or_insert_with(|| {
            self.places.push(place);
            PlaceId(self.places.len() as u32 - 1)
        })
    }

    /// Each stack's caller and last place, by the stack's id less one.
    pub fn take_stacks(&mut self) -> Vec<(StackId, PlaceId)> {
        std::mem::take(&mut self.stacks).into_nodes()
    }

    /// In the order of their ids.
    pub fn named_places(&self) -> impl Iterator<Item = Named<'_>> {
        self.places.iter().map(|&place| match place {
            Place::Process(process) => Named::Process(process),
            Place::Symbol(symbol) => self.named_symbol(symbol),
            Place::Address { process, mapping, address } => {
                // collect-linux can write a process's first sample ahead of its mappings.
                let mapping = mapping.or_else(|| self.spaces[process].mappings.get(address));
                let symbol =
                    self.symbol_at(mapping, address).or_else(|| self.spaces[process].earlier_methods.get(address));
                symbol.map_or_else(|| self.named_offset(mapping, address), |symbol| self.named_symbol(symbol))
            }
        })
    }

    fn named_symbol(&self, symbol: usize) -> Named<'_> {
        let Symbol { name, home } = &self.symbols[symbol];
        match *home {
            SymbolOwner::Mapping(mapping) => {
                let mapping = &self.mappings[mapping];
                Named::Symbol { name, path: &mapping.path, is_kernel: is_kernel(mapping.start), is_managed: false }
            }
            SymbolOwner::ClrModule { process, id } => {
                let path = self.spaces[process].modules.get(&id).map_or("", String::as_str);
                Named::Symbol { name, path, is_kernel: false, is_managed: true }
            }
        }
    }

    fn named_offset(&self, mapping: Option<usize>, address: u64) -> Named<'_> {
        let (path, offset) = match mapping.map(|index| &self.mappings[index]) {
            Some(mapping) => (&*mapping.path, (address - mapping.start).wrapping_add(mapping.file_offset)),
            None => ("", address),
        };
        Named::Offset { path, offset, is_kernel: is_kernel(address) }
    }
}

fn is_kernel(address: u64) -> bool {
    address >> 56 == 0xff
}
