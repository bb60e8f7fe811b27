//! Splits a stream into its header and its blocks. V4 wraps each in a FastSerialization object.

use std::io::{self, Read};

use super::{Header, ReadError};
use crate::nettrace::cursor::Cursor;

/// The most that V6 can express. A runtime's V4 blocks hold 100 KB.
const MAX_BLOCK_SIZE: usize = 1 << 24;
const MAX_OBJECT_NAME: usize = 64;
const V4_SIGNATURE: &[u8] = b"!FastSerialization.1";
const V4_TRACE_SIZE: usize = 48;
const END_OF_STREAM: u8 = 1;
const BEGIN_OBJECT: u8 = 5;
const END_OBJECT: u8 = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockKind {
    End,
    Trace,
    Events,
    Metadata,
    SequencePoint,
    Stacks,
    Threads,
    RemoveThreads,
    Labels,
    Unknown,
}

pub struct Framing<R> {
    input: R,
    is_v6: bool,
    has_ended: bool,
    offset: u64,
    block_offset: u64,
    buffer: Vec<u8>,
}

impl<R: Read> Framing<R> {
    pub fn open(input: R) -> Result<(Framing<R>, Header), ReadError> {
        let mut framing =
            Framing { input, is_v6: false, has_ended: false, offset: 0, block_offset: 0, buffer: Vec::new() };
        if framing.read(8)? != b"Nettrace" {
            return Err(ReadError::NotNetTrace);
        }
        let header = match framing.read_u32()? as usize {
            0 => framing.read_v6_header()?,
            size if size == V4_SIGNATURE.len() && framing.read(size)? == V4_SIGNATURE => framing.read_v4_header()?,
            _ => return Err(ReadError::NotNetTrace),
        };
        match header {
            Some(header) if header.ticks_per_second > 0 && matches!(header.pointer_size, 4 | 8) => {
                Ok((framing, header))
            }
            _ => Err(framing.damaged("it is no valid trace header")),
        }
    }

    /// The next block's kind, offset and body.
    pub fn next_block(&mut self) -> Result<(BlockKind, u64, &[u8]), ReadError> {
        self.block_offset = self.offset;
        let (kind, size) = match (self.has_ended, self.is_v6) {
            (true, _) => (BlockKind::End, 0),
            (false, true) => self.read_v6_block_header()?,
            (false, false) => self.read_v4_block_header()?,
        };
        self.has_ended = kind == BlockKind::End;
        Ok((kind, self.block_offset, self.read(if self.has_ended { 0 } else { size })?))
    }

    fn read_v6_header(&mut self) -> Result<Option<Header>, ReadError> {
        let (version, _minor) = (self.read_u32()?, self.read_u32()?);
        if version != 6 {
            return Err(ReadError::Version(version));
        }
        self.is_v6 = true;
        let (BlockKind::Trace, _, body) = self.next_block()? else { return Ok(None) };
        let mut body = Cursor::new(body);
        Ok(clock_fields(&mut body, version).and_then(|header| {
            let pairs = (0..body.u32()?).map(|_| Some((body.text()?.into_owned(), body.text()?.into_owned())));
            Some(Header { properties: pairs.collect::<Option<_>>()?, ..header })
        }))
    }

    fn read_v4_header(&mut self) -> Result<Option<Header>, ReadError> {
        let Some((BlockKind::Trace, lowest_reader)) = self.read_v4_object_type()? else { return Ok(None) };
        if lowest_reader > 5 {
            return Err(ReadError::Version(lowest_reader));
        }
        let mut body = Cursor::new(self.read(V4_TRACE_SIZE)?);
        Ok(clock_fields(&mut body, 4).and_then(|header| {
            let keys = ["ProcessId", "HardwareThreadCount", "ExpectedCPUSamplingRate"];
            let pairs = keys.iter().map(|&key| Some((key.to_owned(), body.u32()?.to_string())));
            Some(Header { properties: pairs.collect::<Option<_>>()?, ..header })
        }))
    }

    fn read_v6_block_header(&mut self) -> Result<(BlockKind, usize), ReadError> {
        use BlockKind::*;
        let word = self.read_u32()? as usize;
        let kinds = [End, Trace, Events, Metadata, SequencePoint, Stacks, Threads, RemoveThreads, Labels];
        Ok((kinds.get(word >> 24).copied().unwrap_or(Unknown), word & 0xff_ffff))
    }

    fn read_v4_block_header(&mut self) -> Result<(BlockKind, usize), ReadError> {
        // The previous object's closing tag was left unread, so that its events did not wait for it.
        if self.read(1)? != [END_OBJECT] {
            return Err(self.damaged("the block before it is not closed"));
        }
        let Some((kind, _)) = self.read_v4_object_type()? else { return Ok((BlockKind::End, 0)) };
        let size = self.read_u32()? as usize;
        if size > MAX_BLOCK_SIZE {
            return Err(self.damaged("it claims more than 16 MiB"));
        }
        self.read((self.offset.wrapping_neg() % 4) as usize)?;
        Ok((kind, size))
    }

    /// The object's kind and the lowest version that can read it; `None` at the end marker.
    fn read_v4_object_type(&mut self) -> Result<Option<(BlockKind, u32)>, ReadError> {
        match self.read(1)? {
            [END_OF_STREAM] => return Ok(None),
            [BEGIN_OBJECT] => {}
            _ => return Err(self.damaged("it does not start an object")),
        }
        self.read(6)?;
        let (lowest_reader, name_size) = (self.read_u32()?, self.read_u32()? as usize);
        if name_size > MAX_OBJECT_NAME {
            return Err(self.damaged("its type has no valid name"));
        }
        let kind = match &self.read(name_size + 1)?[..name_size] {
            b"Trace" => BlockKind::Trace,
            b"EventBlock" => BlockKind::Events,
            b"MetadataBlock" => BlockKind::Metadata,
            b"StackBlock" => BlockKind::Stacks,
            b"SPBlock" => BlockKind::SequencePoint,
            _ => BlockKind::Unknown,
        };
        Ok(Some((kind, lowest_reader)))
    }

    fn read_u32(&mut self) -> Result<u32, ReadError> {
        self.read(4).map(|bytes| u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]))
    }

    fn read(&mut self, size: usize) -> Result<&[u8], ReadError> {
        self.buffer.clear();
        let outcome = self.input.by_ref().take(size as u64).read_to_end(&mut self.buffer);
        self.offset += self.buffer.len() as u64;
        match outcome {
            Ok(count) if count == size => Ok(&self.buffer),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error.into()),
            _ => Err(ReadError::Truncated { offset: self.offset }),
        }
    }

    fn damaged(&self, fault: &'static str) -> ReadError {
        ReadError::Damaged { offset: self.block_offset, fault }
    }
}

/// The fields that open the trace header in every version.
fn clock_fields(body: &mut Cursor<'_>, version: u32) -> Option<Header> {
    let mut start_utc = [0; 8];
    for part in &mut start_utc {
        *part = body.u16()?;
    }
    let (start_ticks, ticks_per_second, pointer_size) = (body.u64()?, body.u64()?, body.u32()? as usize);
    Some(Header { version, start_utc, start_ticks, ticks_per_second, pointer_size, properties: Vec::new() })
}
