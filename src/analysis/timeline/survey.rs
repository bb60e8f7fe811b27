//! Walks a file's blocks without decoding them, to learn how long it lasts and whether more traces are joined to it.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use jiff::Timestamp;

use super::bytes::{Bytes, Spool};
use super::error::Problem;
use super::format::TRACE_MAGIC;
use super::head::Head;
use super::search::TraceFile;
use crate::nettrace::reader::Reader;

/// Exactly one trace.
#[derive(Clone)]
pub struct Part {
    pub name: String,
    pub bytes: Bytes,
    pub head: Head,
    /// The time of its last event.
    pub end: Timestamp,
    /// Its bytes, unpacked.
    pub size: u64,
}

/// One trace within a file.
struct Found {
    head: Head,
    end: Timestamp,
    place: Range<u64>,
}

pub fn survey(file: &TraceFile, spool: &mut Spool) -> Result<Vec<Part>, Problem> {
    let found = file.bytes.read(|unpacked| walk(Counted { input: unpacked.input, position: 0 }))?;
    let joined = if found.len() > 1 { Some(file.bytes.seekable(spool)?) } else { None };
    let parts = found.into_iter().zip(1..).map(|(Found { head, end, place }, number)| {
        let size = place.end - place.start;
        match &joined {
            Some(whole) => {
                let name = format!("part {number} of {}", file.name);
                Part { name, bytes: Bytes::Section(whole.part(place)), head, end, size }
            }
            None => Part { name: file.name.clone(), bytes: file.bytes.clone(), head, end, size },
        }
    });
    Ok(parts.collect())
}

fn walk(mut input: Counted<impl BufRead>) -> Result<Vec<Found>, Problem> {
    let mut found = Vec::new();
    loop {
        match skip_past_magic(&mut input) {
            Ok(true) => {}
            // Reading the last trace will tell of the damage.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(found),
            Ok(false) => return Ok(found),
            Err(error) => return Err(error.into()),
        }
        let start = input.position - TRACE_MAGIC.len() as u64;
        // The word may be mere text in the blocks that a killed recording left behind its end.
        let Ok(mut reader) = Reader::new(TRACE_MAGIC.chain(&mut input)) else { continue };
        let (head, outcome) = Head::read(&mut reader);
        let mut last_ticks = head.first_ticks;
        if outcome.is_ok() {
            while let Ok(Some(ticks)) = reader.skim_block() {
                last_ticks = last_ticks.max(ticks);
            }
        }
        found.push(Found { end: head.time_at(last_ticks).max(head.start), head, place: start..input.position });
    }
}

/// Returns false at the end of the input.
pub fn skip_past_magic(input: &mut impl BufRead) -> io::Result<bool> {
    let mut matched = 0;
    for byte in input.bytes() {
        let byte = byte?;
        // The magic's first letter comes nowhere else in it.
        matched = if byte == TRACE_MAGIC[matched] { matched + 1 } else { usize::from(byte == TRACE_MAGIC[0]) };
        if matched == TRACE_MAGIC.len() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// An input that knows how much of it has been consumed.
struct Counted<R> {
    input: R,
    position: u64,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl<R: BufRead> BufRead for Counted<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.input.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.position += count as u64;
        self.input.consume(count);
    }
}
