//! The PE container of an assembly: sections, directories and identity.

use object::LittleEndian as LE;
use object::pe::{
    self, ImageDataDirectory, ImageDebugDirectory, ImageExportDirectory, ImageNtHeaders32, ImageNtHeaders64,
    ImageSectionHeader,
};

use super::metadata::Metadata;
use crate::binary::contents::Contents;
use crate::binary::error::{BinaryError, Result};
use crate::binary::hex;
use crate::model::SharedMemory;

const DAMAGED: BinaryError = BinaryError::Damaged("PE header");
const MAX_TABLE_BYTES: u64 = 4 << 10;
pub const DEBUG_CODEVIEW: u32 = 2;
const DEBUG_PERF_MAP: u32 = 21;
/// A four-byte tag, a 16-byte signature and a 32-bit number come before the file name in both debug records.
pub const DEBUG_NAME_OFFSET: u64 = 24;

/// A PE image in a file, or in a process.
pub struct PeFile {
    contents: Contents,
    /// Each section lies at its address, rather than at its offset in the file.
    is_mapped: bool,
    pub machine: u16,
    timestamp: u32,
    directories: Vec<ImageDataDirectory>,
    sections: Vec<ImageSectionHeader>,
}

impl PeFile {
    /// `None` if this is some other kind of file.
    pub fn parse(contents: &Contents) -> Result<Option<PeFile>> {
        if contents.prefix(0, 2)? != b"MZ" {
            return Ok(None);
        }
        let start = u64::from(contents.record::<pe::ImageDosHeader>(0)?.e_lfanew.get(LE));
        let headers: ImageNtHeaders32 = contents.record(start)?;
        if headers.signature.get(LE) != pe::IMAGE_NT_SIGNATURE {
            return Err(DAMAGED);
        }
        let is_64_bit = headers.optional_header.magic.get(LE) == pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC;
        let directories =
            start + if is_64_bit { size_of::<ImageNtHeaders64>() } else { size_of::<ImageNtHeaders32>() } as u64;
        let file = headers.file_header;
        let sections = start + 4 + size_of_val(&file) as u64 + u64::from(file.size_of_optional_header.get(LE));
        let section_bytes = u64::from(file.number_of_sections.get(LE)) * size_of::<ImageSectionHeader>() as u64;
        Ok(Some(PeFile {
            contents: contents.clone(),
            is_mapped: false,
            machine: file.machine.get(LE).0,
            timestamp: file.time_date_stamp.get(LE),
            directories: contents
                .slice(directories, sections.saturating_sub(directories))?
                .records("PE header", MAX_TABLE_BYTES)?,
            sections: contents.slice(sections, section_bytes)?.records("section table", MAX_TABLE_BYTES)?,
        }))
    }

    pub fn in_memory(memory: SharedMemory, base: u64, is_mapped: bool) -> Result<PeFile> {
        let file = PeFile::parse(&Contents::in_memory(memory, base, u32::MAX.into()))?.ok_or(DAMAGED)?;
        Ok(PeFile { is_mapped, ..file })
    }

    fn section_at(&self, offset: u64) -> Option<&ImageSectionHeader> {
        self.sections
            .iter()
            .find(|it| offset.wrapping_sub(it.pointer_to_raw_data.get(LE).into()) < it.size_of_raw_data.get(LE).into())
    }

    pub fn rva_of(&self, offset: u64) -> Option<u32> {
        if self.is_mapped {
            return offset.try_into().ok();
        }
        let section = self.section_at(offset)?;
        section.virtual_address.get(LE).checked_add((offset - u64::from(section.pointer_to_raw_data.get(LE))) as u32)
    }

    /// The bytes from `rva` to the end of the file.
    pub fn at(&self, rva: u32) -> Result<Contents> {
        if self.is_mapped {
            return self.contents.tail(rva.into());
        }
        let offset = self.sections.iter().find_map(|section| {
            let inside =
                rva.checked_sub(section.virtual_address.get(LE)).filter(|&it| it < section.size_of_raw_data.get(LE))?;
            Some(u64::from(section.pointer_to_raw_data.get(LE)) + u64::from(inside))
        });
        self.contents.tail(offset.ok_or(DAMAGED)?)
    }

    /// `None` for an empty range.
    pub fn range(&self, range: &ImageDataDirectory) -> Result<Option<Contents>> {
        let (rva, size) = (range.virtual_address.get(LE), range.size.get(LE));
        (size != 0).then(|| self.at(rva)?.slice(0, size.into())).transpose()
    }

    fn directory(&self, index: usize) -> Result<Option<Contents>> {
        self.directories.get(index).map_or(Ok(None), |range| self.range(range))
    }

    fn cli_header(&self) -> Result<Option<pe::ImageCor20Header>> {
        self.directory(pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR)?.map(|header| header.record(0)).transpose()
    }

    pub fn metadata(&self) -> Result<Option<Metadata>> {
        let Some(header) = self.cli_header()? else { return Ok(None) };
        self.range(&header.meta_data)?.map(|contents| Metadata::parse(&contents)).transpose()
    }

    /// Where the ReadyToRun header would be. A composite image exports it, and nothing else.
    pub fn native_header(&self) -> Result<Option<Contents>> {
        if let Some(exports) = self.directory(pe::IMAGE_DIRECTORY_ENTRY_EXPORT)? {
            let exports: ImageExportDirectory = exports.record(0)?;
            if self.at(self.at(exports.address_of_names.get(LE))?.u32(0)?)?.c_string(0)? == "RTR_HEADER" {
                return self.at(self.at(exports.address_of_functions.get(LE))?.u32(0)?).map(Some);
            }
        }
        self.cli_header()?.map_or(Ok(None), |header| self.range(&header.managed_native_header))
    }

    pub fn debug_entries(&self) -> Result<Vec<ImageDebugDirectory>> {
        let directory = self.directory(pe::IMAGE_DIRECTORY_ENTRY_DEBUG)?;
        directory.map_or(Ok(Vec::new()), |directory| directory.records("debug directory", MAX_TABLE_BYTES))
    }

    /// The signatures of the PDB and the map of ReadyToRun methods. `offset` lies in the mapping that they are for.
    pub fn identity(&self, offset: u64) -> Result<Option<String>> {
        let entries = self.debug_entries()?;
        if entries.is_empty() {
            return Ok(None);
        }
        let mut identity = serde_json::json!({ "type": "PE", "date_time": self.timestamp });
        // A reader adds this to an address's distance from the start of the mapping, to get its RVA.
        identity["text_offset"] =
            self.section_at(offset).map_or(0, |section| section.virtual_address.get(LE) & !0xfff).into();
        for entry in entries {
            let kind = entry.typ.get(LE).0;
            let [name, signature, number] = match kind {
                DEBUG_CODEVIEW => ["name", "signature", "age"],
                DEBUG_PERF_MAP => ["perfmap_name", "perfmap_signature", "perfmap_version"],
                _ => continue,
            };
            let record = self.at(entry.address_of_raw_data.get(LE))?;
            let mut id = record.array::<16>(4)?;
            if kind == DEBUG_CODEVIEW {
                // A GUID is written with its first three fields as numbers.
                for field in [0..4, 4..6, 6..8] {
                    id[field].reverse();
                }
            }
            identity[name] = record.c_string(DEBUG_NAME_OFFSET)?.into();
            identity[signature] = hex(&id).into();
            identity[number] = (record.u32(20)? as i32).into();
        }
        Ok(Some(identity.to_string()))
    }
}
