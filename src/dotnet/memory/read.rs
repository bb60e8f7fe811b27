//! Typed reads from any memory.

use super::error::{ReadError, Result, ensure};
use crate::model::Memory;

/// No one read is larger, whatever length a damaged structure claims.
const MAX_READ_BYTES: usize = 256 << 20;
const MAX_TEXT_BYTES: usize = 8 << 10;
/// Most names fit in this.
const TEXT_STEP_BYTES: usize = 256;

/// Little-endian values at an address.
pub trait ReadExt: Memory {
    fn array<const N: usize>(&self, address: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        if self.read(address, &mut bytes) == N { Ok(bytes) } else { Err(ReadError::Unreadable(address)) }
    }

    fn u8(&self, address: u64) -> Result<u8> {
        self.array(address).map(u8::from_le_bytes)
    }

    fn u16(&self, address: u64) -> Result<u16> {
        self.array(address).map(u16::from_le_bytes)
    }

    fn u32(&self, address: u64) -> Result<u32> {
        self.array(address).map(u32::from_le_bytes)
    }

    fn u64(&self, address: u64) -> Result<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    fn bytes(&self, address: u64, len: usize) -> Result<Vec<u8>> {
        ensure(len <= MAX_READ_BYTES, "size of a structure")?;
        let mut bytes = vec![0; len];
        if self.read(address, &mut bytes) == len { Ok(bytes) } else { Err(ReadError::Unreadable(address)) }
    }

    fn words(&self, address: u64, count: usize) -> Result<Vec<u64>> {
        let bytes = self.bytes(address, count.saturating_mul(8))?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    fn u32s(&self, address: u64, count: usize) -> Result<Vec<u32>> {
        let bytes = self.bytes(address, count.saturating_mul(4))?;
        Ok(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
    }

    /// UTF-8 up to a NUL.
    fn c_string(&self, address: u64) -> Result<String> {
        let units = until_nul::<1>(self, address)?;
        Ok(String::from_utf8_lossy(units.as_flattened()).into_owned())
    }

    /// UTF-16 up to a NUL.
    fn wide_string(&self, address: u64) -> Result<String> {
        let units: Vec<u16> = until_nul(self, address)?.into_iter().map(u16::from_le_bytes).collect();
        Ok(String::from_utf16_lossy(&units))
    }
}

impl<M: Memory + ?Sized> ReadExt for M {}

/// The units of a text. One that is longer than the limit is cut.
fn until_nul<const UNIT: usize>(memory: &(impl Memory + ?Sized), address: u64) -> Result<Vec<[u8; UNIT]>> {
    let mut text = Vec::new();
    for offset in (0..MAX_TEXT_BYTES).step_by(TEXT_STEP_BYTES) {
        let mut bytes = [0; TEXT_STEP_BYTES];
        let len = memory.read(address.wrapping_add(offset as u64), &mut bytes);
        let units = bytes[..len].as_chunks::<UNIT>().0;
        let end = units.iter().position(|unit| *unit == [0; UNIT]);
        text.extend(&units[..end.unwrap_or(units.len())]);
        if end.is_some() {
            break;
        }
        if len < TEXT_STEP_BYTES {
            return Err(ReadError::Unreadable(address));
        }
    }
    Ok(text)
}
