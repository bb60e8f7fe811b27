//! Decodes an event's payload by the fields that its schema declares.

mod widths;

use std::borrow::Cow;
use std::fmt;

use serde::ser::{Serialize, Serializer};

use self::widths::conform;
use super::cursor::{Cursor, utf16};
use crate::model::{Field, FieldKind, Guid};

/// Arrays of empty structs take no bytes, so the payload's size alone does not bound the result.
const MAX_VALUES: usize = 1 << 18;

/// A decoded field.
#[derive(Debug, Clone, PartialEq)]
pub enum Value<'schema> {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    /// Also dates and GUIDs, in their usual spelling.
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
pub fn decode<'schema>(fields: &'schema [Field], payload: &[u8]) -> Option<Value<'schema>> {
    Decoder::new(&conformed(fields, payload)).fields(fields)
}

/// The payload with each field at the width that it declares, so that any reader can decode it.
pub fn conformed<'a>(fields: &[Field], payload: &'a [u8]) -> Cow<'a, [u8]> {
    conform(fields, payload).map_or(Cow::Borrowed(payload), Cow::Owned)
}

/// As many of the fields as the payload holds, for a layout that grew from version to version.
pub fn decode_leading<'schema>(fields: &'schema [Field], payload: &[u8]) -> Value<'schema> {
    let mut decoder = Decoder::new(payload);
    Value::Struct(fields.iter().map_while(|field| Some((field.name.as_str(), decoder.value(&field.kind)?))).collect())
}

/// Reads values off a payload, up to a bounded number.
struct Decoder<'a> {
    payload: &'a [u8],
    cursor: Cursor<'a>,
    values_left: usize,
}

impl Decoder<'_> {
    fn new(payload: &[u8]) -> Decoder<'_> {
        Decoder { payload, cursor: Cursor::new(payload), values_left: MAX_VALUES }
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
            FieldKind::Bool32 => Value::Bool(cursor.u32()? != 0),
            FieldKind::Bool8 => Value::Bool(cursor.u8()? != 0),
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
            // An EventSource declares a decimal, and writes it as a double.
            FieldKind::F64 | FieldKind::Decimal => Value::Float(cursor.f64()?),
            FieldKind::DateTime => file_time(cursor.u64()?),
            FieldKind::Guid => Value::Text(guid_text(&cursor.array()?)),
            FieldKind::Utf16String => Value::Text(cursor.utf16z()?),
            FieldKind::Array(element) => {
                let count = cursor.u16()?;
                self.elements(element, count.into())?
            }
            FieldKind::FixedArray(element, count) => self.elements(element, (*count).into())?,
            FieldKind::RelLoc(element) | FieldKind::DataLoc(element) => {
                let offset = usize::from(cursor.u16()?);
                let size = usize::from(cursor.u16()?);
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

/// A Windows FILETIME, as a date if it lies before the year 10000.
fn file_time(ticks: u64) -> Value<'static> {
    const MICROSECONDS_BEFORE_1970: i64 = 11_644_473_600_000_000;
    match jiff::Timestamp::from_microsecond((ticks / 10).cast_signed() - MICROSECONDS_BEFORE_1970) {
        Ok(time) => Value::Text(format!("{time:.6}")),
        Err(_) => Value::Unsigned(ticks),
    }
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
    fn a_text_that_could_pass_for_the_rest_of_a_bool_is_still_a_text() {
        let payload = b"\x01\0e\0n\0d\0\0\0";
        assert_eq!(shown(&[Bool32, Bool32, Utf16String], payload).unwrap(), r#"{a=true b=false c="end"}"#);
    }

    #[test]
    fn a_small_enum_takes_four_bytes_and_a_small_number_its_own() {
        assert_eq!(shown(&[U8, U8, Utf16String], b"\x07\x02\0\0\0x\0\0\0").unwrap(), r#"{a=7 b=2 c="x"}"#);
        assert_eq!(shown(&[I16, U8], b"\xfe\xff\xff\xff\x09").unwrap(), "{a=-2 b=9}");
    }

    #[test]
    fn decimals_and_dates_are_spelled_out() {
        assert_eq!(shown(&[Decimal], &1.5_f64.to_le_bytes()).unwrap(), "{a=1.5}");
        assert_eq!(file_time(116_302_906_200_000_000).as_text(), Some("1969-07-20T20:17:00.000000Z"));
        assert_eq!(file_time(116_444_736_010_000_000).as_text(), Some("1970-01-01T00:00:01.000000Z"));
    }

    #[test]
    fn endless_empty_elements_are_refused() {
        let many = |kind| FixedArray(Box::new(kind), u16::MAX);
        assert_eq!(shown(&[many(many(many(Struct(Vec::new()))))], &[]), None);
    }
}
