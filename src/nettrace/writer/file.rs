//! Appends batches to a trace so that the file is valid at every moment.
//!
//! Readers stop at the end marker. A batch and its new marker go behind the old marker, whose four bytes
//! then become the batch's first block header.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const END_MARKER: [u8; 4] = [0; 4];

pub struct TraceFile {
    file: File,
    /// Where the end marker is.
    end: u64,
}

impl TraceFile {
    /// `file` must be empty.
    pub fn new(file: File) -> TraceFile {
        TraceFile { file, end: 0 }
    }

    /// On an error, the file is left as it was.
    pub fn append(&mut self, mut batch: Vec<u8>) -> io::Result<()> {
        let length = batch.len() as u64;
        if length == 0 {
            return Ok(());
        }
        batch.extend(END_MARKER);
        let (commit, rest) = batch.split_at(END_MARKER.len());
        let written =
            self.file.write_all_at(rest, self.end + 4).and_then(|()| self.file.write_all_at(commit, self.end));
        match written {
            Ok(()) => self.end += length,
            // Only to give the space back: readers never look past the marker.
            Err(_) => drop(self.file.set_len(self.size())),
        }
        written
    }

    pub fn size(&self) -> u64 {
        if self.end == 0 { 0 } else { self.end + 4 }
    }

    pub fn file(&self) -> &File {
        &self.file
    }
}
