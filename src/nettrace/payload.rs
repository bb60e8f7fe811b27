//! Decodes an event's payload by the fields that its schema declares.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use serde::ser::{Serialize, Serializer};

use super::cursor::{Cursor, utf16};
use crate::model::{Field, FieldKind, Guid};

/// Arrays of empty structs take no bytes, so the payload's size alone does not bound the result.
const MAX_VALUES: usize = 1 << 18;

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'schema> {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    /// Also dates, GUIDs and decimals, in their usual spelling.
    Text(String),
    List(Vec<Value<'schema>>),
    Struct(Vec<(&'schema str, Value<'schema>)>),
}

impl<'schema> Value<'schema> {
    /// The field of this name, here or in a struct within.
    pub fn field(&self, name: &str) -> Option<&Value<'schema>> {
        let Value::Struct(fields) = self else { return None };
        let own = fields.iter().find(|(own, _)| *own == name).map(|(_, value)| value);
        own.or_else(|| fields.iter().find_map(|(_, value)| value.field(name)))
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Value::Signed(value) => Some(value as f64),
            Value::Unsigned(value) => Some(value as f64),
            Value::Float(value) => Some(value),
            _ => None,
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Bool(value) => write!(out, "{value}"),
            Value::Signed(value) => write!(out, "{value}"),
            Value::Unsigned(value) => write!(out, "{value}"),
            Value::Float(value) => write!(out, "{value}"),
            Value::Text(text) => write!(out, "\"{text}\""),
            Value::List(items) => write!(out, "[{}]", items.iter().map(Value::to_string).collect::<Vec<_>>().join(" ")),
            Value::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
                write!(out, "{{{}}}", fields.join(" "))
            }
        }
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Bool(value) => out.serialize_bool(*value),
            Value::Signed(value) => out.serialize_i64(*value),
            Value::Unsigned(value) => out.serialize_u64(*value),
            Value::Float(value) => out.serialize_f64(*value),
            Value::Text(text) => out.serialize_str(text),
            Value::List(items) => out.collect_seq(items),
            Value::Struct(fields) => out.collect_map(fields.iter().map(|(name, value)| (name, value))),
        }
    }
}

/// The payload as a [`Value::Struct`], or `None` if it does not fit the fields.
///
/// EventSource's metadata does not say that self-describing events have 1-byte booleans, nor that a
/// `byte[]` argument has a 32-bit count. The reading that uses up the payload exactly is taken.
pub fn decode<'schema>(fields: &'schema [Field], payload: &[u8]) -> Option<Value<'schema>> {
    let mut loose_fit = None;
    for (narrow_bools, wide_byte_counts) in [(false, false), (true, false), (false, true)] {
        let mut decoder = Decoder { narrow_bools, wide_byte_counts, ..Decoder::new(payload) };
        match decoder.fields(fields) {
            Some(value) if decoder.cursor.is_empty() => return Some(value),
            value => loose_fit = loose_fit.or(value),
        }
    }
    loose_fit
}

/// As many of the fields as the payload holds, for a layout that grew from version to version.
pub fn decode_leading<'schema>(fields: &'schema [Field], payload: &[u8]) -> Value<'schema> {
    let mut decoder = Decoder::new(payload);
    Value::Struct(fields.iter().map_while(|field| Some((field.name.as_str(), decoder.value(&field.kind)?))).collect())
}

struct Decoder<'a> {
    payload: &'a [u8],
    cursor: Cursor<'a>,
    values_left: usize,
    narrow_bools: bool,
    wide_byte_counts: bool,
}

