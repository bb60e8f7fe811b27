//! The GC handles that keep objects alive.

use std::collections::BTreeSet;

use crate::dotnet::memory::{ReadError, ReadExt, Result};
use crate::model::SharedMemory;

/// A segment is a header, and blocks of handles that each have one kind.
const HEADER_BYTES: u64 = 4096;
const BLOCKS: usize = 120;
const BLOCK_HANDLES: usize = 64;
/// In the header: each block's kind, then the block that holds its second words, then its locks.
const BLOCK_KINDS: u64 = 1560;
/// In the header: 6 bytes for each kind of handle, then the next segment and the segment's table.
const BY_KIND: u64 = 1920;
const MAX_TABLES: u64 = 4096;
const MAX_SEGMENTS: usize = 1 << 16;

const LONG_WEAK: u8 = 1;
const STRONG: u8 = 2;
const PINNED: u8 = 3;
const COUNTED: u8 = 5;
const DEPENDENT: u8 = 6;
const ASYNC_PINNED: u8 = 7;
const SIZED: u8 = 8;

/// The objects in a process's handles.
#[derive(Default)]
pub struct Handles {
    pub strong: Vec<u64>,
    pub pinned: Vec<u64>,
    /// These keep nothing alive, but lead to the objects that stand for collectible assemblies.
    pub long_weak: Vec<u64>,
    /// The second of each pair lives as long as the first, as in a `ConditionalWeakTable`.
    pub dependent: Vec<(u64, u64)>,
}

pub fn read(memory: &SharedMemory, handle_map: u64) -> Result<Handles> {
    let tables = memory.u64(memory.u64(memory.u64(handle_map)?)?)?;
    let mut handles = Handles::default();
    let mut segments = BTreeSet::new();
    // Server GC has a table for each CPU, and nothing says how many that is. The first word that is no table ends them.
    for index in 0..MAX_TABLES {
        let Ok(table) = memory.u64(tables.wrapping_add(8 * index)) else { break };
        let Some((mut segment, link)) = first_segment(memory, table) else { break };
        while segment != 0 && segments.len() < MAX_SEGMENTS && segments.insert(segment) {
            if memory.u64(segment.wrapping_add(link + 8))? != table {
                return Err(ReadError::Invalid("table of handles"));
            }
            add_segment(memory, segment, &mut handles)?;
            segment = memory.u64(segment.wrapping_add(link))?;
        }
    }
    if segments.is_empty() { Err(ReadError::Invalid("table of handles")) } else { Ok(handles) }
}

/// Also returns where a segment links to the next. Both depend on how many kinds of handle the runtime has.
fn first_segment(memory: &SharedMemory, table: u64) -> Option<(u64, u64)> {
    (12..=14).find_map(|kinds: u64| {
        let segment = memory.u64(table.wrapping_add((4 * kinds).next_multiple_of(8))).ok()?;
        let link = BY_KIND + 6 * kinds;
        (memory.u64(segment.wrapping_add(link + 8)).ok()? == table).then_some((segment, link))
    })
}

fn add_segment(memory: &SharedMemory, segment: u64, handles: &mut Handles) -> Result<()> {
    let header = memory.bytes(segment.wrapping_add(BLOCK_KINDS), 2 * BLOCKS)?;
    let (kinds, second_blocks) = header.split_at(BLOCKS);
    let block = |index: usize| {
        memory.words(segment.wrapping_add(HEADER_BYTES + (8 * BLOCK_HANDLES * index) as u64), BLOCK_HANDLES)
    };
    for (index, &kind) in kinds.iter().enumerate() {
        match kind {
            LONG_WEAK => handles.long_weak.extend(block(index)?.into_iter().filter(|&it| it != 0)),
            STRONG | COUNTED | SIZED => handles.strong.extend(block(index)?.into_iter().filter(|&it| it != 0)),
            PINNED | ASYNC_PINNED => handles.pinned.extend(block(index)?.into_iter().filter(|&it| it != 0)),
            DEPENDENT if usize::from(second_blocks[index]) < BLOCKS => {
                let pairs = block(index)?.into_iter().zip(block(second_blocks[index].into())?);
                handles.dependent.extend(pairs.filter(|&(key, value)| key != 0 && value != 0));
            }
            _ => {}
        }
    }
    Ok(())
}
