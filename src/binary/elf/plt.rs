//! Names PLT entries by the relocation of the slot that each one jumps through.

use object::LittleEndian as LE;
use object::elf;

use super::file::ElfFile;
use crate::binary::error::{BinaryError, Result, check_limit};
use crate::model::arch;

const MAX_RELOCATION_BYTES: u64 = 96 << 20;
const MAX_SLOTS: usize = 1 << 18;

/// One entry of a PLT section.
pub struct PltEntry {
    pub address: u64,
    pub size: u64,
}

/// What a PLT entry leads to.
pub enum PltTarget {
    Import(String),
    /// The address of the function that chooses an implementation at load time.
    Resolver(u64),
}

impl PltEntry {
    pub fn at(file: &ElfFile, address: u64) -> Option<PltEntry> {
        let section = file
            .sections
            .iter()
            .find(|section| section.is_code && address.wrapping_sub(section.address) < section.size)?;
        if !file.is_native || !matches!(&*section.name, ".plt" | ".plt.sec" | ".plt.got" | ".iplt") {
            return None;
        }
        let code = |offset| file.contents.array(section.offset.checked_add(offset)?).ok();
        let entry = arch::plt_entry(address.wrapping_sub(section.address), section.entry_size, code)?;
        Some(PltEntry { address: section.address.wrapping_add(entry.start), size: entry.end - entry.start })
    }
}

/// The relocations that fill slots with the addresses of functions, by slot.
pub struct Slots(Vec<elf::Rela64<LE>>);

impl Slots {
    pub fn read(file: &ElfFile) -> Result<Slots> {
        let mut slots = Vec::new();
        for section in [".rela.plt", ".rela.dyn"].into_iter().filter_map(|name| file.section(name)) {
            check_limit("relocation table", section.size, MAX_RELOCATION_BYTES)?;
            file.data(section, 0)?.for_each(|relocation: &elf::Rela64<LE>| {
                let kind = relocation.r_type(LE, false).0;
                let is_of_function = arch::IMPORT_RELOCATIONS.contains(&kind) || kind == arch::RESOLVER_RELOCATION;
                if is_of_function && slots.len() < MAX_SLOTS {
                    slots.push(*relocation);
                }
            })?;
        }
        slots.sort_unstable_by_key(|relocation| relocation.r_offset.get(LE));
        slots.shrink_to_fit();
        Ok(Slots(slots))
    }

    pub fn target(&self, file: &ElfFile, entry: &PltEntry) -> Result<Option<PltTarget>> {
        let Some(offset) = file.offset_of(entry.address) else { return Ok(None) };
        let code = file.contents.prefix(offset, entry.size as usize)?;
        let relocation = arch::plt_slots(entry.address, &code).into_iter().find_map(|slot| {
            self.0.get(self.0.binary_search_by_key(&slot, |relocation| relocation.r_offset.get(LE)).ok()?)
        });
        let Some(relocation) = relocation else { return Ok(None) };
        if relocation.r_type(LE, false).0 == arch::RESOLVER_RELOCATION {
            return Ok(Some(PltTarget::Resolver(relocation.r_addend.get(LE) as u64)));
        }
        let (symbols, strings) =
            file.section(".dynsym").zip(file.section(".dynstr")).ok_or(BinaryError::Damaged("PLT"))?;
        let position = u64::from(relocation.r_sym(LE, false)) * size_of::<elf::Sym64<LE>>() as u64;
        let name = file.data(symbols, 0)?.u32(position)?;
        Ok(Some(PltTarget::Import(file.data(strings, 0)?.c_string(name.into())?)))
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
