//! Loaded assemblies: their metadata, their paths, and the types that have been loaded from them.

use std::sync::Arc;

use super::error::{ReadError, Result, ensure};
use super::handles::{MethodTable, Module};
use super::read::ReadExt;
use super::runtime::Runtime;
use super::tables::lock_shifts;
use crate::binary::managed::Assembly;

/// An image is laid out by section, rather than as in its file.
const IS_MAPPED: u32 = 1;
const MAX_MODULES: u32 = 1 << 16;
const MAX_BLOCKS: usize = 1 << 10;

impl Runtime {
    pub fn core_library(&self) -> Result<Module> {
        Ok(self.definition(MethodTable(self.variable("ObjectMethodTable")?))?.0)
    }

    /// Every module that is loaded, the core library first.
    pub fn modules(&self) -> Result<Vec<Module>> {
        let list = self.address_in(self.variable("AppDomain")?, "AppDomain", "DomainAssemblyList")?;
        let core_library = self.core_library()?;
        let mut lists = lock_shifts().filter_map(|shift| self.modules_in(list.wrapping_add(shift.into())).ok());
        lists.find(|modules| modules.first() == Some(&core_library)).ok_or(ReadError::Invalid("list of assemblies"))
    }

    fn modules_in(&self, list: u64) -> Result<Vec<Module>> {
        let count = self.u32_in(list, "ArrayListBase", "Count")?;
        ensure(count <= MAX_MODULES, "list of assemblies")?;
        let mut block = self.address_in(list, "ArrayListBase", "FirstBlock")?;
        let mut entries = Vec::new();
        for _ in 0..MAX_BLOCKS {
            let wanted = count as usize - entries.len();
            if wanted == 0 {
                break;
            }
            let size = self.u32_in(block, "ArrayListBlock", "Size")? as usize;
            entries.extend(self.words(self.address_in(block, "ArrayListBlock", "ArrayStart")?, size.min(wanted))?);
            block = self.pointer_in(block, "ArrayListBlock", "Next")?;
        }
        // An unloaded assembly leaves a gap, and one that is being loaded has no module yet.
        let modules = entries.into_iter().filter_map(|entry| self.module_of_entry(entry).ok());
        Ok(modules.filter(|&module| module != 0).map(Module).collect())
    }

    fn module_of_entry(&self, domain_assembly: u64) -> Result<u64> {
        match self.version().major {
            8 => self.pointer_in(domain_assembly, "DomainAssembly", "Module"),
            _ => self.pointer_in(self.u64(domain_assembly)?, "Assembly", "Module"),
        }
    }

    /// All that cannot be unloaded shares one allocator.
    pub fn is_collectible(&self, module: Module) -> Result<bool> {
        let allocator = |module: Module| self.pointer_in(module.0, "Module", "LoaderAllocator");
        Ok(allocator(module)? != allocator(self.core_library()?)?)
    }

    /// The module's metadata, as it is now.
    pub fn assembly(&self, module: Module) -> Result<Assembly> {
        const HAS_NO_IMAGE: ReadError = ReadError::Invalid("image of an assembly");
        let in_image = self.known.assemblies.get_or_read(module, || {
            Ok((self.assembly_in_image(module)?.ok_or(HAS_NO_IMAGE)?, self.is_collectible(module)?))
        });
        match in_image {
            Err(HAS_NO_IMAGE) => self.emitted_assembly(module),
            found => found,
        }
    }

    /// The address of the module's `PEImage`. One that Reflection.Emit made has none.
    fn image(&self, module: Module) -> Result<Option<u64>> {
        let image = self.pointer_in(self.pointer_in(module.0, "Module", "PEAssembly")?, "PEAssembly", "PEImage")?;
        Ok((image != 0).then_some(image))
    }

    pub(super) fn assembly_in_image(&self, module: Module) -> Result<Option<Assembly>> {
        let Some(image) = self.image(module)? else { return Ok(None) };
        let layout = self.pointer_in(image, "PEImage", "LoadedImageLayout")?;
        let base = self.pointer_in(layout, "PEImageLayout", "Base")?;
        let is_mapped = self.u32_in(layout, "PEImageLayout", "Flags")? & IS_MAPPED != 0;
        Ok(Some(Assembly::in_memory(self.pages.clone(), base, is_mapped)?))
    }

    /// The assembly's simple name, such as `System.Linq`.
    pub fn module_name(&self, module: Module) -> Result<Arc<str>> {
        Ok(self.assembly(module)?.name()?.into())
    }

    /// The first assembly that was loaded under a simple name.
    pub fn assembly_named(&self, name: &str) -> Option<Assembly> {
        let mut assemblies = self.modules().ok()?.into_iter().filter_map(|module| self.assembly(module).ok());
        assemblies.find(|assembly| assembly.name().is_ok_and(|found| found == name))
    }

    /// As the runtime's events give it: the path of its file, or its simple name if it has none.
    pub fn module_path(&self, module: Module) -> Result<Arc<str>> {
        self.known.module_paths.get_or_read(module, || {
            let path = self.file_path(module)?;
            let path = if path.is_empty() { self.module_name(module)? } else { path.into() };
            Ok((path, self.is_collectible(module)?))
        })
    }

    fn file_path(&self, module: Module) -> Result<String> {
        const IS_UTF16: u32 = 4;
        let Some(image) = self.image(module)? else { return Ok(String::new()) };
        if self.version().major > 8 {
            return self.wide_string(self.pointer_in(module.0, "Module", "Path")?);
        }
        let text = self.pointer_in(image, "PEImage", "Path")?;
        if self.u32_in(image, "PEImage", "PathFlags")? & 7 == IS_UTF16 {
            self.wide_string(text)
        } else {
            self.c_string(text)
        }
    }

    /// The type in a row of the module's `TypeDef` table. `None` until it is loaded.
    pub(super) fn loaded_type(&self, module: Module, row: u32) -> Result<Option<MethodTable>> {
        let mut block = self.address_in(module.0, "Module", "TypeDefToMethodTableMap")?;
        let mut index = row;
        for _ in 0..MAX_BLOCKS {
            let count = self.u32_in(block, "ModuleLookupMap", "Count")?;
            if index < count {
                let entries = self.pointer_in(block, "ModuleLookupMap", "TableData")?;
                let table = self.u64(entries.wrapping_add(8 * u64::from(index)))? & !7;
                return Ok((table != 0).then_some(MethodTable(table)));
            }
            index -= count;
            block = self.pointer_in(block, "ModuleLookupMap", "Next")?;
            if block == 0 {
                break;
            }
        }
        Ok(None)
    }

    /// The loaded types that the module defines. A generic one is there without arguments.
    pub fn loaded_types(&self, module: Module) -> Result<Vec<MethodTable>> {
        self.with_cached_pages(|| {
            let rows = 1..=self.assembly(module)?.type_count();
            rows.filter_map(|row| self.loaded_type(module, row).transpose()).collect()
        })
    }

    /// `name` is spelled as in `Namespace.Outer+Inner`. `None` unless the type exists and is loaded.
    pub fn find_type(&self, module: Module, name: &str) -> Result<Option<MethodTable>> {
        let row = self.known.type_rows.get_or_read((module, name.into()), || {
            let row = self.with_cached_pages(|| Ok::<_, ReadError>(self.assembly(module)?.find_type(name)?))?;
            Ok((row, self.is_collectible(module)?))
        })?;
        row.map_or(Ok(None), |row| self.loaded_type(module, row))
    }

    pub fn core_type(&self, name: &str) -> Result<Option<MethodTable>> {
        self.find_type(self.core_library()?, name)
    }
}
