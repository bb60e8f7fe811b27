//! Names the code at an address of a running process, as it was at a moment that has just passed.
//!
//! Memory tells only what is there now. Most code is never freed, so that is enough. A dynamic or collectible method
//! is named only for the time between two sightings that agree.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::code::{Code, CodeHeap};
use super::error::Result;
use super::handles::{CompiledMethod, Module};
use super::runtime::Runtime;
use super::sightings::{Sighting, Sightings};
use crate::binary::BinaryError;
use crate::binary::managed::{Image, OpenPdb, Pdb};
use crate::model::{JitMethod, MethodLines, Timestamp};

/// A process with more code than this has its methods named only as samples touch them.
const MOST_LISTED_BYTES: u64 = 4 << 20;
const MAX_SURVEYED: usize = 1 << 20;
const SURVEY_PAUSE: Duration = Duration::from_millis(5);
/// Of images and of PDBs. Beyond it they are opened again.
const MAX_OPEN: usize = 64;
/// A heap is read in parts, so that no cached page grows old.
const PART_BYTES: u64 = 256 << 10;
/// Precompiled code has no record of its own.
const NO_METHOD_ID: u64 = u64::MAX;

/// A method, with the path of its assembly.
pub struct NamedCode {
    pub method: JitMethod,
    pub module_path: Arc<str>,
    pub can_be_freed: bool,
}

/// What an address held.
pub enum Lookup {
    Method(NamedCode),
    /// The runtime's glue, which has no name.
    Stub,
    /// A method lies in this range now, but another may have been there then.
    TooNew(Range<u64>),
    Unknown,
}

/// What a process had loaded when it was first read.
#[derive(Default)]
pub struct Listing {
    /// Each with its path, and whether it can be unloaded.
    pub modules: Vec<(Module, Arc<str>, bool)>,
    /// Those that are never freed, unless there are very many.
    pub methods: Vec<JitMethod>,
}

/// The names in one process's memory.
pub struct CodeReader {
    runtime: Runtime,
    sightings: Sightings,
    /// The ReadyToRun images that lie in no file, by their base.
    images: FxHashMap<u64, Option<Image>>,
    pdbs: FxHashMap<Module, Option<Pdb>>,
}

impl std::fmt::Debug for CodeReader {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "CodeReader of .NET {}", self.runtime.version())
    }
}

impl CodeReader {
    pub fn new(runtime: Runtime) -> CodeReader {
        CodeReader {
            runtime,
            sightings: Sightings::default(),
            images: FxHashMap::default(),
            pdbs: FxHashMap::default(),
        }
    }

    /// Lists what a process that exits soon could no longer be asked for. `progress` is called often.
    pub fn list(&self, progress: impl Fn()) -> Listing {
        let heaps = self.heaps(|heap| !heap.can_be_freed);
        let bytes: u64 = heaps.iter().map(|heap| heap.used.end - heap.used.start).sum();
        let mut listing = Listing { modules: self.runtime.with_cached_pages(|| self.modules()), methods: Vec::new() };
        if bytes <= MOST_LISTED_BYTES {
            listing.methods.extend(self.methods_of(&heaps, progress).map(|code| code.method));
        }
        listing
    }

    /// Sights the code that can be freed. If there is any, it does so again and again for as long as `watch`.
    /// `now` is called often, and gives the time.
    pub fn survey(&mut self, watch: Duration, now: impl Fn() -> Timestamp) {
        let end = now() + watch;
        let has_freeable_code = self.survey_once(&now);
        while has_freeable_code && now() < end {
            std::thread::sleep(SURVEY_PAUSE);
            self.survey_once(&now);
        }
    }

    /// Returns whether there is a heap for such code.
    fn survey_once(&mut self, now: impl Fn() -> Timestamp) -> bool {
        let heaps = self.heaps(|heap| heap.can_be_freed);
        let found = self.methods_of(&heaps, || _ = now()).take(MAX_SURVEYED).map(|code| sighting(&code)).collect();
        self.sightings.survey(found, now());
        !heaps.is_empty()
    }

    fn heaps(&self, is_wanted: impl FnMut(&CodeHeap) -> bool) -> Vec<CodeHeap> {
        let heaps = self.runtime.with_cached_pages(|| self.runtime.code_heaps()).unwrap_or_default();
        heaps.into_iter().filter(is_wanted).collect()
    }

    fn methods_of(&self, heaps: &[CodeHeap], progress: impl Fn()) -> impl Iterator<Item = NamedCode> {
        let parts = heaps.iter().flat_map(|heap| {
            let starts = heap.used.clone().step_by(PART_BYTES as usize);
            starts.map(move |start| (heap, start..heap.used.end.min(start + PART_BYTES)))
        });
        parts.flat_map(move |(heap, part)| {
            progress();
            self.runtime.with_cached_pages(|| self.methods_in(heap, part))
        })
    }

    fn modules(&self) -> Vec<(Module, Arc<str>, bool)> {
        let runtime = &self.runtime;
        let describe = |module| Some((module, runtime.module_path(module).ok()?, runtime.is_collectible(module).ok()?));
        runtime.modules().unwrap_or_default().into_iter().filter_map(describe).collect()
    }

    fn methods_in(&self, heap: &CodeHeap, part: Range<u64>) -> Vec<NamedCode> {
        self.runtime.forget_collectible();
        let starts = self.runtime.code_starts(heap, part).unwrap_or_default();
        let compiled = starts.into_iter().filter_map(|start| self.runtime.compiled_at(heap, start).ok()?);
        let finished = compiled.filter(|code| self.runtime.is_published(code) == Ok(true));
        finished.filter_map(|code| self.name(&code).ok()).collect()
    }

