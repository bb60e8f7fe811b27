//! The table of functions that Go's runtime needs for itself, so that stripping leaves it in place.

use super::file::ElfFile;
use super::symbols::Function;
use crate::binary::contents::Contents;
use crate::binary::error::Result;
use crate::binary::sorted_table::SortedTable;

/// The layouts of Go 1.18 and of 1.20 onwards, which agree in all that is read here.
const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

/// A Go program's `pclntab`.
pub struct GoFunctions {
    text: u64,
    names: Contents,
    /// Starts with `index`, whose second column points into it.
    functions: Contents,
    index: SortedTable<2>,
}

impl GoFunctions {
    pub fn read(file: &ElfFile) -> Result<Option<GoFunctions>> {
        let section = [".gopclntab", ".data.rel.ro.gopclntab"].into_iter().find_map(|name| file.section(name));
        let Some(section) = section.filter(|_| file.is_64_bit) else { return Ok(None) };
        let table = file.data(section, 0)?;
        if !MAGICS.contains(&table.u32(0)?) {
            return Ok(None);
        }
        let field = |number: u64| table.array(8 * number).map(u64::from_le_bytes);
        let (count, text, names, functions) = (field(1)?, field(3)?, table.tail(field(4)?)?, table.tail(field(8)?)?);
        let index = SortedTable::new(functions.slice(0, count.saturating_mul(8))?)?;
        let mut table = GoFunctions { text, names, functions, index };
        if text == 0 {
            // The address is left to a relocation. Go's code starts the section only if Go's own linker made the file.
            let Some((section, entry)) = file.section(".text").zip(file.program_entry()) else { return Ok(None) };
            table.text = section.address;
            let is_entry = |function: Function| function.address == entry && function.linkage_name.starts_with("_rt0_");
            return Ok(table.lookup(entry)?.is_some_and(is_entry).then_some(table));
        }
        Ok(Some(table))
    }

    pub fn lookup(&mut self, address: u64) -> Result<Option<Function>> {
        let Ok(key) = i32::try_from(address.wrapping_sub(self.text)) else { return Ok(None) };
        let Some((number, [start, record])) = self.index.floor(key)? else { return Ok(None) };
        // One more entry closes the last function.
        let end = self.functions.u32(8 * (u64::from(number) + 1))?;
        if !(start..end).contains(&(key as u32)) {
            return Ok(None);
        }
        let linkage_name = self.names.c_string(self.functions.u32(u64::from(record) + 4)?.into())?;
        Ok(Some(Function { address: self.text.wrapping_add(start.into()), size: (end - start).into(), linkage_name }))
    }

    pub fn heap_bytes(&self) -> usize {
        self.index.heap_bytes()
    }
}
