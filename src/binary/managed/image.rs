//! One ReadyToRun image: its functions, their unwind info and their names. Offsets count from the image's start.

use std::sync::Arc;

use object::pe::ImageDataDirectory;
use rustc_hash::FxHashMap;

use super::assembly::Assembly;
use super::cursor::{Cursor, DAMAGED};
use super::entry_points::{EntryPoints, MAX_SIGNATURE_BYTES, Owner, find_element, unsigned_at};
use super::functions::{FUNCTION_WORDS, RuntimeFunction, UnwindInfo};
use super::il_map::{IlMap, IlMapFormat};
use super::metadata::{Metadata, Table};
use super::modules::{FindAssembly, Modules};
use super::names::Speller;
use super::pdb::{OpenPdb, Pdb};
use super::pe::PeFile;
use super::signature::{Instance, ModuleIndex, Parser, Token};
use crate::binary::contents::Contents;
use crate::binary::error::{BinaryError, Lazy, Result, check_limit};
use crate::binary::sorted_table::SortedTable;
use crate::model::arch::READY_TO_RUN_MACHINE;
use crate::model::{SharedMemory, SourceLine};

const FUNCTION_BYTES: u64 = 4 * FUNCTION_WORDS as u64;
/// The whole framework in one composite image has 300,000 functions and 2 MiB of entry points.
const MAX_TABLE_BYTES: u64 = 48 << 20;
const MAX_SECTIONS: u32 = 128;
const MAX_COMPONENTS: u64 = 4096;
const COMPONENT_BYTES: u64 = 16;

const FUNCTIONS: u32 = 102;
const DEFINITION_ENTRY_POINTS: u32 = 103;
const DEBUG_INFO: u32 = 105;
const INSTANCE_ENTRY_POINTS: u32 = 109;
const MANIFEST: u32 = 112;
const COMPONENTS: u32 = 115;
const MANIFEST_VERSION_IDS: u32 = 118;
const HOT_COLD_MAP: u32 = 120;

/// A method's main body, or one of its funclets.
pub struct Function {
    index: u32,
    pub offset: u64,
    pub size: u32,
    rva: u32,
    unwind_info: UnwindInfo,
}

/// What it takes to say which method a function belongs to.
struct Names {
    entry_points: EntryPoints,
    instances: Option<Contents>,
    modules: Modules,
    /// Where the cold parts of split methods start. They follow all the methods, not their own.
    first_cold_function: u32,
}

/// The precompiled code of one assembly, or of the many in a composite image.
pub struct Image {
    pub(super) file: Arc<PeFile>,
    version: (u16, u16),
    sections: Sections,
    functions: SortedTable<FUNCTION_WORDS>,
    function_count: usize,
    names: Lazy<Names>,
    pdbs: FxHashMap<ModuleIndex, Lazy<Pdb>>,
}

/// The directory of an image's tables, by their numbers.
struct Sections(Vec<(u32, ImageDataDirectory)>);

impl Sections {
    /// `header` starts with flags and a count.
    fn read(header: &Contents) -> Result<Sections> {
        let entries = (0..header.u32(4)?.min(MAX_SECTIONS)).map(|index| 8 + 12 * u64::from(index));
        entries.map(|offset| Ok((header.u32(offset)?, header.record(offset + 4)?))).collect::<Result<_>>().map(Sections)
    }

    fn get(&self, file: &PeFile, kind: u32) -> Result<Option<Contents>> {
        self.0.iter().find(|section| section.0 == kind).map_or(Ok(None), |section| file.range(&section.1))
    }
}

impl Image {
    /// `None` for a file with no precompiled code.
    pub(super) fn parse(contents: &Contents) -> Result<Option<Image>> {
        PeFile::parse(contents)?.map_or(Ok(None), Image::of_file)
    }

    /// An image that a runtime has laid out by section.
    pub fn in_memory(memory: SharedMemory, base: u64) -> Result<Option<Image>> {
        Image::of_file(PeFile::in_memory(memory, base, true)?)
    }

