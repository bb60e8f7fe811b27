//! One runtime: its memory, its layout, and what has been learnt of it. The files beside this one add the questions.

use std::cell::Cell;
use std::sync::Arc;

use super::cache::{Facts, PageCache};
use super::error::{ReadError, Result};
use super::handles::{Field, MethodTable, Module, TypeShape, Version};
use super::layout::{Layout, SIZE};
use super::read::ReadExt;
use crate::binary::managed::Assembly;
use crate::model::{Memory, SharedMemory};

/// A .NET runtime whose layout has passed its checks.
pub struct Runtime {
    memory: SharedMemory,
    pub(super) pages: Arc<PageCache>,
    version: Version,
    pub(super) layout: Layout,
    dac_slots: Vec<u64>,
    pub(super) known: Known,
}

/// What need not be read twice.
#[derive(Default)]
pub(super) struct Known {
    pub shapes: Facts<MethodTable, TypeShape>,
    pub type_names: Facts<MethodTable, Arc<str>>,
    pub fields: Facts<MethodTable, Arc<[Field]>>,
    pub assemblies: Facts<Module, Assembly>,
    /// With the address and size of the runtime's copy of the metadata, which moves whenever a type is added.
    pub emitted: Facts<(Module, u64, u32), Assembly>,
    pub module_paths: Facts<Module, Arc<str>>,
    pub type_rows: Facts<(Module, Box<str>), Option<u32>>,
    /// How far two hash tables lie from their offsets, once a search in each has succeeded.
    pub versioning_shift: Cell<Option<u32>>,
    pub call_counting_shift: Cell<Option<u32>>,
}

impl Runtime {
    pub(super) fn unchecked(memory: SharedMemory, version: Version, layout: Layout, dac_slots: Vec<u64>) -> Runtime {
        let pages = Arc::new(PageCache::new(memory.clone()));
        Runtime { memory, pages, version, layout, dac_slots, known: Known::default() }
    }

    /// The same runtime, of which nothing is known yet but its layout.
    pub fn for_another_thread(&self) -> Runtime {
        Runtime::unchecked(self.memory.clone(), self.version, self.layout.clone(), self.dac_slots.clone())
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn memory(&self) -> &SharedMemory {
        &self.memory
    }

    /// The start of `g_dacTable`, the addresses of the globals that debuggers need.
    pub fn dac_slots(&self) -> &[u64] {
        &self.dac_slots
    }

    pub fn offset(&self, name: &'static str, field: &'static str) -> Result<u64> {
        self.layout.offset(name, field).map(u64::from).ok_or(ReadError::NoOffset(name, field))
    }

    pub fn type_size(&self, name: &'static str) -> Result<u64> {
        self.offset(name, SIZE)
    }

    /// A constant's value, or a variable's address.
    pub fn global(&self, name: &'static str) -> Result<u64> {
        self.layout.globals.get(name).copied().ok_or(ReadError::NoOffset("Globals", name))
    }

    /// The pointer that a global variable holds.
    pub fn variable(&self, name: &'static str) -> Result<u64> {
        self.u64(self.global(name)?)
    }

    /// Where a field lies in the structure at `address`.
    pub fn address_in(&self, address: u64, name: &'static str, field: &'static str) -> Result<u64> {
        Ok(address.wrapping_add(self.offset(name, field)?))
    }

    pub fn pointer_in(&self, address: u64, name: &'static str, field: &'static str) -> Result<u64> {
        self.u64(self.address_in(address, name, field)?)
    }

    pub fn u32_in(&self, address: u64, name: &'static str, field: &'static str) -> Result<u32> {
        self.u32(self.address_in(address, name, field)?)
    }

    pub fn u16_in(&self, address: u64, name: &'static str, field: &'static str) -> Result<u16> {
        self.u16(self.address_in(address, name, field)?)
    }

    /// Runs `read` with each page fetched once, which is several times faster. Pages are as old as the call.
    pub fn with_cached_pages<T>(&self, read: impl FnOnce() -> T) -> T {
        self.pages.during(read)
    }

    /// For a caller that cannot keep the runtime borrowed during `with_cached_pages`.
    pub fn page_cache(&self) -> Arc<PageCache> {
        self.pages.clone()
    }

    /// Forgets collectible types and modules, since others may be at their addresses by now.
    pub fn forget_collectible(&self) {
        self.known.shapes.forget_collectible();
        self.known.type_names.forget_collectible();
        self.known.fields.forget_collectible();
        self.known.assemblies.forget_collectible();
        self.known.emitted.forget_collectible();
        self.known.module_paths.forget_collectible();
        self.known.type_rows.forget_collectible();
    }
}

impl Memory for Runtime {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        self.pages.read(address, into)
    }
}
