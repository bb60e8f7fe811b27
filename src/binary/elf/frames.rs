//! Finds the call frame information of one function in `.eh_frame` or `.debug_frame`.
//!
//! Only that function's entry is read. Turning it into a rule is the job of `unwind`.

use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, UnwindSection};
use object::elf;

use super::MAX_EXPANDED_BYTES;
use super::file::ElfFile;
use crate::binary::contents::Contents;
use crate::binary::error::{BinaryError, Result, check_limit};
use crate::binary::sorted_table::SortedTable;

const MAX_ENTRY_BYTES: u64 = 1 << 20;
const DAMAGED: BinaryError = BinaryError::Damaged("unwind table");
/// Version 1, a relative pointer to `.eh_frame`, a count, and pairs of 32-bit offsets: what every linker writes.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
/// It adds one instruction, which marks a signed return address. No other architecture of ours uses that code.
const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type FrameRow = gimli::UnwindTableRow<usize>;

/// The two sections that hold call frame information, in formats that differ a little.
#[derive(Clone, Copy, PartialEq)]
enum Flavor {
    EhFrame,
    DebugFrame,
}

/// What the tables say about one address.
pub struct FrameInfo {
    pub row: FrameRow,
    /// The row's column that gives the caller's address.
    pub return_address: gimli::Register,
    pub is_signal_frame: bool,
    /// The link-time addresses of the function.
    pub function: std::ops::Range<u64>,
    /// The link-time address that was asked about.
    pub address: u64,
    /// What the offsets of the row's expressions refer to.
    pub bytes: Vec<u8>,
}

/// One such section, with an index by address.
pub struct FrameTable {
    flavor: Flavor,
    section: Contents,
    section_address: u64,
    /// Pairs of a function's start, from `function_base`, and its entry's place in the section, from `entry_base`.
    index: SortedTable<2>,
    function_base: u64,
    entry_base: u64,
}

impl FrameTable {
    pub fn eh_frame(file: &ElfFile) -> Result<Option<FrameTable>> {
        let header = file.segment(elf::PT_GNU_EH_FRAME);
        let Some(header) = header.filter(|header| file.contents.array(header.offset).ok() == Some(USUAL_HEADER)) else {
            return Self::scan(file, ".eh_frame", Flavor::EhFrame);
        };
        let table = file.contents.tail(header.offset)?;
        let section_address = header.address.wrapping_add(4).wrapping_add_signed((table.u32(4)? as i32).into());
        Ok(Some(FrameTable {
            flavor: Flavor::EhFrame,
            section: file.contents.tail(file.offset_of(section_address).ok_or(DAMAGED)?)?,
            section_address,
            index: SortedTable::new(table.slice(12, u64::from(table.u32(8)?) * 8)?)?,
            function_base: header.address,
            entry_base: header.address.wrapping_sub(section_address),
        }))
    }

    pub fn debug_frame(file: &ElfFile) -> Result<Option<FrameTable>> {
        Self::scan(file, ".debug_frame", Flavor::DebugFrame)
    }

    /// Builds the index that the linker did not.
    fn scan(file: &ElfFile, name: &str, flavor: Flavor) -> Result<Option<FrameTable>> {
        let Some(header) = file.section(name) else { return Ok(None) };
        let section = file.data(header, MAX_EXPANDED_BYTES)?;
        let bytes = section.to_vec("unwind table", MAX_EXPANDED_BYTES)?;
        let bases = BaseAddresses::default().set_eh_frame(header.address);
        let function_base = file.sections.iter().find(|section| section.is_code).map_or(0, |section| section.address);
        let mut pairs = match flavor {
            Flavor::EhFrame => list_functions(&EhFrame::new(&bytes, LittleEndian), &bases, function_base),
            Flavor::DebugFrame => list_functions(&DebugFrame::new(&bytes, LittleEndian), &bases, function_base),
        };
        pairs.sort_unstable();
        let index =
            SortedTable::new(Contents::of_bytes(pairs.into_iter().flatten().flat_map(i32::to_le_bytes).collect()))?;
        Ok(Some(FrameTable { flavor, section, section_address: header.address, index, function_base, entry_base: 0 }))
    }

