//! Reads the integers of ECMA-335 and of ReadyToRun from bytes in memory.

use crate::binary::error::{BinaryError, Result};

pub const DAMAGED: BinaryError = BinaryError::Damaged(".NET metadata");

/// A position in a slice of bytes.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    pub position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Cursor { bytes, position: 0 }
    }

    pub fn at(self, position: usize) -> Self {
        Cursor { position, ..self }
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        let bytes = self.bytes.get(self.position..).and_then(|rest| rest.get(..len)).ok_or(DAMAGED)?;
        self.position += len;
        Ok(bytes)
    }

    /// A little-endian integer of up to eight bytes.
    pub fn fixed(&mut self, len: usize) -> Result<u64> {
        Ok(self.take(len)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    pub fn u8(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub fn u32(&mut self) -> Result<u32> {
        Ok(self.fixed(4)? as u32)
    }

    /// ECMA-335's compressed integer: big-endian, with its length in the top bits.
    pub fn compressed(&mut self) -> Result<u32> {
        let first = self.u8()?;
        let (more, high) = match first.leading_ones() {
            0 => (0, first),
            1 => (1, first & 0x3f),
            2 => (3, first & 0x1f),
            _ => return Err(DAMAGED),
        };
        Ok(self.take(more)?.iter().fold(high.into(), |value, &byte| value << 8 | u32::from(byte)))
    }

    /// A compressed integer whose lowest bit is its sign.
    pub fn compressed_signed(&mut self) -> Result<i32> {
        let start = self.position;
        let value = self.compressed()? as i32;
        let bits = match self.position - start {
            1 => 6,
            2 => 13,
            _ => 28,
        };
        Ok((value >> 1) - ((value & 1) << bits))
    }

    /// ReadyToRun's integer: little-endian, with its length in the low bits.
    pub fn unsigned(&mut self) -> Result<u32> {
        Ok(self.native()?.0)
    }

    pub fn signed(&mut self) -> Result<i32> {
        let (value, bits) = self.native()?;
        Ok((value as i32) << (32 - bits) >> (32 - bits))
    }

    /// The value, and how many bits it has.
    fn native(&mut self) -> Result<(u32, u32)> {
        match self.clone().u8()?.trailing_ones() + 1 {
            len @ 1..=4 => Ok(((self.fixed(len as usize)? >> len) as u32, 7 * len)),
            5 => Ok(((self.fixed(5)? >> 8) as u32, 32)),
            _ => Err(DAMAGED),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Cursor;

    #[test]
    fn reads_each_length_of_both_encodings() {
        let mut ecma = Cursor::new(&[0x7f, 0xae, 0x57, 0xc0, 0x00, 0x40, 0x00, 0xff]);
        assert_eq!([(); 3].map(|()| ecma.compressed().unwrap()), [0x7f, 0x2e57, 0x4000]);
        assert!(ecma.compressed().is_err());
        let mut signed = Cursor::new(&[0x06, 0x7b, 0x80, 0x01, 0xc0, 0x00, 0x00, 0x01]);
        assert_eq!([(); 4].map(|()| signed.compressed_signed().unwrap()), [3, -3, -8192, -(1 << 28)]);
        let mut native = Cursor::new(&[0x18, 0xa1, 0x0f, 0x0f, 0x78, 0x56, 0x34, 0x12, 0xfe, 0x01]);
        assert_eq!([(); 3].map(|()| native.unsigned().unwrap()), [12, 1000, 0x1234_5678]);
        assert_eq!(native.signed().unwrap(), -1);
        assert!(native.unsigned().is_err());
    }
}