    fn of_file(file: PeFile) -> Result<Option<Image>> {
        let Some(header) = file.native_header()? else { return Ok(None) };
        let [b'R', b'T', b'R', 0, major_low, major_high, minor_low, minor_high] = header.array(0)? else {
            return Ok(None);
        };
        if file.machine != READY_TO_RUN_MACHINE {
            return Err(BinaryError::Unsupported("ReadyToRun code for another system or CPU"));
        }
        let version = (u16::from_le_bytes([major_low, major_high]), u16::from_le_bytes([minor_low, minor_high]));
        let sections = Sections::read(&header.tail(8)?)?;
        let Some(functions) = sections.get(&file, FUNCTIONS)? else { return Ok(None) };
        check_limit("table of functions", functions.len(), MAX_TABLE_BYTES)?;
        let function_count = (functions.len() / FUNCTION_BYTES) as usize;
        Ok(Some(Image {
            file: Arc::new(file),
            version,
            sections,
            functions: SortedTable::new(functions)?,
            function_count,
            names: Lazy::default(),
            pdbs: FxHashMap::default(),
        }))
    }

    pub fn function(&mut self, offset: u64) -> Result<Option<Function>> {
        let Some(rva) = self.file.rva_of(offset).filter(|&rva| i32::try_from(rva).is_ok()) else { return Ok(None) };
        let Some((index, entry)) = self.functions.floor(rva as i32)? else { return Ok(None) };
        let decoded = RuntimeFunction::decode(&entry, |rva| self.file.at(rva).ok()?.u32(0).ok());
        let Some(RuntimeFunction { range, unwind_info }) = decoded.filter(|it| it.range.contains(&rva)) else {
            return Ok(None);
        };
        let start = offset.checked_sub((rva - range.start).into());
        Ok(start.map(|offset| Function { index, offset, size: range.end - range.start, rva: range.start, unwind_info }))
    }

    pub fn unwind_info(&self, function: &Function, most: usize) -> Result<Vec<u8>> {
        match function.unwind_info {
            UnwindInfo::At(rva) => self.file.at(rva)?.prefix(0, most),
            UnwindInfo::Packed(word) => Ok(word.to_le_bytes().into()),
        }
    }

    pub fn name(&mut self, function: &Function, find: FindAssembly) -> Result<Option<String>> {
        let Some((names, instance)) = self.method(function)? else { return Ok(None) };
        Speller::new(&mut |index| Some(names.modules.get(index, find)?.metadata)).method(&instance)
    }

    /// The line of the instruction at `offset`, which lies in `function`. A bad PDB is reported once.
    pub fn source_line(
        &mut self,
        function: &Function,
        offset: u64,
        find: FindAssembly,
        open: OpenPdb,
    ) -> Result<Option<SourceLine>> {
        let Some((names, Instance { method, .. })) = self.method(function)? else { return Ok(None) };
        let main_body = names.entry_points.main_body(function.index).ok_or(DAMAGED)?;
        let assembly = names.modules.get(method.module, find).filter(|_| method.table == Table::METHOD_DEF);
        let Some(assembly) = assembly else { return Ok(None) };
        let Some(pdb) = self.pdbs.entry(method.module).or_default().get_or_load(|| assembly.pdb(open))? else {
            return Ok(None);
        };
        let points = pdb.sequence_points(method.row)?;
        // A funclet's offsets count from the start of its method.
        let functions = self.sections.get(&self.file, FUNCTIONS)?.ok_or(DAMAGED)?;
        let start = functions.u32(u64::from(main_body) * FUNCTION_BYTES)?;
        let inside = (function.rva + (offset - function.offset) as u32).checked_sub(start).ok_or(DAMAGED)?;
        Ok(self.il_map(main_body)?.lines(&points).at(inside).cloned())
    }

