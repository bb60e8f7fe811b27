//! Reads a NetTrace stream, V4 to V6, one block at a time.
//!
//! Nothing is read beyond the block in hand, so a live socket never holds back events that have
//! arrived, and a file that is cut anywhere gives all its whole blocks. Events come in the order of
//! the stream: those of different capture threads may be out of time order.

mod framing;
mod metadata;
mod rows;
mod skim;
mod tables;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::sync::Arc;

use super::cursor::Cursor;
use crate::model::{Activity, EventSchema};
use framing::{BlockKind, Framing};
pub use metadata::parse_v5_metadata;
use rows::Rows;
use tables::Tables;

/// A runtime starts its tables afresh after every 10 MB of events.
const DEFAULT_TABLE_LIMIT: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not a NetTrace stream")]
    NotNetTrace,
    #[error("it is NetTrace version {0}, and ucollect reads versions 4 to 6")]
    Version(u32),
    #[error("it ends at byte {offset}, with no end marker")]
    Truncated { offset: u64 },
    #[error("the block at byte {offset} is damaged: {fault}")]
    Damaged { offset: u64, fault: &'static str },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What is wrong with a block.
type Fault = &'static str;
const CUT_SHORT: Fault = "a row runs past its end";

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Header {
    /// 4 stands for V5 too, which does not announce itself.
    pub version: u32,
    /// Year, month, weekday, day, hour, minute, second and millisecond at `start_ticks`.
    pub start_utc: [u16; 8],
    pub start_ticks: u64,
    /// Above zero.
    pub ticks_per_second: u64,
    /// 4 or 8.
    pub pointer_size: usize,
    /// V4's fixed fields are here too, under their V6 keys.
    pub properties: Vec<(String, String)>,
}

impl Header {
    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str())
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    pub schema: &'a Arc<EventSchema>,
    /// Numbers the stream's distinct schemas from 0 up.
    pub schema_index: usize,
    /// On the writer's clock: nanoseconds of `CLOCK_MONOTONIC` for a runtime on Linux.
    pub ticks: u64,
    /// As the writer numbers processes.
    pub pid: u32,
    /// The OS thread that the event is about, as the writer numbers threads.
    pub tid: u32,
    /// Empty before V6.
    pub thread_name: &'a str,
    /// The thread that wrote the event: an OS id before V6, and an index from then on.
    pub capture_thread: u64,
    pub cpu: u32,
    /// Leaf first.
    pub stack: &'a [u64],
    /// Events with equal keys have equal stacks, until the next sequence point. Keys are small.
    pub stack_key: usize,
    pub activity: Activity,
    /// Nothing later in the stream is older than this event.
    pub is_sorted: bool,
    pub payload: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Block {
    Events,
    /// Nothing later in the stream is older than what came before.
    SequencePoint,
    Definitions,
    End,
}

pub struct Reader<R> {
    framing: Framing<R>,
    header: Header,
    tables: Tables,
    table_limit: usize,
}

impl<R: Read> Reader<R> {
    /// Reads the stream's header. Reads are small, so `input` should be buffered.
    pub fn new(input: R) -> Result<Reader<R>, ReadError> {
        let (framing, header) = Framing::open(input)?;
        Ok(Reader { framing, tables: Tables::new(&header), header, table_limit: DEFAULT_TABLE_LIMIT })
    }

    /// Sets how many bytes of stacks, threads and schemas the stream may make the reader hold.
    pub fn with_table_limit(self, table_limit: usize) -> Reader<R> {
        Reader { table_limit, ..self }
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// How many events the gaps in sequence numbers have shown to be missing, in all.
    pub fn lost_events(&self) -> u64 {
        self.tables.lost_events
    }

    /// Reads one block, and passes its events to `visit`. Nothing can be read after an error.
    pub fn read_block(&mut self, mut visit: impl FnMut(&Event<'_>)) -> Result<Block, ReadError> {
        let (kind, offset, body) = self.framing.next_block()?;
        let (tables, body, limit) = (&mut self.tables, Cursor::new(body), self.table_limit);
        let defined = |outcome: Option<()>| outcome.map(|()| Block::Definitions).ok_or(CUT_SHORT);
        let outcome = match kind {
            BlockKind::End => Ok(Block::End),
            BlockKind::Events => Rows::new(body, self.header.version).and_then(|mut rows| {
                while let Some(payload) = rows.advance()? {
                    visit(&tables.event(&rows.row, payload)?);
                    tables.check_size(limit)?;
                }
                Ok(Block::Events)
            }),
            BlockKind::SequencePoint => tables.sequence_point(body).map(|()| Block::SequencePoint).ok_or(CUT_SHORT),
            BlockKind::Metadata => tables.add_schemas(body, limit).map(|()| Block::Definitions),
            BlockKind::Stacks => defined(tables.add_stacks(body)),
            BlockKind::Threads => defined(tables.add_threads(body)),
            BlockKind::RemoveThreads => defined(tables.remove_threads(body)),
            BlockKind::Labels => defined(tables.add_labels(body)),
            BlockKind::Trace | BlockKind::Unknown => Ok(Block::Definitions),
        };
        tables.check_size(limit).and(outcome).map_err(|fault| ReadError::Damaged { offset, fault })
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    if let Some(schema) = parse_v5_metadata(data) {
        super::payload::decode(&schema.fields, data);
    }
    let Ok(mut reader) = Reader::new(data) else { return };
    let mut decode = |event: &Event<'_>| drop(super::payload::decode(&event.schema.fields, event.payload));
    while reader.read_block(&mut decode).is_ok_and(|block| block != Block::End) {}
}
