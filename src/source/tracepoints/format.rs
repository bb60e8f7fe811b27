//! Reads a tracepoint's `format` file, and re-encodes its records as NetTrace payloads.
//!
//! Any program can declare a user event and write its records, so neither is trusted.

use crate::model::{Field, FieldKind};

/// The kernel's records hold 8 KiB at most, and text doubles as UTF-16. Only fields that overlap go beyond this.
const MAX_PAYLOAD_BYTES: usize = 32 << 10;
/// Real tracepoints have a few dozen.
const MAX_FIELDS: usize = 512;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FormatError {
    #[error("its format has no ID")]
    NoId,
    #[error("its format has a line that makes no sense: {0}")]
    BadField(String),
    #[error("it has over {MAX_FIELDS} fields")]
    TooManyFields,
}

#[derive(Debug)]
pub struct Format {
    pub id: u16,
    slots: Vec<Slot>,
}

#[derive(Debug)]
struct Slot {
    name: String,
    place: Place,
    shape: Shape,
}

#[derive(Debug, Clone, Copy)]
enum Place {
    Inline {
        offset: usize,
        size: usize,
    },
    /// All the rest of the record.
    Tail {
        offset: usize,
    },
    /// At `offset` lie a 16-bit position and a 16-bit length. The position counts from `origin`.
    Located {
        offset: usize,
        origin: usize,
    },
}

#[derive(Debug, Clone, Copy)]
enum Shape {
    Number(Integer),
    Array(Integer),
    Text,
}

#[derive(Debug, Clone, Copy)]
struct Integer {
    size: usize,
    is_signed: bool,
}

const BYTE: Integer = Integer { size: 1, is_signed: false };

impl Format {
    pub fn parse(text: &str) -> Result<Format, FormatError> {
        let id =
            text.lines().find_map(|line| line.strip_prefix("ID:")?.trim().parse().ok()).ok_or(FormatError::NoId)?;
        let mut slots = Vec::new();
        for line in text.lines().take_while(|line| !line.starts_with("print fmt:")).map(str::trim) {
            let Some(field) = line.strip_prefix("field:") else { continue };
            let slot = Slot::parse(field).ok_or_else(|| FormatError::BadField(line.chars().take(120).collect()))?;
            // The row in the trace gives the type and the thread.
            if !matches!(slot.place, Place::Inline { offset: ..8, .. }) || !slot.name.starts_with("common_") {
                slots.push(slot);
            }
            if slots.len() > MAX_FIELDS {
                return Err(FormatError::TooManyFields);
            }
        }
        // An EventHeader event declares its header alone. What follows describes itself, and is kept as it is.
        if let [first, .., Slot { place: Place::Inline { offset, size }, .. }] = &slots[..]
            && first.name == "eventheader_flags"
        {
            slots.push(Slot {
                name: "data".into(),
                place: Place::Tail { offset: offset + size },
                shape: Shape::Array(BYTE),
            });
        }
        Ok(Format { id, slots })
    }

    pub fn fields(&self) -> Vec<Field> {
        let kind = |shape| match shape {
            Shape::Number(integer) => integer.kind(),
            Shape::Array(integer) => FieldKind::Array(Box::new(integer.kind())),
            Shape::Text => FieldKind::Utf16String,
        };
        self.slots.iter().map(|slot| Field::new(&slot.name, kind(slot.shape))).collect()
    }

    /// The payload that goes with [`Format::fields`]. `None` if the record does not fit its format.
    pub fn encode(&self, record: &[u8]) -> Option<Vec<u8>> {
        let mut payload = Vec::with_capacity(2 * record.len());
        for slot in &self.slots {
            let bytes = slot.place.bytes(record)?;
            match slot.shape {
                Shape::Number(integer) => payload.extend_from_slice(bytes.get(..integer.size)?),
                Shape::Array(integer) => {
                    let count = bytes.len() / integer.size;
                    payload.extend(u16::try_from(count).ok()?.to_le_bytes());
                    payload.extend_from_slice(&bytes[..count * integer.size]);
                }
                Shape::Text => {
                    let text = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?);
                    payload.extend(text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes));
                }
            }
            if payload.len() > MAX_PAYLOAD_BYTES {
                return None;
            }
        }
        Some(payload)
    }
}