    fn il_map(&self, main_body: u32) -> Result<IlMap> {
        let format = match self.version.0 {
            ..16 => IlMapFormat::Nibbles,
            16 => IlMapFormat::Bits,
            _ => return Ok(IlMap::default()),
        };
        let Some(table) = self.sections.get(&self.file, DEBUG_INFO)? else { return Ok(IlMap::default()) };
        let Some(element) = find_element(&table, main_body)? else { return Ok(IlMap::default()) };
        // Methods with the same map share it: all but the first say how far back it lies.
        let record = match unsigned_at(&table, element)? {
            (0, next) => next,
            (back, _) => element.checked_sub(back.into()).ok_or(DAMAGED)?,
        };
        IlMap::read(&table, record, format)
    }

    fn method(&mut self, function: &Function) -> Result<Option<(&mut Names, Instance)>> {
        let load = || Names::read(&self.file, &self.sections, self.version, self.function_count).map(Some);
        let Some(names) = self.names.get_or_load(load)? else { return Ok(None) };
        let owner = names.entry_points.owner(function.index).filter(|_| function.index < names.first_cold_function);
        let mut instance = match (owner, &names.instances) {
            (Some(Owner::Definition { assembly, row }), _) => {
                let method = Token { module: names.modules.component(assembly), table: Table::METHOD_DEF, row };
                Instance { method, owner: None, type_arguments: Vec::new(), is_of_core_library: false }
            }
            (Some(Owner::Instance(offset)), Some(table)) => {
                Parser::new(Cursor::new(&table.prefix(offset.into(), MAX_SIGNATURE_BYTES)?), 0).instance()?
            }
            _ => return Ok(None),
        };
        if instance.is_of_core_library {
            let Some(module) = names.modules.core_library() else { return Ok(None) };
            instance.method.module = module;
        }
        Ok(Some((names, instance)))
    }

    pub fn heap_bytes(&self) -> usize {
        let names = self.names.loaded().map_or(0, |names| names.entry_points.heap_bytes() + names.modules.heap_bytes());
        let pdbs: usize = self.pdbs.values().filter_map(Lazy::loaded).map(Pdb::heap_bytes).sum();
        size_of::<Image>() + self.functions.heap_bytes() + names + pdbs
    }
}

impl Names {
    fn read(file: &Arc<PeFile>, sections: &Sections, version: (u16, u16), functions: usize) -> Result<Names> {
        let mut entry_points = EntryPoints::new(functions);
        let mut room = MAX_TABLE_BYTES;
        let mut add_assembly = |sections: &Sections| {
            let table = sections.get(file, DEFINITION_ENTRY_POINTS)?;
            let table = table.map_or(Ok(Vec::new()), |table| table.to_vec("table of entry points", room))?;
            room -= table.len() as u64;
            entry_points.add_definitions(&table)
        };
        let components = sections.get(file, COMPONENTS)?;
        match &components {
            None => add_assembly(sections)?,
            Some(components) => {
                check_limit("list of assemblies", components.len(), MAX_COMPONENTS * COMPONENT_BYTES)?;
                // Each component has the range of its CLI header, then that of its own sections.
                for offset in (8..components.len()).step_by(COMPONENT_BYTES as usize) {
                    add_assembly(&Sections::read(&file.at(components.u32(offset)?)?)?)?;
                }
            }
        }
        let instances = sections.get(file, INSTANCE_ENTRY_POINTS)?;
        if let Some(table) = &instances {
            entry_points.add_instances(&table.to_vec("table of entry points", MAX_TABLE_BYTES)?)?;
        }
        let own = if components.is_some() { None } else { Assembly::of_file(file.clone())? };
        let manifest = sections.get(file, MANIFEST)?.map(|manifest| Metadata::parse(&manifest)).transpose()?;
        let modules =
            Modules::new(own, manifest.map(Assembly::without_file), sections.get(file, MANIFEST_VERSION_IDS)?, version);
        let first_cold_function = sections.get(file, HOT_COLD_MAP)?.map_or(Ok(u32::MAX), |map| map.u32(0))?;
        Ok(Names { entry_points, instances, modules, first_cold_function })
    }
}
