//! The code in one process's address space, as of the last record applied.
//!
//! Each change returns the ranges whose meaning it changed, so that what was cached of them can go.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Mapping, RangeMap};
use crate::model::{FileOffset, JitMethod, Timestamp};

/// Limits on what one process can make us remember, far above what real ones need.
const MAX_MAPPINGS: usize = 1 << 18;
const MAX_METHODS: usize = 1 << 20;
const MAX_MODULES: usize = 1 << 16;

/// A method's code, and since when it is known to be there.
#[derive(Debug)]
pub struct LoadedMethod {
    pub method: JitMethod,
    pub loaded: Timestamp,
}

struct Module {
    assembly: u64,
    path: Arc<str>,
}

/// A mapping as it is kept. A file can be mapped tens of thousands of times, so those of one file share the rest.
#[derive(Clone)]
struct KeptMapping {
    range: Range<u64>,
    offset: FileOffset,
    rest: Arc<Mapping>,
}

impl KeptMapping {
    fn whole(&self) -> Mapping {
        Mapping { range: self.range.clone(), offset: self.offset, ..Mapping::clone(&self.rest) }
    }
}

#[derive(Default)]
pub struct CodeMap {
    /// Shared with forked children until either changes it.
    mappings: Arc<RangeMap<KeptMapping>>,
    last_mapped: Option<Arc<Mapping>>,
    methods: RangeMap<Box<LoadedMethod>>,
    modules: FxHashMap<u64, Module>,
    collectible_assemblies: FxHashSet<u64>,
}

impl CodeMap {
    pub fn forked(&self) -> CodeMap {
        CodeMap { mappings: self.mappings.clone(), ..CodeMap::default() }
    }

    pub fn mapping(&self, address: u64) -> Option<Mapping> {
        self.mappings.get(address).map(KeptMapping::whole)
    }

    pub fn method(&self, address: u64) -> Option<&LoadedMethod> {
        self.methods.get(address).map(Box::as_ref)
    }

    pub fn has_methods(&self) -> bool {
        self.methods.len() > 0
    }

    pub fn module_path(&self, id: u64) -> Option<&Arc<str>> {
        self.modules.get(&id).map(|module| &module.path)
    }

    /// Whether the runtime may free the method's code, and put another method there.
    pub fn is_collectible(&self, method: &JitMethod) -> bool {
        let module = self.modules.get(&method.module_id);
        method.is_dynamic || module.is_some_and(|module| self.collectible_assemblies.contains(&module.assembly))
    }

    /// Whether this anonymous memory holds the very code of the file that is known there, as after a move to huge pages.
    pub fn is_moved_from_file(&self, anonymous: &Mapping) -> bool {
        const COMPARED_BYTES: usize = 256;
        let Range { start, end } = anonymous.range;
        let Some(known) = self.mapping(start).filter(|known| end <= known.range.end) else { return false };
        let (Some(mapped), Some(memory)) = (&known.file, &anonymous.memory) else { return false };
        let is_same_at = |address: u64| {
            let (mut in_file, mut in_memory) = ([0; COMPARED_BYTES], [0; COMPARED_BYTES]);
            mapped.file.read_exact_at(&mut in_file, known.file_offset(address).0).is_ok()
                && memory.read(address, &mut in_memory) == COMPARED_BYTES
                && in_file == in_memory
        };
        // Zeros prove nothing.
        let has_code = || {
            let mut first = [0; COMPARED_BYTES];
            memory.read(start, &mut first);
            first != [0; COMPARED_BYTES]
        };
        is_same_at(start) && is_same_at(start.midpoint(end)) && has_code()
    }

    pub fn map(&mut self, mapping: Mapping) -> Vec<Range<u64>> {
        let is_known = self.mappings.overlapping(&mapping.range).any(|(range, known)| {
            range.start <= mapping.range.start && mapping.range.end <= range.end && known.whole().agrees_with(&mapping)
        });
        if is_known {
            return Vec::new();
        }
        let changed = self.unmap_conflicts(&mapping);
        let mappings = Arc::make_mut(&mut self.mappings);
        mappings.cut_out(&mapping.range);
        if mappings.len() < MAX_MAPPINGS {
            let (range, offset) = (mapping.range.clone(), mapping.offset);
            self.last_mapped.take_if(|last| !last.has_same_source(&mapping));
            let rest = self.last_mapped.get_or_insert_with(|| Arc::new(mapping)).clone();
            mappings.replace(range.clone(), KeptMapping { range, offset, rest });
        }
        changed
    }

    /// Where it replaced other code at an unknown moment, neither can be trusted until it is mapped for sure.
    pub fn map_in_gap(&mut self, mapping: Mapping) -> Vec<Range<u64>> {
        let changed = self.unmap_conflicts(&mapping);
        if changed.is_empty() { self.map(mapping) } else { changed }
    }