    fn name(&self, code: &CompiledMethod) -> Result<NamedCode> {
        let method = self.runtime.jit_method_as_known(code)?;
        let module_path = self.runtime.module_path(Module(method.module_id))?;
        Ok(NamedCode { method, module_path, can_be_freed: code.can_be_freed })
    }

    /// What was at `address` at `time`. `now` is called after the read, and gives the time.
    pub fn look_up(&mut self, address: u64, time: Timestamp, now: impl FnOnce() -> Timestamp) -> Lookup {
        let pages = self.runtime.page_cache();
        pages.during(|| match self.runtime.code_at(address) {
            Ok(Some(Code::Method(code))) if code.can_be_freed => self.look_up_freeable(&code, time, now),
            Ok(Some(Code::Method(code))) => self.name(&code).map_or(Lookup::Unknown, Lookup::Method),
            Ok(Some(Code::Precompiled { module, base })) => {
                self.precompiled(module, base, address).map_or(Lookup::Stub, Lookup::Method)
            }
            Ok(Some(Code::Stub)) => Lookup::Stub,
            Ok(None) | Err(_) => Lookup::Unknown,
        })
    }

    fn look_up_freeable(&mut self, code: &CompiledMethod, time: Timestamp, now: impl FnOnce() -> Timestamp) -> Lookup {
        self.runtime.forget_collectible();
        let Ok(named) = self.name(code) else { return Lookup::Unknown };
        match self.sightings.see(sighting(&named), now()) {
            Some(since) if since <= time => Lookup::Method(named),
            _ => Lookup::TooNew(code.start..code.start + u64::from(code.size)),
        }
    }

    fn precompiled(&mut self, module: Module, base: u64, address: u64) -> Option<NamedCode> {
        let runtime = &self.runtime;
        if runtime.is_collectible(module) != Ok(false) {
            return None;
        }
        let image = open_image(&mut self.images, runtime, base)?;
        let function = image.function(address - base).ok()??;
        let name = image.name(&function, &|name| runtime.assembly_named(name)).ok()??.into();
        let (start, size) = (base + function.offset, function.size);
        let method = JitMethod { start, size, method_id: NO_METHOD_ID, module_id: module.0, is_dynamic: false, name };
        Some(NamedCode { method, module_path: runtime.module_path(module).ok()?, can_be_freed: false })
    }

    /// Up to `most` bytes of the unwind info of a precompiled method that `look_up` has named.
    pub fn precompiled_unwind_info(&mut self, method: &JitMethod, most: usize) -> Option<Vec<u8>> {
        if method.method_id != NO_METHOD_ID {
            return None;
        }
        let Code::Precompiled { base, .. } = self.runtime.code_at(method.start).ok()?? else { return None };
        let image = open_image(&mut self.images, &self.runtime, base)?;
        let function = image.function(method.start - base).ok()??;
        image.unwind_info(&function, most).ok()
    }

    /// `None` for a module that can be unloaded, since another may have its address by now.
    pub fn lasting_module_path(&self, id: u64) -> Option<Arc<str>> {
        let is_lasting = self.runtime.is_collectible(Module(id)) == Ok(false);
        self.runtime.module_path(Module(id)).ok().filter(|_| is_lasting)
    }

    /// The source lines of a compiled method. A PDB that cannot be used is an error the first time only.
    pub fn lines(
        &mut self,
        method: &JitMethod,
        open: OpenPdb<'_>,
    ) -> std::result::Result<Option<MethodLines>, BinaryError> {
        let runtime = &self.runtime;
        let Ok(Some(Code::Method(code))) = runtime.code_at(method.start) else { return Ok(None) };
        if code.can_be_freed {
            if runtime.jit_method(&code).as_ref() != Ok(method) {
                return Ok(None);
            }
            self.pdbs.remove(&Module(method.module_id));
        }
        let Ok(Some((module, row))) = runtime.method_definition(code.method) else { return Ok(None) };
        if !self.pdbs.contains_key(&module) {
            if self.pdbs.len() >= MAX_OPEN {
                self.pdbs.clear();
            }
            let Ok(assembly) = runtime.assembly(module) else { return Ok(None) };
            self.pdbs.insert(module, None);
            self.pdbs.insert(module, assembly.pdb(open)?);
        }
        let lines = || {
            let points = self.pdbs[&module].as_ref()?.sequence_points(row).ok()?;
            let lines = runtime.il_map(&code).ok()?.lines(&points);
            Some(MethodLines { start: code.start, size: code.size, method_id: code.method.0, lines })
        };
        Ok(lines())
    }
}

fn open_image<'a>(
    images: &'a mut FxHashMap<u64, Option<Image>>,
    runtime: &Runtime,
    base: u64,
) -> Option<&'a mut Image> {
    if images.len() >= MAX_OPEN && !images.contains_key(&base) {
        images.clear();
    }
    images.entry(base).or_insert_with(|| Image::in_memory(runtime.page_cache(), base).ok()?).as_mut()
}

fn sighting(code: &NamedCode) -> Sighting {
    let fingerprint = FxBuildHasher.hash_one((code.method.size, &code.method.name, &code.module_path));
    Sighting { start: code.method.start, fingerprint }
}
