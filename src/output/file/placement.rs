//! Where one process's code lies in the file, which is not always where it lay in memory.
//!
//! TraceEvent names an address once, for all time. So code keeps its real address only if it is the first
//! to have it there. Generated code, and any that reuses a range, gets made-up addresses of its own.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::FileOffset;
use crate::nettrace::writer::ThreadIndex;
use crate::output::file::trace_writer::TraceWriter;
use crate::process::{FileId, RangeMap};

/// TraceEvent passes sizes through 32-bit casts.
const MAX_SIZE: u64 = (1 << 31) - (1 << 24);
const ARENA_SIZE: u64 = 1 << 28;
/// Beyond this many bodies they are forgotten, and written again when they are next used.
const MAX_REMEMBERED: usize = 20_000;

/// A range of a file, mapped at one address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Image {
    pub path: Arc<str>,
    pub range: Range<u64>,
    pub offset: FileOffset,
    pub file: Option<FileId>,
}

#[derive(Debug, Clone, Copy)]
pub struct Placed {
    mapping: u64,
    /// From a real address to the file's.
    shift: u64,
}

struct Arena {
    mapping: u64,
    free: Range<u64>,
}

#[derive(Default)]
pub struct Placement {
    taken: RangeMap<()>,
    images: FxHashMap<Image, Placed>,
    symbols: FxHashSet<u64>,
    arenas: FxHashMap<Box<str>, Arena>,
    bodies: FxHashMap<(Box<str>, Box<str>, u64), u64>,
}

/// Writes to a trace on behalf of one process.
pub struct Placer<'a> {
    pub placement: &'a mut Placement,
    pub trace: &'a mut TraceWriter,
    pub thread: ThreadIndex,
}

impl Placer<'_> {
    /// Writes the image's mapping, unless it is there.
    pub fn image(&mut self, image: &Image, identity: impl FnOnce() -> Option<String>) -> Placed {
        if let Some(&placed) = self.placement.images.get(image) {
            return placed;
        }
        let size = image.range.end - image.range.start;
        let start = if self.placement.taken.overlapping(&image.range).next().is_some() {
            self.trace.reserve_addresses(size)
        } else {
            self.placement.taken.replace(image.range.clone(), ());
            image.range.start
        };
        let range = start..start + size.min(MAX_SIZE);
        let mapping = self.trace.write_mapping(self.thread, range, image.offset, &image.path, identity().as_deref());
        let placed = Placed { mapping, shift: start.wrapping_sub(image.range.start) };
        self.placement.images.insert(image.clone(), placed);
        placed
    }

    /// Returns the file's address for `address`, which lies in `symbol` if there is one.
    pub fn address_in(&mut self, placed: Placed, address: u64, symbol: Option<(Range<u64>, &str)>) -> u64 {
        let moved = |address: u64| address.wrapping_add(placed.shift);
        let Some((range, name)) = symbol else { return moved(address) };
        let range = moved(range.start)..moved(range.end);
        if self.placement.symbols.insert(range.start) {
            self.trace.write_symbol(self.thread, placed.mapping, range.clone(), name);
        }
        off_last_byte(moved(address), &range)
    }

    /// Returns the made-up address for `offset` in a body of code, under a made-up mapping named `module`.
    pub fn address_in_body(&mut self, module: &str, name: &str, size: u64, offset: u64) -> u64 {
        let size = size.clamp(2, ARENA_SIZE);
        let start = self.bodies(module, &[name], size);
        off_last_byte(start + offset.min(size - 1), &(start..start + size))
    }

    /// Lays bodies of `size` bytes side by side, and returns the address of the first.
    pub fn bodies(&mut self, module: &str, names: &[&str], size: u64) -> u64 {
        let Placement { arenas, bodies, .. } = &mut *self.placement;
        let key = (module.into(), names.join("\n").into(), size);
        if let Some(&start) = bodies.get(&key) {
            return start;
        }
        if bodies.len() > MAX_REMEMBERED {
            bodies.clear();
            arenas.clear();
        }
        let needed = size * names.len() as u64;
        let arena = arenas.entry(module.into()).or_insert(Arena { mapping: 0, free: 0..0 });
        if arena.free.end - arena.free.start < needed {
            let start = self.trace.reserve_addresses(ARENA_SIZE);
            arena.free = start..start + ARENA_SIZE;
            arena.mapping = self.trace.write_mapping(self.thread, arena.free.clone(), FileOffset(0), module, None);
        }
        let first = arena.free.start;
        for name in names {
            let start = arena.free.start;
            arena.free.start += size;
            self.trace.write_symbol(self.thread, arena.mapping, start..arena.free.start, name);
        }
        bodies.insert(key, first);
        first
    }
}

/// Releases of TraceEvent disagree on whether a symbol holds its last byte.
fn off_last_byte(address: u64, symbol: &Range<u64>) -> u64 {
    address.min(symbol.end - 2).max(symbol.start)
}