    pub fn lookup(&mut self, address: u64) -> Result<Option<FrameInfo>> {
        let Ok(key) = i32::try_from(address.wrapping_sub(self.function_base) as i64) else { return Ok(None) };
        let Some((_, [_, place])) = self.index.floor(key)? else { return Ok(None) };
        let offset = self.entry_base.wrapping_add_signed((place as i32).into());

        // The parser wants a whole section, so make one of just this entry and the common entry that it cites.
        let (mut entry, id) = self.read_entry(offset)?;
        let pointer = u32::from_le_bytes(*entry.get(id..).and_then(<[u8]>::first_chunk).ok_or(DAMAGED)?);
        let (mut bytes, _) = self.read_entry(match self.flavor {
            Flavor::EhFrame => (offset + id as u64).checked_sub(pointer.into()).ok_or(DAMAGED)?,
            Flavor::DebugFrame => pointer.into(),
        })?;
        let new_offset = bytes.len();
        let new_pointer = if self.flavor == Flavor::EhFrame { (new_offset + id) as u32 } else { 0 };
        entry[id..id + 4].copy_from_slice(&new_pointer.to_le_bytes());
        bytes.append(&mut entry);
        let bases = BaseAddresses::default()
            .set_eh_frame(self.section_address.wrapping_add(offset).wrapping_sub(new_offset as u64));

        let info = match self.flavor {
            Flavor::EhFrame => {
                let mut section = EhFrame::new(&bytes, LittleEndian);
                section.set_vendor(VENDOR);
                evaluate(&section, &bases, new_offset, address)
            }
            Flavor::DebugFrame => {
                let mut section = DebugFrame::new(&bytes, LittleEndian);
                section.set_vendor(VENDOR);
                evaluate(&section, &bases, new_offset, address)
            }
        };
        Ok(info.map_err(|_| DAMAGED)?.map(|info| FrameInfo { bytes, ..info }))
    }

    /// An entry's bytes, and where the field after its length starts.
    fn read_entry(&self, offset: u64) -> Result<(Vec<u8>, usize)> {
        let mut bytes = self.section.prefix(offset, 256)?;
        let (length, id) = match u32::from_le_bytes(*bytes.first_chunk().ok_or(DAMAGED)?) {
            u32::MAX => (u64::from_le_bytes(self.section.array(offset + 4)?), 12),
            length => (length.into(), 4),
        };
        check_limit("unwind entry", length, MAX_ENTRY_BYTES)?;
        let size = id + length as usize;
        if size > bytes.len() {
            bytes = self.section.prefix(offset, size)?;
        }
        bytes.truncate(size);
        Ok((bytes, id))
    }

    pub fn heap_bytes(&self) -> usize {
        self.section.heap_bytes() + self.index.heap_bytes()
    }
}

fn list_functions<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses, base: u64) -> Vec<[i32; 2]> {
    let pair = |entry| {
        let CieOrFde::Fde(partial) = entry else { return None };
        let entry = partial.parse(S::cie_from_offset).ok()?;
        // The entries of functions that the linker discarded start at zero.
        let start = Some(entry.initial_address()).filter(|&start| start != 0 && entry.len() != 0)?;
        Some([i32::try_from(start.wrapping_sub(base) as i64).ok()?, i32::try_from(entry.offset()).ok()?])
    };
    section.entries(bases).map_while(|entry| entry.ok()).filter_map(pair).collect()
}

fn evaluate<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    offset: usize,
    address: u64,
) -> gimli::Result<Option<FrameInfo>> {
    let entry = section.fde_from_offset(bases, offset.into(), S::cie_from_offset)?;
    if !entry.contains(address) {
        return Ok(None);
    }
    let row = entry.unwind_info_for_address(section, bases, &mut gimli::UnwindContext::new(), address)?.clone();
    let function = entry.initial_address()..entry.end_address();
    let return_address = entry.cie().return_address_register();
    Ok(Some(FrameInfo {
        row,
        return_address,
        is_signal_frame: entry.is_signal_trampoline(),
        function,
        address,
        bytes: Vec::new(),
    }))
}
