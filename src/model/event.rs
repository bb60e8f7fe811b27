//! The description of an event type, as NetTrace metadata gives it.

use serde::{Deserialize, Serialize};

pub type Guid = [u8; 16];

/// A type of event: its provider, its name and the fields of its payload.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EventSchema {
    pub provider: String,
    pub provider_guid: Option<Guid>,
    pub id: u32,
    /// Empty for the CLR's native events, whose layouts readers know by id and version.
    pub name: String,
    pub keywords: u64,
    pub version: u8,
    pub level: u8,
    pub opcode: Option<u8>,
    pub fields: Vec<Field>,
}

/// A named part of a payload.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub kind: FieldKind,
}

impl Field {
    pub fn new(name: impl Into<String>, kind: FieldKind) -> Field {
        Field { name: name.into(), kind }
    }
}

/// How a field is encoded.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FieldKind {
    Struct(Vec<Field>),
    Bool32,
    Bool8,
    Utf16Unit,
    Utf8Unit,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
    Decimal,
    DateTime,
    Guid,
    /// UTF-16 text closed by a NUL.
    Utf16String,
    VarInt,
    VarUInt,
    /// A 16-bit count, then the elements.
    Array(Box<FieldKind>),
    FixedArray(Box<FieldKind>, u16),
    RelLoc(Box<FieldKind>),
    DataLoc(Box<FieldKind>),
}

/// The ids that tie an event to a request. All zeros means none.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Activity {
    pub id: Guid,
    pub related_id: Guid,
}
