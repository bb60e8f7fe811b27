//! Bounded reads from a range of a file, of bytes in memory, or of a process.
//!
//! Files belong to the target and may shrink at any moment, so they are read with `pread` and never mapped.

use std::io::{self, Read};
use std::sync::Arc;

use object::pod::{self, Pod};

use super::error::{BinaryError, Result, check_limit};
use crate::model::{Memory, SharedMemory};
use crate::sys::guarded_file::GuardedFile;

const CHUNK_BYTES: usize = 64 << 10;

/// What holds the bytes.
#[derive(Clone)]
enum Backing {
    File(Arc<GuardedFile>),
    Memory(Arc<Vec<u8>>),
    Process(SharedMemory),
}

/// A range of bytes. Clones and slices share what holds them.
#[derive(Clone)]
pub struct Contents {
    backing: Backing,
    start: u64,
    len: u64,
}

impl Contents {
    pub fn of_file(file: Arc<GuardedFile>) -> Result<Contents> {
        let len = file.metadata()?.len();
        Ok(Contents { backing: Backing::File(file), start: 0, len })
    }

    pub fn of_bytes(bytes: Vec<u8>) -> Contents {
        Contents { len: bytes.len() as u64, backing: Backing::Memory(Arc::new(bytes)), start: 0 }
    }

    /// Up to `len` bytes of a process. Which of them can be read shows only when they are.
    pub fn in_memory(memory: SharedMemory, start: u64, len: u64) -> Contents {
        Contents { backing: Backing::Process(memory), start, len: len.min(u64::MAX - start) }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn heap_bytes(&self) -> usize {
        match &self.backing {
            Backing::File(_) | Backing::Process(_) => 0,
            Backing::Memory(_) => self.len as usize,
        }
    }

    pub fn slice(&self, offset: u64, len: u64) -> Result<Contents> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => {
                Ok(Contents { backing: self.backing.clone(), start: self.start + offset, len })
            }
            _ => Err(BinaryError::Truncated(self.start.saturating_add(offset).saturating_add(len))),
        }
    }

    pub fn tail(&self, offset: u64) -> Result<Contents> {
        self.slice(offset, self.len.saturating_sub(offset))
    }

    /// Fills as much of `into` as lies inside the range, and returns how much that is.
    pub fn read_some(&self, offset: u64, into: &mut [u8]) -> Result<usize> {
        let count = self.len.saturating_sub(offset).min(into.len() as u64) as usize;
        if count == 0 {
            return Ok(0);
        }
        let (at, into) = (self.start + offset, &mut into[..count]);
        match &self.backing {
            Backing::Memory(bytes) => into.copy_from_slice(&bytes[at as usize..][..count]),
            Backing::File(file) => file.read_exact_at(into, at).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => BinaryError::Truncated(at + count as u64),
                _ => error.into(),
            })?,
            Backing::Process(memory) => return Ok(memory.read(at, into)),
        }
        Ok(count)
    }

    /// Up to `most` bytes: fewer where the range ends first.
    pub fn prefix(&self, offset: u64, most: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len.saturating_sub(offset).min(most as u64) as usize];
        let count = self.read_some(offset, &mut bytes)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    pub fn to_vec(&self, what: &'static str, limit: u64) -> Result<Vec<u8>> {
        check_limit(what, self.len, limit)?;
        self.prefix(0, self.len as usize)
    }

    pub fn array<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        if self.read_some(offset, &mut bytes)? < N {
            return Err(BinaryError::Truncated(self.start.saturating_add(offset).saturating_add(N as u64)));
        }
        Ok(bytes)
    }

    pub fn u32(&self, offset: u64) -> Result<u32> {
        self.array(offset).map(u32::from_le_bytes)
    }

    pub fn record<T: Pod>(&self, offset: u64) -> Result<T> {
        let bytes = self.slice(offset, size_of::<T>() as u64)?.prefix(0, size_of::<T>())?;
        pod::from_bytes(&bytes).map(|(record, _)| *record).map_err(|()| BinaryError::Truncated(offset))
    }

    /// Visits the range as an array of `T`, without holding more than a chunk of it.
    pub fn for_each<T: Pod>(&self, mut visit: impl FnMut(&T)) -> Result<()> {
        let step = CHUNK_BYTES / size_of::<T>() * size_of::<T>();
        let mut chunk = vec![0; step.min(self.len as usize)];
        for offset in (0..self.len).step_by(step) {
            let count = self.read_some(offset, &mut chunk)? / size_of::<T>();
            let (records, _) =
                pod::slice_from_bytes::<T>(&chunk, count).map_err(|()| BinaryError::Truncated(offset))?;
            for record in records {
                visit(record);
            }
        }
        Ok(())
    }

    pub fn records<T: Pod>(&self, what: &'static str, limit: u64) -> Result<Vec<T>> {
        check_limit(what, self.len, limit)?;
        let mut records = Vec::new();
        self.for_each(|record: &T| records.push(*record))?;
        Ok(records)
    }

    /// The text up to a NUL, cut at [`MAX_NAME_BYTES`].
    pub fn c_string(&self, offset: u64) -> Result<String> {
        let mut bytes = self.prefix(offset, 256)?;
        if !bytes.contains(&0) {
            bytes = self.prefix(offset, MAX_NAME_BYTES)?;
        }
        Ok(text_until_nul(&bytes))
    }

    pub fn reader(&self) -> impl Read + use<> {
        io::BufReader::with_capacity(CHUNK_BYTES, Sequential { contents: self.clone(), position: 0 })
    }
}

impl Memory for Contents {
    fn read(&self, offset: u64, into: &mut [u8]) -> usize {
        self.read_some(offset, into).unwrap_or(0)
    }
}

/// The longest name that is read or made. Deeply generic C++ and Rust reach a few thousand bytes.
pub const MAX_NAME_BYTES: usize = 8 << 10;

pub fn text_until_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Reads a range from its start to its end.
struct Sequential {
    contents: Contents,
    position: u64,
}

impl Read for Sequential {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.contents.read_some(self.position, into).map_err(io::Error::other)?;
        self.position += count as u64;
        Ok(count)
    }
}
