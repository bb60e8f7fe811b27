//! One ReadyToRun image: its functions, their unwind info and their names. Offsets count from the image's start.

use object::pe::ImageDataDirectory;

use super::cursor::Cursor;
use super::entry_points::{EntryPoints, MAX_SIGNATURE_BYTES, Owner};
use super::metadata::{Metadata, Table};
use super::modules::{Modules, OpenSibling};
use super::names::Speller;
use super::pe::PeFile;
use super::signature::{Instance, Parser, Token};
use crate::binary::contents::Contents;
use crate::binary::error::{BinaryError, Lazy, Result, check_limit};
use crate::binary::sorted_table::SortedTable;

/// AMD64, mixed with the mark for Linux.
const LINUX_X64: u16 = 0xfd1d;
const FUNCTION_BYTES: u64 = 12;
/// The whole framework in one composite image has 300,000 functions and 2 MiB of entry points.
const MAX_TABLE_BYTES: u64 = 48 << 20;
const MAX_SECTIONS: u32 = 128;
const MAX_COMPONENTS: u64 = 4096;
const COMPONENT_BYTES: u64 = 16;

const FUNCTIONS: u32 = 102;
const DEFINITION_ENTRY_POINTS: u32 = 103;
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
    unwind_info_rva: u32,
}

struct Names {
    entry_points: EntryPoints,
    instances: Option<Contents>,
    modules: Modules,
    /// Where the cold parts of split methods start. They follow all the methods, not their own.
    first_cold_function: u32,
}

pub struct Image {
    pub file: PeFile,
    version: (u16, u16),
    sections: Sections,
    functions: SortedTable<3>,
    function_count: usize,
    names: Lazy<Names>,
}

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
    pub fn parse(contents: &Contents) -> Result<Option<Image>> {
        let Some(file) = PeFile::parse(contents)? else { return Ok(None) };
        let Some(header) = file.native_header()? else { return Ok(None) };
        let [b'R', b'T', b'R', 0, major_low, major_high, minor_low, minor_high] = header.array(0)? else {
            return Ok(None);
        };
        if file.machine != LINUX_X64 {
            return Err(BinaryError::Unsupported("ReadyToRun code for anything but Linux on x86-64"));
        }
        let version = (u16::from_le_bytes([major_low, major_high]), u16::from_le_bytes([minor_low, minor_high]));
        let sections = Sections::read(&header.tail(8)?)?;
        let Some(functions) = sections.get(&file, FUNCTIONS)? else { return Ok(None) };
        check_limit("table of functions", functions.len(), MAX_TABLE_BYTES)?;
        let function_count = (functions.len() / FUNCTION_BYTES) as usize;
        Ok(Some(Image {
            file,
            version,
            sections,
            functions: SortedTable::new(functions)?,
            function_count,
            names: Lazy::default(),
        }))
    }

    pub fn function(&mut self, offset: u64) -> Result<Option<Function>> {
        let Some(rva) = self.file.rva_of(offset).filter(|&rva| i32::try_from(rva).is_ok()) else { return Ok(None) };
        let Some((index, [start, end, unwind_info_rva])) = self.functions.floor(rva as i32)? else { return Ok(None) };
        let start_offset = (start..end).contains(&rva).then(|| offset.checked_sub((rva - start).into())).flatten();
        Ok(start_offset.map(|offset| Function { index, offset, size: end - start, unwind_info_rva }))
    }

    pub fn unwind_info(&self, function: &Function, most: usize) -> Result<Vec<u8>> {
        self.file.at(function.unwind_info_rva)?.prefix(0, most)
    }

    pub fn name(&mut self, function: &Function, open: OpenSibling) -> Result<Option<String>> {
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
        Speller::new(&mut |index| names.modules.get(index, open)).method(&instance)
    }

    pub fn heap_bytes(&self) -> usize {
        let names = self.names.loaded().map_or(0, |names| names.entry_points.heap_bytes() + names.modules.heap_bytes());
        size_of::<Image>() + self.functions.heap_bytes() + names
    }
}

impl Names {
    fn read(file: &PeFile, sections: &Sections, version: (u16, u16), functions: usize) -> Result<Names> {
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
        let own = if components.is_some() { None } else { file.metadata()? };
        let manifest = sections.get(file, MANIFEST)?.map(|manifest| Metadata::parse(&manifest)).transpose()?;
        let modules = Modules::new(own, manifest, sections.get(file, MANIFEST_VERSION_IDS)?, version);
        let first_cold_function = sections.get(file, HOT_COLD_MAP)?.map_or(Ok(u32::MAX), |map| map.u32(0))?;
        Ok(Names { entry_points, instances, modules, first_cold_function })
    }
}
