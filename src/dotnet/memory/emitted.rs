//! The metadata of assemblies that Reflection.Emit builds, which have no image.
//!
//! .NET 9 and later keep a copy in the form of a file for debuggers. On .NET 8 the builder's own tables are read.

use std::sync::Arc;

use super::error::{ReadError, Result, ensure};
use super::handles::Module;
use super::read::ReadExt;
use super::runtime::Runtime;
use crate::binary::managed::{Assembly, Pool, PoolTable, Pools};
use crate::model::{Memory, SharedMemory};

const WHAT: &str = "metadata of an emitted assembly";
const MAX_COPY_BYTES: u32 = 32 << 20;
const MAX_SEGMENTS: usize = 1 << 10;

// Offsets in .NET 8's `MDInternalRW`, `CLiteWeightStgdbRW` and `StgPool`. None of them holds a lock.
const DATABASE: u64 = 16;
const SCHEMA_VERSION: u64 = 12;
const WIDE_HEAPS: u64 = 14;
const ROW_COUNTS: u64 = 32;
const TABLE_COUNT: usize = 45;
/// A table's row size is this far into its definition.
const FIRST_ROW_SIZE: u64 = 234;
const DEFINITION_BYTES: u64 = 16;
const FIRST_TABLE: u64 = 1368;
const TABLE_BYTES: u64 = 80;
const STRINGS: u64 = 5328;
const BLOBS: u64 = 5456;
const FIRST_SEGMENT: u64 = 8;

impl Runtime {
    pub(super) fn emitted_assembly(&self, module: Module) -> Result<Assembly> {
        if self.version().major == 8 { self.assembly_in_builder(module) } else { self.assembly_in_copy(module) }
    }

    fn assembly_in_copy(&self, module: Module) -> Result<Assembly> {
        let field = self.address_in(module.0, "Module", "DynamicMetadata")?;
        let copy = self.u64(field)?;
        let size = self.u32_in(copy, "DynamicMetadata", "Size")?;
        ensure(size <= MAX_COPY_BYTES, WHAT)?;
        self.known.emitted.get_or_read((module, copy, size), || {
            // Each copy is large, and outdates the one before.
            self.known.emitted.forget_collectible();
            let bytes = self.memory().bytes(self.address_in(copy, "DynamicMetadata", "Data")?, size as usize)?;
            // The runtime frees the copy when it makes the next.
            ensure(self.memory().u64(field)? == copy, WHAT)?;
            Ok((Assembly::of_metadata(bytes)?, true))
        })
    }

    fn assembly_in_builder(&self, module: Module) -> Result<Assembly> {
        let file = self.pointer_in(module.0, "Module", "PEAssembly")?;
        let database = self.u64(self.pointer_in(file, "PEAssembly", "MetadataImport")?.wrapping_add(DATABASE))?;
        let at = |offset: u64| database.wrapping_add(offset);
        ensure(self.u16(at(SCHEMA_VERSION))? == 2, WHAT)?;
        let mut tables = Vec::new();
        for (number, rows) in (0..).zip(self.u32s(at(ROW_COUNTS), TABLE_COUNT)?) {
            let row_bytes = self.u16(at(FIRST_ROW_SIZE + number * DEFINITION_BYTES))?;
            tables.push(PoolTable { rows, row_bytes, pool: self.pool(at(FIRST_TABLE + number * TABLE_BYTES))? });
        }
        let is_wide = self.u8(at(WIDE_HEAPS))? & 1 == 1;
        Ok(Assembly::of_pools(Pools {
            tables,
            strings: self.pool(at(STRINGS))?,
            blobs: self.pool(at(BLOBS))?,
            is_wide,
        }))
    }

    /// Follows a pool's chain of segments: each has its data, the next, its capacity and its length.
    fn pool(&self, address: u64) -> Result<Pool> {
        let mut segments = Segments { memory: self.pages.clone(), parts: Vec::new() };
        let mut len = 0;
        let mut next = address.wrapping_add(FIRST_SEGMENT);
        while next != 0 {
            ensure(segments.parts.len() < MAX_SEGMENTS, WHAT)?;
            let [data, following, sizes] = self.words(next, 3)?[..] else { return Err(ReadError::Invalid(WHAT)) };
            segments.parts.push(Segment { offset: len, address: data, len: sizes >> 32 });
            len += sizes >> 32;
            next = following;
        }
        Ok(Pool { bytes: Arc::new(segments), len })
    }
}

/// A piece of a pool.
struct Segment {
    offset: u64,
    address: u64,
    len: u64,
}

/// A pool's segments, read as if they lay end to end.
struct Segments {
    memory: SharedMemory,
    parts: Vec<Segment>,
}

impl Memory for Segments {
    fn read(&self, offset: u64, into: &mut [u8]) -> usize {
        let mut done = 0;
        for part in self.parts.iter().skip_while(|part| part.offset + part.len <= offset) {
            let inside = offset + done as u64 - part.offset;
            let wanted = ((part.len - inside) as usize).min(into.len() - done);
            let count = self.memory.read(part.address.wrapping_add(inside), &mut into[done..][..wanted]);
            done += count;
            if count < wanted || done == into.len() {
                break;
            }
        }
        done
    }
}