impl Decoder<'_> {
    fn new(payload: &[u8]) -> Decoder<'_> {
        let cursor = Cursor::new(payload);
        Decoder { payload, cursor, values_left: MAX_VALUES, narrow_bools: false, wide_byte_counts: false }
    }

    fn fields<'s>(&mut self, fields: &'s [Field]) -> Option<Value<'s>> {
        let values = fields.iter().map(|field| Some((field.name.as_str(), self.value(&field.kind)?)));
        values.collect::<Option<_>>().map(Value::Struct)
    }

    fn value<'s>(&mut self, kind: &'s FieldKind) -> Option<Value<'s>> {
        self.values_left = self.values_left.checked_sub(1)?;
        let cursor = &mut self.cursor;
        Some(match kind {
            FieldKind::Struct(fields) => self.fields(fields)?,
            FieldKind::Bool32 if !self.narrow_bools => Value::Bool(cursor.u32()? != 0),
            FieldKind::Bool32 | FieldKind::Bool8 => Value::Bool(cursor.u8()? != 0),
            FieldKind::Utf16Unit | FieldKind::Utf8Unit => self.elements(kind, 1)?,
            FieldKind::I8 => Value::Signed(cursor.i8()?.into()),
            FieldKind::I16 => Value::Signed(cursor.i16()?.into()),
            FieldKind::I32 => Value::Signed(cursor.i32()?.into()),
            FieldKind::I64 => Value::Signed(cursor.i64()?),
            FieldKind::VarInt => Value::Signed(cursor.varint()?),
            FieldKind::U8 => Value::Unsigned(cursor.u8()?.into()),
            FieldKind::U16 => Value::Unsigned(cursor.u16()?.into()),
            FieldKind::U32 => Value::Unsigned(cursor.u32()?.into()),
            FieldKind::U64 => Value::Unsigned(cursor.u64()?),
            FieldKind::VarUInt => Value::Unsigned(cursor.varuint()?),
            // Through text, so that 0.1 does not become 0.10000000149011612.
            FieldKind::F32 => Value::Float(cursor.f32()?.to_string().parse().ok()?),
            FieldKind::F64 => Value::Float(cursor.f64()?),
            FieldKind::Decimal => Value::Text(decimal_text(cursor.u32()?, cursor.u32()?, cursor.u64()?)),
            FieldKind::DateTime => file_time(cursor.u64()?),
            FieldKind::Guid => Value::Text(guid_text(&cursor.array()?)),
            FieldKind::Utf16String => Value::Text(cursor.utf16z()?),
            FieldKind::Array(element) => {
                let is_wide = self.wide_byte_counts && **element == FieldKind::U8;
                let count = if is_wide { cursor.u32()? } else { cursor.u16()?.into() };
                self.elements(element, count as usize)?
            }
            FieldKind::FixedArray(element, count) => self.elements(element, (*count).into())?,
            FieldKind::RelLoc(element) | FieldKind::DataLoc(element) => {
                let (offset, size) = (usize::from(cursor.u16()?), usize::from(cursor.u16()?));
                let base = if matches!(kind, FieldKind::RelLoc(_)) { cursor.rest() } else { self.payload };
                let after_field = std::mem::replace(cursor, Cursor::new(base.get(offset..offset + size)?));
                let value = self.all_elements(element);
                self.cursor = after_field;
                value?
            }
        })
    }

    fn elements<'s>(&mut self, kind: &'s FieldKind, count: usize) -> Option<Value<'s>> {
        let text = match kind {
            FieldKind::Utf8Unit => String::from_utf8_lossy(self.cursor.bytes(count)?).into_owned(),
            FieldKind::Utf16Unit => utf16(self.cursor.bytes(2 * count)?),
            _ => return (0..count).map(|_| self.value(kind)).collect::<Option<_>>().map(Value::List),
        };
        self.values_left = self.values_left.checked_sub(count)?;
        // The kernel's character arrays hold whatever was there before, after their NUL.
        Some(Value::Text(text.split('\0').next().unwrap_or_default().to_owned()))
    }

    fn all_elements<'s>(&mut self, kind: &'s FieldKind) -> Option<Value<'s>> {
        let size = self.cursor.rest().len();
        match kind {
            FieldKind::Utf8Unit => self.elements(kind, size),
            FieldKind::Utf16Unit => self.elements(kind, size / 2),
            _ => {
                let mut items = Vec::new();
                while !self.cursor.is_empty() {
                    items.push(self.value(kind)?);
                }
                Some(Value::List(items))
            }
        }
    }
}