impl Slot {
    /// Reads a line such as `char comm[16]; offset:8; size:16; signed:0;`.
    fn parse(line: &str) -> Option<Slot> {
        let (declaration, attributes) = line.split_once(';')?;
        let attribute = |key: &str| {
            attributes.split(';').find_map(|part| part.trim().strip_prefix(key)?.parse::<u16>().ok()).map(usize::from)
        };
        let (offset, size, is_signed) = (attribute("offset:")?, attribute("size:")?, attribute("signed:") == Some(1));

        // The brackets stand after the type or after the name, and may hold an expression.
        let (plain, length) = match (declaration.split_once('['), declaration.rsplit_once(']')) {
            (Some((before, rest)), Some((_, after))) => (format!("{before} {after}"), Some(rest.split_once(']')?.0)),
            _ => (declaration.to_owned(), None),
        };
        let (c_type, name) = plain.trim().rsplit_once(' ')?;
        let (c_type, place) = match c_type.trim().split_once(' ') {
            Some(("__data_loc", c_type)) => (c_type, Place::Located { offset, origin: 0 }),
            Some(("__rel_loc", c_type)) => (c_type, Place::Located { offset, origin: offset + 4 }),
            _ if size == 0 => (c_type, Place::Tail { offset }),
            _ => (c_type, Place::Inline { offset, size }),
        };
        let c_type = c_type.trim().trim_start_matches("const ");
        let declared = Integer::named(c_type);

        let is_single = length.is_none() && matches!(place, Place::Inline { .. });
        let is_struct = (c_type.starts_with("struct ") || c_type.starts_with("union ")) && !c_type.ends_with('*');
        let shape = if is_single && !is_struct {
            // Every argument of a system call fills eight unsigned bytes, whatever its type.
            let narrower = declared.filter(|declared| declared.size < size);
            narrower.or(Integer::sized(size, is_signed)).map_or(Shape::Array(BYTE), Shape::Number)
        } else if c_type == "char" {
            Shape::Text
        } else {
            let count =
                length.and_then(|length| length.parse().ok()).filter(|&count| size.checked_rem(count) == Some(0));
            let measured = count.and_then(|count| Integer::sized(size / count, is_signed));
            Shape::Array(declared.or(measured).unwrap_or(BYTE))
        };
        Some(Slot { name: name.to_owned(), place, shape })
    }
}

impl Place {
    fn bytes(self, record: &[u8]) -> Option<&[u8]> {
        let (offset, size) = match self {
            Place::Tail { offset } => return record.get(offset..),
            Place::Inline { offset, size } => (offset, size),
            Place::Located { offset, origin } => {
                let location = u32::from_le_bytes(*record.get(offset..)?.first_chunk()?) as usize;
                (origin + (location & 0xffff), location >> 16)
            }
        };
        record.get(offset..offset + size)
    }
}

impl Integer {
    fn sized(size: usize, is_signed: bool) -> Option<Integer> {
        matches!(size, 1 | 2 | 4 | 8).then_some(Integer { size, is_signed })
    }

    fn named(c_type: &str) -> Option<Integer> {
        let (size, is_signed) = match c_type.trim_start_matches("__") {
            "u8" | "uint8_t" | "unsigned char" | "bool" => (1, false),
            "s8" | "int8_t" | "signed char" => (1, true),
            "u16" | "uint16_t" | "unsigned short" | "umode_t" => (2, false),
            "s16" | "int16_t" | "short" => (2, true),
            "u32" | "uint32_t" | "unsigned int" | "unsigned" | "uid_t" | "gid_t" => (4, false),
            "s32" | "int32_t" | "int" | "pid_t" | "clockid_t" => (4, true),
            "u64" | "uint64_t" | "unsigned long" | "unsigned long long" | "size_t" | "cpumask_t" => (8, false),
            "s64" | "int64_t" | "long" | "long long" => (8, true),
            _ => return None,
        };
        Some(Integer { size, is_signed })
    }

    fn kind(self) -> FieldKind {
        match (self.size, self.is_signed) {
            (1, false) => FieldKind::U8,
            (1, true) => FieldKind::I8,
            (2, false) => FieldKind::U16,
            (2, true) => FieldKind::I16,
            (4, false) => FieldKind::U32,
            (4, true) => FieldKind::I32,
            (_, false) => FieldKind::U64,
            (_, true) => FieldKind::I64,
        }
    }
}

