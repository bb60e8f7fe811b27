//! Puts right the payloads in which an EventSource gives a field another width than it declares.
//!
//! A self-describing event has booleans of one byte. In the other format, a small enum takes four bytes, and a
//! `byte[]` has a 32-bit count. Nothing in the description says which holds, so each reading is tried. The one is
//! taken that uses up the payload exactly, and in which every boolean is 0 or 1 and every enum fits its type.

use crate::model::{Field, FieldKind};
use crate::nettrace::cursor::Cursor;

/// Only this many of an event's small numbers may turn out to be enums.
const MAX_SMALL_NUMBERS: usize = 6;
/// More values than a payload of 64 KB has bytes.
const MAX_STEPS: usize = 1 << 17;

/// A guess at how a payload departs from its description.
#[derive(Debug, Default, Clone, Copy)]
struct Reading {
    has_narrow_bools: bool,
    has_wide_byte_counts: bool,
    /// A bit for each small number, in their order, that takes four bytes.
    wide_numbers: u32,
}

/// Whether any of these fields is of a kind whose width can differ from its description.
fn may_differ_from_description(fields: &[Field]) -> bool {
    fields.iter().any(|field| may_differ(&field.kind))
}

fn may_differ(kind: &FieldKind) -> bool {
    match kind {
        FieldKind::Struct(fields) => may_differ_from_description(fields),
        FieldKind::Array(element) => may_differ(element),
        kind => *kind == FieldKind::Bool32 || is_small_number(kind),
    }
}

fn is_small_number(kind: &FieldKind) -> bool {
    matches!(kind, FieldKind::I8 | FieldKind::U8 | FieldKind::I16 | FieldKind::U16)
}

/// The payload with the widths that `fields` declare. `None` if it has them already, or if no reading fits it.
pub fn conform(fields: &[Field], payload: &[u8]) -> Option<Vec<u8>> {
    if !may_differ_from_description(fields) || rewrite(fields, payload, Reading::default()).is_some() {
        return None;
    }
    let small_numbers = fields.iter().filter(|field| is_small_number(&field.kind)).count().min(MAX_SMALL_NUMBERS);
    let self_describing = Reading { has_narrow_bools: true, ..Reading::default() };
    let from_manifest = (0..1 << small_numbers).map(|wide_numbers| Reading {
        has_wide_byte_counts: true,
        wide_numbers,
        ..Reading::default()
    });
    [self_describing].into_iter().chain(from_manifest).find_map(|reading| rewrite(fields, payload, reading))
}

/// `None` if the payload does not bear this reading out.
fn rewrite(fields: &[Field], payload: &[u8], reading: Reading) -> Option<Vec<u8>> {
    let output = Vec::with_capacity(payload.len());
    let mut rewriter = Rewriter { reading, input: Cursor::new(payload), output, steps_left: MAX_STEPS };
    let mut wide_numbers = reading.wide_numbers;
    for field in fields {
        let mut is_wide = false;
        if is_small_number(&field.kind) {
            is_wide = wide_numbers & 1 == 1;
            wide_numbers >>= 1;
        }
        if is_wide {
            rewriter.narrow_number(&field.kind)?;
        } else {
            rewriter.value(&field.kind)?;
        }
    }
    rewriter.input.is_empty().then_some(rewriter.output)
}

/// Copies a payload, field by field.
struct Rewriter<'a> {
    reading: Reading,
    input: Cursor<'a>,
    output: Vec<u8>,
    steps_left: usize,
}

impl Rewriter<'_> {
    fn value(&mut self, kind: &FieldKind) -> Option<()> {
        use FieldKind::*;
        self.steps_left = self.steps_left.checked_sub(1)?;
        match kind {
            Struct(fields) => {
                for field in fields {
                    self.value(&field.kind)?;
                }
                Some(())
            }
            Array(element) => self.array(element),
            Bool32 => self.boolean(),
            Bool8 | Utf8Unit | I8 | U8 => self.copy(1),
            Utf16Unit | I16 | U16 => self.copy(2),
            I32 | U32 | F32 => self.copy(4),
            I64 | U64 | F64 | Decimal | DateTime => self.copy(8),
            Guid => self.copy(16),
            Utf16String => {
                let units = self.input.rest().chunks_exact(2).position(|unit| unit == [0, 0])?;
                self.copy(2 * units + 2)
            }
            // No EventSource writes these.
            VarInt | VarUInt | FixedArray(..) | RelLoc(_) | DataLoc(_) => None,
        }
    }

    fn array(&mut self, element: &FieldKind) -> Option<()> {
        let is_wide = self.reading.has_wide_byte_counts && *element == FieldKind::U8;
        let count = if is_wide { u16::try_from(self.input.u32()?).ok()? } else { self.input.u16()? };
        self.output.extend(count.to_le_bytes());
        for _ in 0..count {
            self.value(element)?;
        }
        Some(())
    }

    fn boolean(&mut self) -> Option<()> {
        let value = if self.reading.has_narrow_bools { self.input.u8()?.into() } else { self.input.u32()? };
        self.output.extend(value.to_le_bytes());
        (value <= 1).then_some(())
    }

    fn narrow_number(&mut self, kind: &FieldKind) -> Option<()> {
        let value = self.input.i32()?;
        match kind {
            FieldKind::I8 => self.output.extend(i8::try_from(value).ok()?.to_le_bytes()),
            FieldKind::U8 => self.output.push(u8::try_from(value).ok()?),
            FieldKind::I16 => self.output.extend(i16::try_from(value).ok()?.to_le_bytes()),
            _ => self.output.extend(u16::try_from(value).ok()?.to_le_bytes()),
        }
        Some(())
    }

    fn copy(&mut self, count: usize) -> Option<()> {
        self.output.extend(self.input.bytes(count)?);
        Some(())
    }
}
