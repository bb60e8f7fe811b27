//! Names PLT entries by the relocation of the slot that each one jumps through.

use object::LittleEndian as LE;
use object::elf;

use super::file::ElfFile;
use crate::binary::error::{BinaryError, Result, check_limit};

const MAX_RELOCATION_BYTES: u64 = 96 << 20;
const MAX_SLOTS: usize = 1 << 18;
const JUMP_THROUGH_SLOT: [u8; 2] = [0xff, 0x25];

/// One entry of a PLT section.
pub struct PltEntry {
    pub address: u64,
    pub size: u64,
}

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
        if !file.is_x64 || !matches!(&*section.name, ".plt" | ".plt.sec" | ".plt.got" | ".iplt") {
            return None;
        }
        // Static executables have short entries too, and do not say so.
        let first = file.contents.array::<8>(file.offset_of(section.address)?).ok()?;
        let size = if section.entry_size == 8 || matches!(first, [0xff, 0x25, .., 0x66, 0x90]) { 8 } else { 16 };
        Some(PltEntry { address: address.wrapping_sub(address.wrapping_sub(section.address) % size), size })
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
                let kinds = [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT, elf::R_X86_64_IRELATIVE];
                if kinds.contains(&relocation.r_type(LE, false)) && slots.len() < MAX_SLOTS {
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
        // Linkers put different instructions before the jump.
        let relocation = code.windows(6).zip(6..).find_map(|(instruction, end)| {
            let distance = i32::from_le_bytes(instruction.strip_prefix(&JUMP_THROUGH_SLOT)?.try_into().ok()?);
            let slot = entry.address.wrapping_add(end).wrapping_add_signed(distance.into());
            self.0
                .binary_search_by_key(&slot, |relocation| relocation.r_offset.get(LE))
                .ok()
                .map(|index| &self.0[index])
        });
        let Some(relocation) = relocation else { return Ok(None) };
        if relocation.r_type(LE, false) == elf::R_X86_64_IRELATIVE {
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
