//! Finds the exported symbols of a file that has no section headers, as the loader does.

use object::LittleEndian as LE;
use object::elf;

use super::file::{ElfFile, Section};
use crate::binary::contents::Contents;

const SYMBOL_BYTES: u64 = size_of::<elf::Sym64<LE>>() as u64;
const MAX_BUCKETS: u32 = 1 << 22;
/// Linkers aim at chains of a few symbols.
const MAX_CHAIN_BYTES: usize = 4096;

/// Stand-ins for `.dynstr`, for `.dynsym`, and for the sections of each segment of code.
pub fn sections(file: &ElfFile) -> Option<Vec<Section>> {
    let entries = file.dynamic_entries();
    let value = |wanted: elf::DynamicTag| entries.iter().find(|&&(tag, _)| tag == wanted.0).map(|&(_, value)| value);
    let table = |tag| file.contents.tail(file.offset_of(value(tag)?)?).ok();
    let count = match table(elf::DT_HASH) {
        Some(hash) => hash.u32(4).ok()?.into(),
        None => count_in_gnu_hash(&table(elf::DT_GNU_HASH)?)?,
    };
    let section = |name: &str, kind, address, size| {
        Some(Section {
            name: name.into(),
            kind,
            is_code: kind == elf::SHT_PROGBITS,
            is_compressed: false,
            address,
            offset: file.offset_of(address)?,
            size,
            link: 0,
            entry_size: 0,
        })
    };
    // The symbols' link of 0 leads to the strings.
    let mut sections = vec![
        section(".dynstr", elf::SHT_STRTAB, value(elf::DT_STRTAB)?, value(elf::DT_STRSZ)?)?,
        section(".dynsym", elf::SHT_DYNSYM, value(elf::DT_SYMTAB)?, count * SYMBOL_BYTES)?,
    ];
    let code = file.segments.iter().filter(|segment| segment.is_code);
    sections.extend(code.filter_map(|segment| section("", elf::SHT_PROGBITS, segment.address, segment.size)));
    Some(sections)
}

/// The table gives no count. The last symbol ends the chain that starts last, and is marked by its lowest bit.
fn count_in_gnu_hash(table: &Contents) -> Option<u64> {
    let bucket_count = table.u32(0).ok().filter(|&count| count <= MAX_BUCKETS)?;
    let first_hashed = table.u32(4).ok()?;
    let buckets_at = 16 + 8 * u64::from(table.u32(8).ok()?);
    let words = |at, size| {
        let bytes = table.prefix(at, size).unwrap_or_default();
        Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes))
    };
    let last_chain = words(buckets_at, 4 * bucket_count as usize).into_iter().max()?;
    let chain_at = buckets_at + 4 * u64::from(bucket_count) + 4 * u64::from(last_chain.checked_sub(first_hashed)?);
    let length = words(chain_at, MAX_CHAIN_BYTES).iter().position(|hash| hash & 1 == 1)? + 1;
    Some(u64::from(last_chain) + length as u64)
}
