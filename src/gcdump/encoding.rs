//! The tags, numbers and text of the format.

pub const SIGNATURE: &[u8] = b"\x14\0\0\0!FastSerialization.1";
pub const DUMP_TYPE: &str = "GCHeapDump";
pub const GRAPH_TYPE: &str = "Graphs.MemoryGraph";
/// .NET counts time in units of 100 ns, from the year 1.
pub const TICKS_AT_1970: i64 = 621_355_968_000_000_000;

pub mod tag {
    pub const NULL: u8 = 1;
    pub const REFERENCE: u8 = 2;
    pub const BEGIN: u8 = 4;
    pub const END: u8 = 6;
    pub const BYTE: u8 = 8;
    pub const SKIP_REGION: u8 = 12;
    pub const STRING: u8 = 13;
}

/// Whether a file that starts so is a heap snapshot. Other files have the same signature.
pub fn is_gcdump(head: &[u8]) -> bool {
    // Three tags, two versions and a length come before the name of the first type.
    let name = head.strip_prefix(SIGNATURE).and_then(|rest| rest.get(15..));
    name.is_some_and(|name| name.starts_with(DUMP_TYPE.as_bytes()))
}

/// Signed, seven bits to a byte, the highest first. All bytes but the last have their top bit set.
pub fn put_compressed(out: &mut Vec<u8>, value: i32) {
    let bits = 33 - (value ^ (value >> 31)).leading_zeros();
    for group in (1..bits.div_ceil(7)).rev() {
        out.push((value >> (7 * group)) as u8 | 0x80);
    }
    out.push(value as u8 & 0x7f);
}

#[inline]
pub fn take_compressed(bytes: &mut &[u8]) -> Option<i32> {
    let mut byte = *bytes.split_off_first()?;
    let mut value = i32::from(byte) << 25 >> 25;
    for _ in 0..4 {
        if byte < 0x80 {
            break;
        }
        byte = *bytes.split_off_first()?;
        value = value << 7 | i32::from(byte & 0x7f);
    }
    (byte < 0x80).then_some(value)
}

/// A count of UTF-16 units, then each unit as UTF-8 would write a character of that number.
pub fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend((text.encode_utf16().count() as u32).to_le_bytes());
    for unit in text.encode_utf16() {
        let low = 0x80 | unit as u8 & 0x3f;
        match unit {
            ..0x80 => out.push(unit as u8),
            0x80..0x800 => out.extend([0xc0 | (unit >> 6) as u8, low]),
            _ => out.extend([0xe0 | (unit >> 12) as u8, 0x80 | (unit >> 6) as u8 & 0x3f, low]),
        }
    }
}
