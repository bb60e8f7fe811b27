//! Notes what is read of a process's memory, and stands in for that memory later.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::{Memory, Pid, SharedMemory};

/// The bytes that one read gave.
#[derive(Serialize, Deserialize)]
pub struct MemoryRead {
    pub pid: Pid,
    address: u64,
    bytes: Vec<u8>,
}

pub type ReadLog = Arc<Mutex<Vec<MemoryRead>>>;

/// A process's memory, whose reads go into a log.
pub struct LoggedMemory {
    pub pid: Pid,
    pub memory: SharedMemory,
    pub log: ReadLog,
}

impl Memory for LoggedMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let count = self.memory.read(address, into);
        let read = MemoryRead { pid: self.pid, address, bytes: into[..count].to_vec() };
        self.log.lock().unwrap_or_else(PoisonError::into_inner).push(read);
        count
    }
}

/// Each byte as it was last read. One that never was cannot be read.
#[derive(Default)]
pub struct SavedMemory(Mutex<FxHashMap<u64, u8>>);

impl SavedMemory {
    pub fn add(&self, read: &MemoryRead) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend((read.address..).zip(read.bytes.iter().copied()));
    }
}

impl Memory for SavedMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let bytes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (index, slot) in into.iter_mut().enumerate() {
            let Some(&byte) = bytes.get(&address.wrapping_add(index as u64)) else { return index };
            *slot = byte;
        }
        into.len()
    }
}
