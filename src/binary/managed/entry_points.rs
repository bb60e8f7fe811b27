//! Which method each compiled function belongs to: the image's two tables of entry points, turned around.

use super::cursor::{Cursor, DAMAGED};
use super::signature::Parser;
use crate::binary::contents::Contents;
use crate::binary::error::Result;

const BLOCK_ELEMENTS: u32 = 16;
pub const MAX_SIGNATURE_BYTES: usize = 2 << 10;

/// The method that a function belongs to.
#[derive(Clone, Copy)]
pub enum Owner {
    /// A row of the `MethodDef` table in one of the image's assemblies.
    Definition { assembly: usize, row: u32 },
    /// The offset of a signature in the table of instances.
    Instance(u32),
}

/// Four bytes for each function: zero for a funclet, else a signature's offset or a definition's serial number.
pub struct EntryPoints {
    owners: Vec<u32>,
    /// The serial number before each assembly's first definition.
    assembly_bases: Vec<u32>,
    next_base: u32,
}

const IS_INSTANCE: u32 = 1 << 31;

impl EntryPoints {
    pub fn new(functions: usize) -> Self {
        EntryPoints { owners: vec![0; functions], assembly_bases: Vec::new(), next_base: 0 }
    }

    /// Adds the next assembly's sparse array, which is indexed by `MethodDef` row.
    pub fn add_definitions(&mut self, table: &[u8]) -> Result<()> {
        self.assembly_bases.push(self.next_base);
        if table.is_empty() {
            return Ok(());
        }
        let mut offsets = Cursor::new(table);
        let header = offsets.unsigned()?;
        let (count, width, first_offset) = (header >> 2, 1 << (header & 3), offsets.position);
        let base = self.next_base;
        self.next_base = base.checked_add(count).filter(|&next| next < IS_INSTANCE).ok_or(DAMAGED)?;
        for first in (0..count).step_by(BLOCK_ELEMENTS as usize) {
            let tree = offsets.at(first_offset.saturating_add(offsets.fixed(width)? as u32 as usize));
            self.add_tree(tree, base + first + 1, 0, BLOCK_ELEMENTS / 2)?;
        }
        Ok(())
    }

    /// Walks the tree of one block, which branches on the bits of the index from the highest down.
    fn add_tree(&mut self, mut node: Cursor, first_serial: u32, index: u32, bit: u32) -> Result<()> {
        if bit == 0 {
            return self.add_entry(node, first_serial + index);
        }
        let start = node.position;
        let value = node.unsigned()?;
        if value & 1 != 0 {
            self.add_tree(node, first_serial, index, bit / 2)?;
        }
        if value & 2 != 0 {
            self.add_tree(node.at(start + (value >> 2) as usize), first_serial, index | bit, bit / 2)?;
        }
        // A subtree of one element names it at once. An empty one names an index outside the block.
        if value & 3 == 0 && value >> 2 < BLOCK_ELEMENTS {
            self.add_entry(node, first_serial + (value >> 2))?;
        }
        Ok(())
    }

    /// Adds the hash table of generic instances.
    pub fn add_instances(&mut self, table: &[u8]) -> Result<()> {
        let mut offsets = Cursor::new(table);
        let header = offsets.u8()?;
        let (buckets, width) = (1_u64 << (header >> 2), 1 << (header & 3));
        // Buckets lie end to end, so the first and the last offset bound them all.
        let last = usize::try_from(buckets).ok().and_then(|buckets| buckets.checked_mul(width)).ok_or(DAMAGED)?;
        let end = 1 + offsets.at(1 + last).fixed(width)? as u32 as usize;
        let mut entries = offsets.at(1 + offsets.fixed(width)? as u32 as usize);
        // Entries that share a signature would have it parsed again and again.
        let mut budget = table.len();
        while entries.position < end {
            entries.u8()?;
            let start = entries.position.checked_add_signed(entries.signed()? as isize).ok_or(DAMAGED)?;
            let element = table.get(start..).ok_or(DAMAGED)?;
            let mut parser = Parser::new(Cursor::new(&element[..element.len().min(MAX_SIGNATURE_BYTES)]), 0);
            parser.instance()?;
            budget = budget.checked_sub(parser.cursor.position).ok_or(DAMAGED)?;
            self.add_entry(parser.cursor, IS_INSTANCE | start as u32)?;
        }
        Ok(())
    }

    fn add_entry(&mut self, mut entry: Cursor, owner: u32) -> Result<()> {
        let value = entry.unsigned()?;
        let function = if value & 1 == 1 { value >> 2 } else { value >> 1 };
        *self.owners.get_mut(function as usize).ok_or(DAMAGED)? = owner;
        Ok(())
    }

    /// A function that is no entry point is a funclet of the nearest one before it.
    pub fn main_body(&self, function: u32) -> Option<u32> {
        self.owners.get(..=function as usize)?.iter().rposition(|&owner| owner != 0).map(|index| index as u32)
    }

    pub fn owner(&self, function: u32) -> Option<Owner> {
        let owner = self.owners[self.main_body(function)? as usize];
        if owner & IS_INSTANCE != 0 {
            return Some(Owner::Instance(owner & !IS_INSTANCE));
        }
        let assembly = self.assembly_bases.partition_point(|&base| base < owner).checked_sub(1)?;
        Some(Owner::Definition { assembly, row: owner - self.assembly_bases[assembly] })
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.owners)
    }
}

/// The offset of one element of a sparse array, of the kind that `add_definitions` walks whole.
pub fn find_element(array: &Contents, index: u32) -> Result<Option<u64>> {
    let (header, first_offset) = unsigned_at(array, 0)?;
    if index >= header >> 2 {
        return Ok(None);
    }
    let width = 1 << (header & 3);
    let entry = array.prefix(first_offset + u64::from(index / BLOCK_ELEMENTS) * width as u64, width)?;
    let mut node = first_offset + u64::from(Cursor::new(&entry).fixed(width)? as u32);
    for bit in [8, 4, 2, 1] {
        let (value, next) = unsigned_at(array, node)?;
        node = match (index & bit != 0, value & 3) {
            (false, 1 | 3) => next,
            (true, 2 | 3) => node + u64::from(value >> 2),
            (_, 0) if value >> 2 == index % BLOCK_ELEMENTS => return Ok(Some(next)),
            _ => return Ok(None),
        };
    }
    Ok(Some(node))
}

/// The integer at `offset`, and the offset after it.
pub fn unsigned_at(contents: &Contents, offset: u64) -> Result<(u32, u64)> {
    let bytes = contents.prefix(offset, 5)?;
    let mut cursor = Cursor::new(&bytes);
    Ok((cursor.unsigned()?, offset + cursor.position as u64))
}
