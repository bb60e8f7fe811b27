//! Bytes by address.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// The bytes of a process, or of a file.
pub trait Memory {
    /// Returns how many bytes were read.
    fn read(&self, address: u64, into: &mut [u8]) -> usize;
}

pub type SharedMemory = Arc<dyn Memory + Send + Sync>;

impl fmt::Debug for dyn Memory + Send + Sync {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Memory")
    }
}

/// For `/proc/PID/mem`.
impl Memory for File {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        self.read_at(into, address).unwrap_or(0)
    }
}
