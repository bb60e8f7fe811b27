//! Walks the rows of an event block. A compressed row repeats what it leaves out from the row before.

use super::{CUT_SHORT, Fault};
use crate::model::Activity;
use crate::nettrace::cursor::Cursor;

#[derive(Debug, Default)]
pub struct Row {
    pub metadata_id: u32,
    pub sequence: u32,
    pub capture_thread: u64,
    pub cpu: u32,
    pub thread: u64,
    pub stack_id: u32,
    pub ticks: u64,
    /// Before V6.
    pub activity: Activity,
    /// From V6 on.
    pub label_list: u32,
    pub is_sorted: bool,
    payload_size: u32,
}

pub struct Rows<'a> {
    pub row: Row,
    body: Cursor<'a>,
    is_v6: bool,
    is_compressed: bool,
}

impl<'a> Rows<'a> {
    pub fn new(mut body: Cursor<'a>, version: u32) -> Result<Rows<'a>, Fault> {
        let (header_size, flags) = body.u16().zip(body.u16()).ok_or(CUT_SHORT)?;
        usize::from(header_size).checked_sub(4).and_then(|rest| body.skip(rest)).ok_or(CUT_SHORT)?;
        Ok(Rows { row: Row::default(), body, is_v6: version >= 6, is_compressed: flags & 1 != 0 })
    }

    /// Moves [`Self::row`] to the next row, and returns its payload.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<&'a [u8]>, Fault> {
        if self.body.is_empty() {
            return Ok(None);
        }
        if self.is_compressed { self.compressed() } else { self.plain() }.map(Some).ok_or(CUT_SHORT)
    }

    #[inline]
    fn compressed(&mut self) -> Option<&'a [u8]> {
        let (row, body) = (&mut self.row, &mut self.body);
        let flags = body.u8()?;
        if flags & 0x01 != 0 {
            row.metadata_id = body.varuint()? as u32;
        }
        if flags & 0x02 != 0 {
            row.sequence = row.sequence.wrapping_add(body.varuint()? as u32);
            row.capture_thread = body.varuint()?;
            row.cpu = body.varuint()? as u32;
        }
        row.sequence = row.sequence.wrapping_add(1);
        if flags & 0x04 != 0 {
            row.thread = body.varuint()?;
        }
        if flags & 0x08 != 0 {
            row.stack_id = body.varuint()? as u32;
        }
        row.ticks = row.ticks.wrapping_add(body.varuint()?);
        if flags & 0x10 != 0 && self.is_v6 {
            row.label_list = body.varuint()? as u32;
        } else if flags & 0x10 != 0 {
            row.activity.id = body.array()?;
        }
        if flags & 0x20 != 0 && !self.is_v6 {
            row.activity.related_id = body.array()?;
        }
        row.is_sorted = flags & 0x40 != 0;
        if flags & 0x80 != 0 {
            row.payload_size = body.varuint()? as u32;
        }
        body.bytes(row.payload_size as usize)
    }

    fn plain(&mut self) -> Option<&'a [u8]> {
        let (row, body) = (&mut self.row, &mut self.body);
        body.skip(4)?;
        // Writers disagree on the sense of the top bit, so it promises nothing about order.
        row.metadata_id = body.u32()? & 0x7fff_ffff;
        (row.sequence, row.thread, row.capture_thread) = (body.u32()?, body.u64()?, body.u64()?);
        (row.cpu, row.stack_id, row.ticks) = (body.u32()?, body.u32()?, body.u64()?);
        if self.is_v6 {
            row.label_list = body.u32()?;
        } else {
            row.activity = Activity { id: body.array()?, related_id: body.array()? };
        }
        let size = body.u32()? as usize;
        let payload = body.bytes(size)?;
        if !self.is_v6 {
            body.skip((size.wrapping_neg() % 4).min(body.rest().len()))?;
        }
        Some(payload)
    }
}
