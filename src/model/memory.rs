//! Bytes by address.

/// The bytes of a process, or of a file.
pub trait Memory {
    /// Returns how many bytes were read.
    fn read(&self, address: u64, into: &mut [u8]) -> usize;
}
