//! Inlined functions and source lines, from DWARF.

use std::sync::Arc;

use gimli::{EndianArcSlice, LittleEndian, SectionId};

use super::file::ElfFile;
use crate::binary::demangle::demangle;
use crate::binary::error::{BinaryError, Result};

/// For all the sections of one file together. They are held in memory, which is why `--inlines` is a choice.
const MAX_DWARF_BYTES: u64 = 256 << 20;
const MAX_INLINE_DEPTH: usize = 64;
const DAMAGED: BinaryError = BinaryError::Damaged("DWARF");
const NEEDED: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// One function at an address, inlined or physical.
pub struct SourceFrame {
    pub function: Option<String>,
    /// `file:line`, without the file's directory.
    pub place: Option<String>,
}

/// The DWARF of one file, held in memory.
pub struct Dwarf {
    context: addr2line::Context<EndianArcSlice<LittleEndian>>,
    section_bytes: u64,
}

impl Dwarf {
    pub fn load(file: &ElfFile) -> Result<Option<Dwarf>> {
        if file.section(SectionId::DebugInfo.name()).is_none() {
            return Ok(None);
        }
        let mut section_bytes = 0;
        let sections = gimli::Dwarf::load(|id| -> Result<_> {
            let room = MAX_DWARF_BYTES - section_bytes;
            let bytes = match file.section(id.name()).filter(|_| NEEDED.contains(&id)) {
                Some(section) => file.data(section, room)?.to_vec("DWARF", room)?,
                None => Vec::new(),
            };
            section_bytes += bytes.len() as u64;
            Ok(EndianArcSlice::new(Arc::from(bytes), LittleEndian))
        })?;
        Ok(Some(Dwarf { context: addr2line::Context::from_dwarf(sections).map_err(|_| DAMAGED)?, section_bytes }))
    }

    /// Innermost first.
    pub fn frames(&self, address: u64) -> Result<Vec<SourceFrame>> {
        let mut found = self.context.find_frames(address).skip_all_loads().map_err(|_| DAMAGED)?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next().map_err(|_| DAMAGED)? {
            let function = frame.function.and_then(|name| Some(demangle(&name.raw_name().ok()?)));
            let place = frame.location.and_then(|at| Some(format!("{}:{}", at.file?.rsplit('/').next()?, at.line?)));
            // The physical function comes last, and must stay.
            frames.truncate(MAX_INLINE_DEPTH);
            frames.push(SourceFrame { function, place });
        }
        Ok(frames)
    }

    /// An estimate: the tables that are parsed on demand come to about as much again as the sections.
    pub fn heap_bytes(&self) -> usize {
        2 * self.section_bytes as usize
    }
}
