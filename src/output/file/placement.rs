//! Where one process's code lies in the file, which is not always where it lay in memory.
//!
//! TraceEvent names an address once, for all time. So code keeps its real address only if it is the first
//! to have it there. Generated code, and any that reuses a range, gets made-up addresses of its own.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::trace_writer::TraceWriter;
use crate::binary::Symbol;
use crate::model::FileOffset;
use crate::nettrace::writer::ThreadIndex;
use crate::process::RangeMap;
use crate::stacks::Image;

/// TraceEvent passes sizes through 32-bit casts.
const MAX_SIZE: u64 = (1 << 31) - (1 << 24);
const ARENA_SIZE: u64 = 1 << 24;
/// A made-up symbol has a second byte, since releases of TraceEvent disagree on whether a symbol holds its last.
const SLOT_SIZE: u64 = 2;
/// Beyond this many images or modules they are forgotten, and written again when they are next used.
const MAX_REMEMBERED: usize = 4096;

/// An image's mapping in the file.
#[derive(Debug, Clone, Copy)]
struct Placed {
    mapping: u64,
    /// From a real address to the file's.
    shift: u64,
}

/// The made-up address of one name.
#[derive(Clone, Copy)]
pub struct Slot {
    mapping: u64,
    pub address: u64,
}

impl Slot {
    pub fn write_symbol(self, name: &str, thread: ThreadIndex, trace: &mut TraceWriter) {
        trace.write_symbol(thread, self.mapping, self.address..self.address + SLOT_SIZE, name);
    }
}

/// A made-up mapping, which is replaced when it is full.
#[derive(Default)]
pub struct Arena {
    mapping: u64,
    free: Range<u64>,
}

impl Arena {
    pub fn take_slot(&mut self, module: &str, thread: ThreadIndex, trace: &mut TraceWriter) -> Slot {
        if self.free.is_empty() {
            let start = trace.reserve_addresses(ARENA_SIZE);
            self.free = start..start + ARENA_SIZE;
            self.mapping = trace.write_mapping(thread, self.free.clone(), FileOffset(0), module, None);
        }
        let slot = Slot { mapping: self.mapping, address: self.free.start };
        self.free.start += SLOT_SIZE;
        slot
    }
}

/// The mappings and symbols of one process that a file has.
#[derive(Default)]
pub struct Placement {
    taken: RangeMap<()>,
    images: FxHashMap<Arc<Image>, Placed>,
    /// The starts of the symbols in images.
    symbols: FxHashSet<u64>,
    arenas: FxHashMap<Box<str>, Arena>,
}

/// Writes to a trace on behalf of one process.
pub struct Placer<'a> {
    pub placement: &'a mut Placement,
    pub trace: &'a mut TraceWriter,
    pub thread: ThreadIndex,
}

impl Placer<'_> {
    /// Returns the file's address for `address`, which lies in `symbol` if there is one.
    pub fn in_image(&mut self, image: &Arc<Image>, address: u64, symbol: Option<&Symbol>) -> u64 {
        let placed = self.image(image);
        let moved = |address: u64| address.wrapping_add(placed.shift);
        let Some(symbol) = symbol else { return moved(address) };
        let real = image.range_of(symbol);
        let range = moved(real.start)..moved(real.end);
        if self.placement.symbols.insert(range.start) {
            self.trace.write_symbol(self.thread, placed.mapping, range.clone(), &symbol.name);
        }
        // Releases of TraceEvent disagree on whether a symbol holds its last byte.
        moved(address).min(range.end.saturating_sub(2)).max(range.start)
    }

    /// Returns a new address for `name`, in a made-up mapping named `module`.
    pub fn made_up(&mut self, module: &str, name: &str) -> u64 {
        let arenas = &mut self.placement.arenas;
        if arenas.len() > MAX_REMEMBERED {
            arenas.clear();
        }
        let slot = arenas.entry(module.into()).or_default().take_slot(module, self.thread, self.trace);
        slot.write_symbol(name, self.thread, self.trace);
        slot.address
    }

    /// Writes the image's mapping, unless it is there.
    fn image(&mut self, image: &Arc<Image>) -> Placed {
        let Placement { taken, images, symbols, .. } = &mut *self.placement;
        if let Some(&placed) = images.get(image) {
            return placed;
        }
        if images.len() > MAX_REMEMBERED {
            images.clear();
            symbols.clear();
            // Every later image gets made-up addresses, which need no record of what is taken.
            taken.replace(0..u64::MAX, ());
        }
        let size = image.range.end - image.range.start;
        let start = if taken.overlapping(&image.range).next().is_some() {
            self.trace.reserve_addresses(size)
        } else {
            taken.replace(image.range.clone(), ());
            image.range.start
        };
        let range = start..start + size.min(MAX_SIZE);
        let mapping =
            self.trace.write_mapping(self.thread, range, image.offset, &image.path, image.identity.as_deref());
        let placed = Placed { mapping, shift: start.wrapping_sub(image.range.start) };
        images.insert(image.clone(), placed);
        placed
    }
}
