//! Parses the description of an event type, in its V5 and V6 encodings.
//!
//! A field list that cannot be understood is left empty: the events still have a name and a stack.

use crate::model::{EventSchema, Field, FieldKind};
use crate::nettrace::cursor::Cursor;

/// EventSource types nest a few levels at most.
const MAX_NESTING: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    V4,
    /// The field list in V5's optional tag, which can describe arrays.
    V5Tag,
    V6,
}

/// Parses a V4 or V5 metadata payload that starts at the provider's name, after the metadata id.
pub fn parse_v5_metadata(bytes: &[u8]) -> Option<EventSchema> {
    let mut cursor = Cursor::new(bytes);
    let mut schema = EventSchema {
        provider: cursor.utf16z()?,
        id: cursor.u32()?,
        name: cursor.utf16z()?,
        keywords: cursor.u64()?,
        version: cursor.u32()? as u8,
        level: cursor.u32()? as u8,
        ..EventSchema::default()
    };
    if let Some(plain_fields) = fields(&mut cursor, Encoding::V4, 0) {
        schema.fields = plain_fields;
        while read_v5_tag(&mut cursor, &mut schema).is_some() {}
    }
    Some(schema)
}

fn read_v5_tag(cursor: &mut Cursor<'_>, schema: &mut EventSchema) -> Option<()> {
    let (size, kind) = (cursor.u32()?, cursor.u8()?);
    let mut data = Cursor::new(cursor.bytes(size as usize)?);
    match kind {
        1 => schema.opcode = data.u8(),
        2 => schema.fields = fields(&mut data, Encoding::V5Tag, 0).unwrap_or_default(),
        _ => {}
    }
    Some(())
}

/// Parses a V6 metadata row from after its metadata id.
pub fn parse_v6_metadata(mut row: Cursor<'_>) -> Option<EventSchema> {
    let mut schema = EventSchema {
        provider: row.text()?.into_owned(),
        id: row.varuint()? as u32,
        name: row.text()?.into_owned(),
        ..EventSchema::default()
    };
    let mut field_list = row;
    for _ in 0..row.u16()? {
        row.part16()?;
    }
    schema.fields = fields(&mut field_list, Encoding::V6, 0).unwrap_or_default();
    if let Some(mut options) = row.part16() {
        while read_v6_option(&mut options, &mut schema).is_some() {}
    }
    Some(schema)
}

fn read_v6_option(options: &mut Cursor<'_>, schema: &mut EventSchema) -> Option<()> {
    match options.u8()? {
        1 => schema.opcode = Some(options.u8()?),
        3 => schema.keywords = options.u64()?,
        4 | 5 => drop(options.text()?),
        6 => drop((options.text()?, options.text()?)),
        7 => schema.provider_guid = Some(options.array()?),
        8 => schema.level = options.u8()?,
        9 => schema.version = options.u8()?,
        _ => return None,
    }
    Some(())
}

fn fields(cursor: &mut Cursor<'_>, encoding: Encoding, depth: usize) -> Option<Vec<Field>> {
    let count = if encoding == Encoding::V6 { cursor.u16()?.into() } else { cursor.u32()? };
    (0..count).map(|_| field(cursor, encoding, depth)).collect()
}

fn field(cursor: &mut Cursor<'_>, encoding: Encoding, depth: usize) -> Option<Field> {
    match encoding {
        Encoding::V4 => {
            let kind = field_kind(cursor, encoding, depth)?;
            Some(Field::new(cursor.utf16z()?, kind))
        }
        Encoding::V5Tag => {
            let size = cursor.u32()?.checked_sub(4)?;
            let mut part = Cursor::new(cursor.bytes(size as usize)?);
            Some(Field::new(part.utf16z()?, field_kind(&mut part, encoding, depth)?))
        }
        Encoding::V6 => {
            let mut part = cursor.part16()?;
            Some(Field::new(part.text()?, field_kind(&mut part, encoding, depth)?))
        }
    }
}

fn field_kind(cursor: &mut Cursor<'_>, encoding: Encoding, depth: usize) -> Option<FieldKind> {
    if depth >= MAX_NESTING {
        return None;
    }
    let code = if encoding == Encoding::V6 { cursor.u8()?.into() } else { cursor.u32()? };
    let mut element = || field_kind(cursor, encoding, depth + 1).map(Box::new);
    Some(match code {
        1 => FieldKind::Struct(fields(cursor, encoding, depth + 1)?),
        3 => FieldKind::Bool32,
        4 => FieldKind::Utf16Unit,
        5 => FieldKind::I8,
        6 => FieldKind::U8,
        7 => FieldKind::I16,
        8 => FieldKind::U16,
        9 => FieldKind::I32,
        10 => FieldKind::U32,
        11 => FieldKind::I64,
        12 => FieldKind::U64,
        13 => FieldKind::F32,
        14 => FieldKind::F64,
        15 => FieldKind::Decimal,
        16 => FieldKind::DateTime,
        17 => FieldKind::Guid,
        18 => FieldKind::Utf16String,
        19 if encoding != Encoding::V4 => FieldKind::Array(element()?),
        20 => FieldKind::VarInt,
        21 => FieldKind::VarUInt,
        22 => FieldKind::FixedArray(element()?, cursor.u16()?),
        23 => FieldKind::Utf8Unit,
        24 => FieldKind::RelLoc(element()?),
        25 => FieldKind::DataLoc(element()?),
        26 => FieldKind::Bool8,
        _ => return None,
    })
}