    fn unmap_conflicts(&mut self, mapping: &Mapping) -> Vec<Range<u64>> {
        let conflicts =
            self.mappings.overlapping(&mapping.range).filter(|(_, known)| !known.whole().agrees_with(mapping));
        let changed: Vec<Range<u64>> = conflicts
            .map(|(range, _)| range.start.max(mapping.range.start)..range.end.min(mapping.range.end))
            .collect();
        for range in &changed {
            Arc::make_mut(&mut self.mappings).cut_out(range);
            self.methods.remove_overlapping(range);
        }
        changed
    }

    pub fn load_method(&mut self, method: JitMethod, loaded: Timestamp) -> Vec<Range<u64>> {
        let range = method.start..method.start.saturating_add(method.size.into());
        // A rundown can arrive after the events that outdate it.
        if self.methods.overlapping(&range).any(|(_, known)| known.loaded > loaded) {
            return Vec::new();
        }
        let mut changed: Vec<Range<u64>> = self.methods.remove_overlapping(&range).into_iter().map(|it| it.0).collect();
        if self.methods.len() < MAX_METHODS {
            self.methods.replace(range.clone(), Box::new(LoadedMethod { method, loaded }));
        }
        changed.push(range);
        changed
    }

    pub fn unload_method(&mut self, start: u64) -> Vec<Range<u64>> {
        self.methods.remove_overlapping(&(start..start.saturating_add(1))).into_iter().map(|it| it.0).collect()
    }

    pub fn unload_collectible_methods(&mut self) -> Vec<Range<u64>> {
        let all = 0..u64::MAX;
        let collectible = self.methods.overlapping(&all).filter(|(_, loaded)| self.is_collectible(&loaded.method));
        let starts: Vec<u64> = collectible.map(|(range, _)| range.start).collect();
        starts.into_iter().flat_map(|start| self.unload_method(start)).collect()
    }

    pub fn load_module(&mut self, id: u64, assembly: u64, path: Arc<str>) {
        if self.modules.len() < MAX_MODULES {
            self.modules.insert(id, Module { assembly, path });
        }
    }

    pub fn load_assembly(&mut self, id: u64, is_collectible: bool) {
        if !is_collectible {
            self.collectible_assemblies.remove(&id);
        } else if self.collectible_assemblies.len() < MAX_MODULES {
            self.collectible_assemblies.insert(id);
        }
    }

    /// An assembly has one module, and goes with it.
    pub fn unload_module(&mut self, id: u64) {
        if let Some(module) = self.modules.remove(&id) {
            self.collectible_assemblies.remove(&module.assembly);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::process::MappingKind;

    fn library(path: &str, range: Range<u64>) -> Mapping {
        let (offset, kind) = (FileOffset(0), MappingKind::File);
        Mapping { range, offset, kind, path: path.into(), inode: 7, file: None, memory: None }
    }

    fn method(name: &str, start: u64) -> JitMethod {
        JitMethod { start, size: 32, method_id: 1, module_id: 1, is_dynamic: true, name: name.into() }
    }

    #[test]
    fn a_mapping_from_a_gap_names_nothing_where_other_code_was() {
        let mut code = CodeMap::default();
        code.map(library("old.so", 100..200));
        code.map_in_gap(library("new.so", 100..200));
        code.map_in_gap(library("other.so", 300..400));
        assert!(code.mapping(150).is_none());
        assert_eq!(&*code.mapping(350).unwrap().path, "other.so");
    }

    #[test]
    fn mappings_of_one_file_keep_their_own_range_and_offset() {
        let mut code = CodeMap::default();
        for (path, start) in [("a.so", 100), ("a.so", 200), ("b.so", 300), ("a.so", 400)] {
            code.map(Mapping { offset: FileOffset(2 * start), ..library(path, start..start + 50) });
        }
        for (path, start) in [("a.so", 100), ("a.so", 200), ("b.so", 300), ("a.so", 400)] {
            let found = code.mapping(start + 1).unwrap();
            assert_eq!((&*found.path, found.range, found.offset.0), (path, start..start + 50, 2 * start));
        }
    }

    #[test]
    fn only_methods_that_cannot_be_freed_outlast_a_runtime_that_broke_off() {
        let mut code = CodeMap::default();
        for (id, is_dynamic, is_collectible) in [(1, false, false), (2, true, false), (3, false, true)] {
            code.load_method(JitMethod { module_id: id, is_dynamic, ..method("m", id * 100) }, Timestamp(1));
            code.load_module(id, 10 + id, "m.dll".into());
            code.load_assembly(10 + id, is_collectible);
        }
        assert_eq!(code.unload_collectible_methods(), [300..332, 200..232]);
        assert!(code.method(100).is_some());
    }

    #[test]
    fn a_late_rundown_does_not_replace_a_method_that_was_loaded_since() {
        let mut code = CodeMap::default();
        code.load_method(method("new", 1000), Timestamp(50));
        code.load_method(method("old", 1016), Timestamp(1));
        assert_eq!(&*code.method(1020).unwrap().method.name, "new");
        assert!(code.method(1040).is_none());
    }
}
