//! Appends batches to a trace so that the file is valid at every moment.
//!
//! Readers stop at the end marker. A batch and its new marker go behind the old marker, whose four bytes
//! then become the batch's first block header.
//!
//! A batch may end in a draft, which the next batch replaces. Readers are first led to a copy of the old draft
//! further on, through a block that they skip, so that the file never lacks both.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::Block;

const END_MARKER: [u8; 4] = [0; 4];
const MAX_BLOCK_BYTES: usize = 0xff_ffff;

pub struct TraceFile<F = File> {
    file: F,
    /// Where the blocks that stay end.
    end: u64,
    draft: Vec<u8>,
    /// Up to the end of the marker.
    size: u64,
}

/// What a trace is written to.
pub trait Storage {
    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Only to give space back: readers never look past the marker.
    fn cut(&self, size: u64);
}

impl Storage for File {
    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn cut(&self, size: u64) {
        let _ = self.set_len(size);
    }
}

impl<F: Storage> TraceFile<F> {
    /// `file` must be empty.
    pub fn new(file: F) -> TraceFile<F> {
        TraceFile { file, end: 0, draft: Vec::new(), size: 0 }
    }

    /// After an error, the file holds the rows that it held, and nothing more may be appended.
    pub fn append(&mut self, mut batch: Vec<u8>, draft: Vec<u8>) -> io::Result<()> {
        let (length, had_draft) = (batch.len() as u64, !self.draft.is_empty());
        batch.extend(&draft);
        batch.extend(END_MARKER);
        let written = self.move_draft_past(batch.len()).and_then(|()| self.commit(&batch));
        if written.is_ok() {
            (self.size, self.end, self.draft) = (self.end + batch.len() as u64, self.end + length, draft);
        }
        if had_draft || written.is_err() {
            self.file.cut(self.size);
        }
        written
    }

    /// Goes on in an exact copy of the file.
    pub fn continue_in(&mut self, copy: F) {
        self.file = copy;
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn file(&self) -> &F {
        &self.file
    }

    fn move_draft_past(&mut self, room: usize) -> io::Result<()> {
        if self.draft.is_empty() {
            return Ok(());
        }
        self.draft.extend(END_MARKER);
        let distance = room.max(self.draft.len());
        if distance > MAX_BLOCK_BYTES {
            return self.commit(&END_MARKER);
        }
        self.file.write(&self.draft, self.end + distance as u64)?;
        self.commit(&Block::Skipped.header(distance - 4))?;
        self.size = self.end + (distance + self.draft.len()) as u64;
        Ok(())
    }

    /// Readers find all of `blocks` or none, since their first four bytes come last.
    fn commit(&self, blocks: &[u8]) -> io::Result<()> {
        let (first, rest) = blocks.split_at(END_MARKER.len());
        self.file.write(rest, self.end + 4)?;
        self.file.write(first, self.end)
    }
}
