//! Tries a layout on facts that hold in every process, before anything is read by it.

use super::code_map::SectionKind;
use super::error::{OpenError, ReadError, Result, ensure};
use super::handles::{MethodTable, Module};
use super::runtime::Runtime;
use super::tables::lock_shifts;

const CORE_LIBRARY: &str = "System.Private.CoreLib";
/// The newest version of each algorithm that is implemented here.
const CONTRACTS: [(&str, u64); 3] = [("ExecutionManager", 2), ("Loader", 1), ("RuntimeTypeSystem", 1)];
const METHODS_TRIED: usize = 8;

impl Runtime {
    pub(super) fn checked(mut self) -> std::result::Result<Runtime, OpenError> {
        for (name, newest) in CONTRACTS {
            let is_known = self.layout.contracts.get(name).is_none_or(|&version| version <= newest);
            ensure(is_known, "version of a data contract")?;
        }
        let object = MethodTable(self.variable("ObjectMethodTable")?);
        let string = MethodTable(self.variable("StringMethodTable")?);
        if object.0 == 0 || string.0 == 0 {
            return Err(OpenError::Starting);
        }
        let (core_library, object_row) = self.definition(object)?;
        self.settle_module_fields(core_library)?;
        self.settle("Module", &["TypeDefToMethodTableMap"], "table of loaded types", |runtime| {
            Ok(runtime.loaded_type(core_library, object_row)? == Some(object))
        })?;
        ensure(&*self.type_name(object)? == "System.Object", "record of System.Object")?;
        ensure(&*self.type_name(string)? == "System.String", "record of System.String")?;
        ensure(self.type_shape(string)?.parent == Some(object), "record of System.String")?;
        self.with_cached_pages(|| self.check_code())?;
        Ok(self)
    }

    fn settle_module_fields(&mut self, core_library: Module) -> Result<()> {
        // A descriptor gives the others.
        let fields: &[&str] =
            if self.version().major == 8 { &["LoaderAllocator", "PEAssembly", "Flags"] } else { &["PEAssembly"] };
        self.settle("Module", fields, "record of the core library", |runtime| {
            Ok(runtime.assembly_in_image(core_library)?.map(|it| it.name()).transpose()?.as_deref()
                == Some(CORE_LIBRARY))
        })
    }

    /// Moves neighbouring `fields` past the growth of the locks before them, to where `holds` first does.
    fn settle(
        &mut self,
        name: &'static str,
        fields: &[&'static str],
        what: &'static str,
        holds: impl Fn(&Runtime) -> Result<bool>,
    ) -> Result<()> {
        let offsets: Vec<u64> = fields.iter().map(|field| self.offset(name, field)).collect::<Result<_>>()?;
        for shift in lock_shifts() {
            for (field, &offset) in fields.iter().zip(&offsets) {
                self.layout.set(name, field, (offset as u32).wrapping_add(shift));
            }
            if holds(self) == Ok(true) {
                return Ok(());
            }
        }
        Err(ReadError::Invalid(what))
    }

    /// The map of code must lead to sections, and the oldest code that is never freed to methods.
    fn check_code(&self) -> std::result::Result<(), OpenError> {
        let sections = self.sections()?;
        if sections.is_empty() {
            return Err(OpenError::Starting);
        }
        let lasting = sections.iter().find(|it| matches!(it.kind, SectionKind::Compiled(_)) && !it.can_be_freed);
        let Some(heap) = lasting.map(|section| self.code_heap(section)).transpose()? else { return Ok(()) };
        let starts = self.code_starts(&heap, heap.used.start..heap.used.end.min(heap.used.start + (64 << 10)))?;
        let starts = &starts[..starts.len().min(METHODS_TRIED)];
        let read = |&start: &u64| self.compiled_at(&heap, start)?.map(|code| self.jit_method(&code)).transpose();
        // The newest few may still be in the making.
        let works = starts.len() < METHODS_TRIED || starts.iter().filter(|start| read(start).is_ok()).count() > 4;
        Ok(ensure(works, "header of compiled code")?)
    }
}
