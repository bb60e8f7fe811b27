//! Passes over blocks without decoding their rows.

use std::io::Read;

use super::framing::BlockKind;
use super::{ReadError, Reader};
use crate::nettrace::cursor::Cursor;

/// An event block starts with its header's size, its flags and the time of its earliest row.
const LATEST_TICKS_OFFSET: usize = 12;

impl<R: Read> Reader<R> {
    /// The ticks of the block's latest event, 0 if it has none, or `None` at the end of the stream.
    /// No block can be decoded after this.
    pub fn skim_block(&mut self) -> Result<Option<u64>, ReadError> {
        let (kind, _offset, body) = self.framing.next_block()?;
        let latest_ticks = || Cursor::new(body.get(LATEST_TICKS_OFFSET..)?).u64();
        Ok(match kind {
            BlockKind::End => None,
            BlockKind::Events => Some(latest_ticks().unwrap_or(0)),
            _ => Some(0),
        })
    }
}