pub fn guid_text(guid: &Guid) -> String {
    let hex = |order: &[usize]| order.iter().map(|&at| format!("{:02x}", guid[at])).collect::<String>();
    [hex(&[3, 2, 1, 0]), hex(&[5, 4]), hex(&[7, 6]), hex(&[8, 9]), hex(&[10, 11, 12, 13, 14, 15])].join("-")
}

/// `System.Decimal`: a sign and a scale, then 96 bits of digits.
fn decimal_text(flags: u32, high: u32, low: u64) -> String {
    let scale = (flags >> 16 & 0xff) as usize;
    let digits = format!("{:01$}", u128::from(high) << 64 | u128::from(low), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{}{whole}{}{fraction}", if flags >> 31 == 1 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

/// A Windows FILETIME, as a date if it lies between 1970 and 9999.
fn file_time(ticks: u64) -> Value<'static> {
    const UNIX_EPOCH_TICKS: u64 = 116_444_736_000_000_000;
    const YEAR_10000_TICKS: u64 = 2_650_467_744_000_000_000;
    if !(UNIX_EPOCH_TICKS..YEAR_10000_TICKS).contains(&ticks) {
        return Value::Unsigned(ticks);
    }
    let time = UNIX_EPOCH + Duration::from_micros((ticks - UNIX_EPOCH_TICKS) / 10);
    Value::Text(humantime::format_rfc3339_micros(time).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use FieldKind::*;

    fn shown(kinds: &[FieldKind], payload: &[u8]) -> Option<String> {
        let fields: Vec<_> = kinds.iter().zip('a'..).map(|(kind, name)| Field::new(name, kind.clone())).collect();
        decode(&fields, payload).map(|value| value.to_string())
    }

    #[test]
    fn numbers_and_text_are_read_in_order() {
        let payload = [0xff, 0xac, 0x02, 0x03, b'Z', 0, 0xeb, 0, 0, 0, b'o', b'k', 0, b'x'];
        let kinds = [I8, VarUInt, VarInt, Utf16String, FixedArray(Box::new(Utf8Unit), 4)];
        assert_eq!(shown(&kinds, &payload).unwrap(), r#"{a=-1 b=300 c=-2 d="Zë" e="ok"}"#);
        assert_eq!(shown(&kinds, &payload[..13]), None);
    }

    #[test]
    fn located_arrays_count_from_the_payload_or_the_field() {
        let payload = [8, 0, 2, 0, 2, 0, 4, 0, b'h', b'i', 1, 0, 2, 0];
        assert_eq!(
            shown(&[DataLoc(Box::new(Utf8Unit)), RelLoc(Box::new(U16))], &payload).unwrap(),
            r#"{a="hi" b=[1 2]}"#
        );
    }

    #[test]
    fn event_source_widths_are_told_by_the_size() {
        assert_eq!(shown(&[Bool32, U8], &[1, 0, 0, 0, 7]).unwrap(), "{a=true b=7}");
        assert_eq!(shown(&[Bool32, U8], &[1, 7]).unwrap(), "{a=true b=7}");
        assert_eq!(shown(&[Array(Box::new(U8))], &[2, 0, 0, 0, 5, 6]).unwrap(), "{a=[5 6]}");
    }

    #[test]
    fn decimals_and_dates_are_spelled_out() {
        assert_eq!(decimal_text(0x8003_0000, 0, 50), "-0.050");
        assert_eq!(file_time(116_444_736_010_000_000).as_text(), Some("1970-01-01T00:00:01.000000Z"));
    }

    #[test]
    fn endless_empty_elements_are_refused() {
        let many = |kind| FixedArray(Box::new(kind), u16::MAX);
        assert_eq!(shown(&[many(many(many(Struct(Vec::new()))))], &[]), None);
    }
}
