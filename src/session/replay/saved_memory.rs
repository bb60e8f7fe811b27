//! Notes what is read of a process's memory, and stands in for that memory later.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::{Memory, Pid, SharedMemory};

const BLOCK_BYTES: usize = 128;

/// The bytes that one read gave.
#[derive(Serialize, Deserialize)]
pub struct MemoryRead {
    pub pid: Pid,
    pub address: u64,
    pub bytes: Vec<u8>,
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

/// Each byte as it was last read, in blocks by their number. One that never was cannot be read.
#[derive(Default)]
pub struct SavedMemory(Mutex<FxHashMap<u64, [Option<u8>; BLOCK_BYTES]>>);

impl SavedMemory {
    pub fn add(&self, read: &MemoryRead) {
        let mut blocks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (address, &byte) in (read.address..).zip(&read.bytes) {
            let block = blocks.entry(address / BLOCK_BYTES as u64).or_insert([None; BLOCK_BYTES]);
            block[address as usize % BLOCK_BYTES] = Some(byte);
        }
    }
}

impl Memory for SavedMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let blocks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let saved = (address / BLOCK_BYTES as u64..).map_while(|number| blocks.get(&number)).flatten();
        let mut count = 0;
        for (slot, byte) in into.iter_mut().zip(saved.skip(address as usize % BLOCK_BYTES).map_while(|&byte| byte)) {
            *slot = byte;
            count += 1;
        }
        count
    }
}
