//! Encodes the description of an event type, using only what TraceEvent 3.1.23 knows.

use super::{put_str, put_varint};
use crate::model::{EventSchema, Field, FieldKind};

pub fn row(id: u32, schema: &EventSchema) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    sized(&mut out, |out| {
        put_varint(out, id.into());
        put_str(out, &schema.provider);
        put_varint(out, schema.id.into());
        put_str(out, &schema.name);
        // A type that a reader refuses would cost it the whole file, so the fields go instead.
        let is_readable = schema.fields.iter().all(|field| is_readable(&field.kind));
        put_fields(out, if is_readable { &schema.fields } else { &[] })?;
        sized(out, |out| {
            out.extend(schema.opcode.iter().flat_map(|&opcode| [1, opcode]));
            out.push(3);
            out.extend(schema.keywords.to_le_bytes());
            if let Some(guid) = schema.provider_guid {
                out.push(7);
                out.extend(guid);
            }
            out.extend([8, schema.level, 9, schema.version]);
            Some(())
        })
    })?;
    Some(out)
}

/// Puts a 16-bit size before whatever `fill` writes.
fn sized(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<()> {
    out.extend([0, 0]);
    let start = out.len();
    fill(out)?;
    let size = u16::try_from(out.len() - start).ok()?;
    out[start - 2..start].copy_from_slice(&size.to_le_bytes());
    Some(())
}

fn put_fields(out: &mut Vec<u8>, fields: &[Field]) -> Option<()> {
    out.extend(u16::try_from(fields.len()).ok()?.to_le_bytes());
    fields.iter().try_for_each(|field| {
        sized(out, |out| {
            put_str(out, &field.name);
            put_kind(out, &field.kind)
        })
    })
}

fn put_kind(out: &mut Vec<u8>, kind: &FieldKind) -> Option<()> {
    out.push(code(kind));
    match kind {
        FieldKind::Struct(fields) => put_fields(out, fields),
        FieldKind::Array(element) | FieldKind::RelLoc(element) | FieldKind::DataLoc(element) => put_kind(out, element),
        FieldKind::FixedArray(element, count) => put_kind(out, element).map(|()| out.extend(count.to_le_bytes())),
        _ => Some(()),
    }
}

fn code(kind: &FieldKind) -> u8 {
    match kind {
        FieldKind::Struct(_) => 1,
        FieldKind::Bool32 => 3,
        FieldKind::Utf16Unit => 4,
        FieldKind::I8 => 5,
        FieldKind::U8 | FieldKind::Bool8 => 6,
        FieldKind::I16 => 7,
        FieldKind::U16 => 8,
        FieldKind::I32 => 9,
        FieldKind::U32 => 10,
        FieldKind::I64 => 11,
        FieldKind::U64 => 12,
        FieldKind::F32 => 13,
        FieldKind::F64 => 14,
        FieldKind::Decimal => 15,
        FieldKind::DateTime => 16,
        FieldKind::Guid => 17,
        FieldKind::Utf16String => 18,
        FieldKind::Array(_) => 19,
        FieldKind::VarInt => 20,
        FieldKind::VarUInt => 21,
        FieldKind::FixedArray(..) => 22,
        FieldKind::Utf8Unit => 23,
        FieldKind::RelLoc(_) => 24,
        FieldKind::DataLoc(_) => 25,
    }
}

fn is_readable(kind: &FieldKind) -> bool {
    let is_plain = |element: &FieldKind| matches!(code(element), 3..=17 | 23);
    match kind {
        FieldKind::Struct(fields) => fields.iter().all(|field| is_readable(&field.kind)),
        FieldKind::Array(element) => is_readable(element),
        FieldKind::FixedArray(element, count) => is_plain(element) && *count <= 2048,
        FieldKind::RelLoc(element) | FieldKind::DataLoc(element) => is_plain(element),
        _ => true,
    }
}
