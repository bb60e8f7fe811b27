//! Plain descriptions of what is in a runtime.

use std::fmt;
use std::sync::Arc;

/// The version of a runtime, as in `8.0.15`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// The address of the runtime's record of a type. Every object starts with one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MethodTable(pub u64);

/// The address of the runtime's record of a loaded assembly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Module(pub u64);

/// The address of the runtime's record of a method. All of its tiers share it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MethodDesc(pub u64);

/// What a type's objects look like.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TypeShape {
    pub base_size: u32,
    /// The bytes of each element of an array or a string, and otherwise 0.
    pub component_size: u32,
    pub has_references: bool,
    pub is_array: bool,
    pub is_value_type: bool,
    /// The filler that the collector puts in gaps.
    pub is_free: bool,
    pub is_collectible: bool,
    pub parent: Option<MethodTable>,
}

/// A field of a type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub name: Arc<str>,
    /// From the end of the object's `MethodTable` pointer, or from the base of the type's statics.
    pub offset: u32,
    /// A `CorElementType`.
    pub element_type: u8,
    pub is_static: bool,
    pub is_thread_static: bool,
}

/// One body that the JIT compiled, with its funclets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CompiledMethod {
    pub start: u64,
    pub size: u32,
    pub method: MethodDesc,
    /// The address of its `RealCodeHeader`.
    pub header: u64,
    /// It is a dynamic method or in a collectible assembly, so its address may be reused.
    pub can_be_freed: bool,
}
