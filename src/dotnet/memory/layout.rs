//! Where the runtime's fields and globals lie.

use rustc_hash::FxHashMap;

/// The name under which the contract descriptor gives a type's size.
pub const SIZE: &str = "!";

/// Offsets and globals, by the names of the runtime's contract descriptor.
#[derive(Default, Clone)]
pub struct Layout {
    types: FxHashMap<Box<str>, FxHashMap<Box<str>, u32>>,
    pub globals: FxHashMap<Box<str>, u64>,
    /// The version of each algorithm that the runtime promises to readers.
    pub contracts: FxHashMap<Box<str>, u64>,
}

impl Layout {
    pub fn offset(&self, name: &str, field: &str) -> Option<u32> {
        self.types.get(name)?.get(field).copied()
    }

    pub fn set(&mut self, name: &str, field: &str, offset: u32) {
        self.types.entry(name.into()).or_default().insert(field.into(), offset);
    }
}