/// The input is a format, a NUL, and a record.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    let mut parts = data.splitn(2, |&byte| byte == 0);
    if let Ok(format) = Format::parse(&String::from_utf8_lossy(parts.next().unwrap_or_default())) {
        assert!(format.fields().len() <= MAX_FIELDS + 1);
        let payload = format.encode(parts.next().unwrap_or_default());
        assert!(payload.is_none_or(|payload| payload.len() <= MAX_PAYLOAD_BYTES));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn text_of(fields: &[(&str, usize, usize)]) -> String {
        let line = |(declaration, offset, size): &(&str, usize, usize)| {
            format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:0;\n")
        };
        let lines: String = [("unsigned short common_type", 0, 2)].iter().chain(fields).map(line).collect();
        format!("name: test\nID: 7\nformat:\n{lines}\nprint fmt: \"\nfield:\"\n")
    }

    /// The kind and payload of one field at offset 8.
    fn decode(declaration: &str, size: usize, bytes: &[u8]) -> (FieldKind, Option<Vec<u8>>) {
        let format = Format::parse(&text_of(&[(declaration, 8, size)])).unwrap();
        let [field] = &format.fields()[..] else { panic!("not one field: {format:?}") };
        assert_eq!(field.name, "x");
        (field.kind.clone(), format.encode(&[&[0; 8], bytes].concat()))
    }

    fn array(element: FieldKind) -> FieldKind {
        FieldKind::Array(Box::new(element))
    }

    #[test]
    fn text_is_found_in_every_place() {
        let hi = (FieldKind::Utf16String, Some(b"h\0i\0\0\0".to_vec()));
        assert_eq!(decode("char x[4]", 4, b"hi\0?"), hi);
        assert_eq!(decode("char x[TASK_COMM_LEN + 1]", 2, b"hi?"), hi);
        assert_eq!(decode("const char x[]", 0, b"hi\0\0"), hi);
        assert_eq!(decode("__data_loc char[] x", 4, b"\x0d\0\x03\0?hi\0"), hi);
        assert_eq!(decode("__rel_loc char[] x", 4, b"\x01\0\x03\0?hi\0"), hi);
        assert_eq!(decode("__rel_loc char x[]", 4, b"\x01\0\x03\0?hi\0"), hi);
    }

    #[test]
    fn arrays_keep_their_element_type() {
        let two_shorts = (array(FieldKind::U16), Some(vec![2, 0, 1, 2, 3, 4]));
        assert_eq!(decode("__u16 x[2]", 4, &[1, 2, 3, 4]), two_shorts);
        assert_eq!(decode("port_t x[2]", 4, &[1, 2, 3, 4]), two_shorts);
        assert_eq!(decode("__data_loc u16[] x", 4, &[12, 0, 5, 0, 1, 2, 3, 4, 5]), two_shorts);
        assert_eq!(decode("struct pair x", 2, &[1, 2]), (array(FieldKind::U8), Some(vec![2, 0, 1, 2])));
        assert_eq!(decode("odd_t x", 3, &[1, 2, 3]), (array(FieldKind::U8), Some(vec![3, 0, 1, 2, 3])));
    }

    #[test]
    fn a_system_call_argument_has_its_declared_type() {
        let at_fdcwd = 0xffff_ff9c_u64.to_le_bytes();
        assert_eq!(decode("int x", 8, &at_fdcwd), (FieldKind::I32, Some((-100_i32).to_le_bytes().to_vec())));
        assert_eq!(decode("const char * x", 8, &at_fdcwd), (FieldKind::U64, Some(at_fdcwd.to_vec())));
        assert_eq!(decode("struct stat * x", 8, &at_fdcwd).0, FieldKind::U64);
    }

    #[test]
    fn a_record_that_does_not_fit_is_refused() {
        assert_eq!(decode("u32 x", 4, &[1, 2, 3]).1, None);
        assert_eq!(decode("__data_loc char[] x", 4, b"\x0c\0\x09\0hi\0").1, None);
        let overlapping = Format::parse(&text_of(&[("u8 x[8000]", 8, 8000); 5])).unwrap();
        assert_eq!(overlapping.encode(&[0; 8008]), None);
    }

    #[test]
    fn the_body_of_an_eventheader_event_is_kept() {
        let format = Format::parse(&text_of(&[("u8 eventheader_flags", 8, 1), ("u8 level", 9, 1)])).unwrap();
        assert_eq!(format.encode(&[0, 0, 0, 0, 0, 0, 0, 0, 7, 4, 1, 2, 3]), Some(vec![7, 4, 3, 0, 1, 2, 3]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn nothing_panics(
            fields in prop::collection::vec(("(__data_loc |__rel_loc )?(char|u16|long|struct é)[\\[\\] 02]{0,4} x[\\[\\]03]{0,3}", 0..40_usize, 0..12_usize), 0..4),
            record in prop::collection::vec(prop_oneof![Just(0), 0..40_u8, any::<u8>()], 0..64),
        ) {
            let fields: Vec<_> = fields.iter().map(|(text, offset, size)| (text.as_str(), *offset, *size)).collect();
            fuzz(&[text_of(&fields).as_bytes(), &[0], &record].concat());
        }
    }
}
