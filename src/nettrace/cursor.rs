//! Takes NetTrace's primitive values off the front of a byte slice. Too few bytes give `None`.

use std::borrow::Cow;

/// The bytes that have yet to be read.
#[derive(Debug, Clone, Copy)]
pub struct Cursor<'a>(&'a [u8]);

macro_rules! little_endian {
    ($($name:ident),*) => {$(
        #[inline]
        pub fn $name(&mut self) -> Option<$name> {
            self.array().map($name::from_le_bytes)
        }
    )*};
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Cursor<'a> {
        Cursor(bytes)
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(taken)
    }

    #[inline]
    pub fn skip(&mut self, count: usize) -> Option<()> {
        self.bytes(count).map(drop)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    little_endian!(u8, u16, u32, u64, i8, i16, i32, i64, f32, f64);

    /// Unsigned LEB128.
    #[inline]
    pub fn varuint(&mut self) -> Option<u64> {
        let mut value = 0;
        let mut shift = 0;
        while shift < 64 {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
            shift += 7;
        }
        None
    }

    /// Zigzag LEB128.
    pub fn varint(&mut self) -> Option<i64> {
        self.varuint().map(|raw| (raw >> 1).cast_signed() ^ -(raw & 1).cast_signed())
    }

    /// A part that is led by its 16-bit size.
    pub fn part16(&mut self) -> Option<Cursor<'a>> {
        let size = self.u16()?;
        self.bytes(size.into()).map(Cursor)
    }

    /// UTF-8 text led by its size as a varint.
    pub fn text(&mut self) -> Option<Cow<'a, str>> {
        let size = usize::try_from(self.varuint()?).ok()?;
        self.bytes(size).map(String::from_utf8_lossy)
    }

    /// UTF-8 text led by its 16-bit size.
    pub fn text16(&mut self) -> Option<Cow<'a, str>> {
        self.part16().map(|part| String::from_utf8_lossy(part.0))
    }

    /// UTF-16 text closed by a NUL.
    pub fn utf16z(&mut self) -> Option<String> {
        self.utf16z_bytes().map(utf16)
    }

    /// The same text, as it is encoded.
    pub fn utf16z_bytes(&mut self) -> Option<&'a [u8]> {
        let units = units_before_nul(self.0)?;
        let text = self.bytes(2 * units)?;
        self.skip(2)?;
        Some(text)
    }
}

/// Looks at four units at a time, since a busy service's trace is mostly such text.
#[inline]
fn units_before_nul(bytes: &[u8]) -> Option<usize> {
    const LOW_BITS: u64 = 0x0001_0001_0001_0001;
    const HIGH_BITS: u64 = LOW_BITS << 15;
    let (words, rest) = bytes.as_chunks();
    for (index, &word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(word);
        // Only a unit of zero gains its high bit by losing one.
        let nuls = word.wrapping_sub(LOW_BITS) & !word & HIGH_BITS;
        if nuls != 0 {
            return Some(4 * index + nuls.trailing_zeros() as usize / 16);
        }
    }
    Some(4 * words.len() + rest.chunks_exact(2).position(|unit| unit == [0, 0])?)
}

/// Spells ASCII text in UTF-16. `BYTES` is twice its length.
pub const fn ascii_as_utf16<const BYTES: usize>(text: &str) -> [u8; BYTES] {
    assert!(BYTES == 2 * text.len());
    let mut bytes = [0; BYTES];
    let mut index = 0;
    while index < text.len() {
        bytes[2 * index] = text.as_bytes()[index];
        index += 1;
    }
    bytes
}

pub fn utf16(bytes: &[u8]) -> String {
    let pairs = bytes.as_chunks::<2>().0;
    let is_ascii = pairs.iter().fold(0, |bits, &unit| bits | u16::from_le_bytes(unit)) < 0x80;
    if is_ascii && let Ok(text) = String::from_utf8(pairs.iter().map(|&[low, _]| low).collect()) {
        return text;
    }
    let units = bytes.chunks_exact(2).map(|unit| u16::from_le_bytes([unit[0], unit[1]]));
    let mut text = String::with_capacity(units.len());
    text.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
    text
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn text_is_read_up_to_its_nul(text in "[a\u{1}\u{100}\u{8000}😀]{0,12}|[ -~]{0,20}", rest: Vec<u8>) {
        let mut bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(Cursor::new(&bytes).utf16z(), None);
        bytes.extend([0, 0].iter().chain(&rest));
        let mut cursor = Cursor::new(&bytes);
        assert_eq!((cursor.utf16z(), cursor.rest()), (Some(text), &rest[..]));
    }
}
