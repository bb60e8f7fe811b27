//! Encodes a NetTrace V6 stream, in batches of whole blocks. Putting them on disk is the job of `TraceFile`.
//!
//! Rows are written in time order and marked as sorted, so that a reader holds none back. Each thread is
//! its own capture thread: TraceEvent ignores a row's CPU otherwise.

mod file;
mod metadata;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

use rustc_hash::FxHashMap;

pub use file::TraceFile;

use crate::model::{Activity, EventSchema, Pid, Tid, Timestamp};

/// TraceEvent keeps the size of a payload in 16 bits.
pub const MAX_PAYLOAD: usize = u16::MAX as usize;
/// Far below the 16 MiB that a block can hold, so that no one row can overflow it.
const BLOCK_TARGET: usize = 1 << 20;
/// A reader keeps every stack until the next sequence point.
const MAX_STACK_BYTES: usize = 64 << 20;
const EVENT_HEADER_SIZE: usize = 20;

#[derive(Clone, Copy)]
enum Block {
    Trace = 1,
    Event = 2,
    Metadata = 3,
    SequencePoint = 4,
    Stack = 5,
    Thread = 6,
    LabelList = 8,
    /// The format defines no such kind, and has readers skip what they do not know.
    Skipped = 255,
}

impl Block {
    fn header(self, size: usize) -> [u8; 4] {
        ((self as u32) << 24 | size as u32).to_le_bytes()
    }
}

pub struct Header {
    pub start: Timestamp,
    pub wall_time: SystemTime,
    pub keys: Vec<(String, String)>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct SchemaId(u32);
/// Holds until the next sequence point.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct ThreadIndex(u32);
/// Holds until the next sequence point. The default stands for no stack.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct StackId(u32);

#[derive(Debug, Default, Clone, Copy)]
pub struct Row {
    pub schema: SchemaId,
    pub time: Timestamp,
    pub thread: ThreadIndex,
    pub cpu: u32,
    pub stack: StackId,
}

pub struct DraftRow {
    pub row: Row,
    pub payload: Vec<u8>,
}

/// What a compressed row need not repeat.
#[derive(Default)]
struct Previous {
    row: Row,
    sequence: u32,
    labels: u32,
    payload_size: usize,
}

/// Numbered entries that wait for their block.
#[derive(Default, Clone)]
struct Numbered {
    bytes: Vec<u8>,
    written: u32,
    defined: u32,
}

#[derive(Default)]
pub struct Encoder {
    blocks: Vec<u8>,
    taken: u64,
    metadata: Vec<u8>,
    schema_count: u32,
    threads: Vec<u8>,
    /// The last sequence number of each thread.
    sequences: Vec<u32>,
    stacks: Numbered,
    labels: Numbered,
    label_indexes: FxHashMap<Activity, u32>,
    events: Vec<u8>,
    first_time: Timestamp,
    last_time: Timestamp,
    previous: Previous,
    sequence_points: u32,
    /// The bytes of the stacks since the last sequence point.
    stack_bytes: usize,
}

impl Encoder {
    pub fn new(header: &Header) -> Encoder {
        let mut encoder = Encoder { blocks: b"Nettrace\0\0\0\0\x06\0\0\0\0\0\0\0".to_vec(), ..Encoder::default() };
        encoder.last_time = header.start;
        let mut body = Vec::new();
        body.extend(utc_parts(header.wall_time).iter().flat_map(|part| part.to_le_bytes()));
        body.extend(header.start.0.to_le_bytes());
        body.extend(1_000_000_000_u64.to_le_bytes());
        body.extend(8_u32.to_le_bytes());
        body.extend((header.keys.len() as u32).to_le_bytes());
        for (key, value) in &header.keys {
            put_str(&mut body, key);
            put_str(&mut body, value);
        }
        put_block(&mut encoder.blocks, Block::Trace, &[], &mut body);
        encoder
    }

    /// Returns `None` if the description is too big for the format.
    pub fn define_schema(&mut self, schema: &EventSchema) -> Option<SchemaId> {
        self.metadata.extend(metadata::row(self.schema_count + 1, schema)?);
        self.schema_count += 1;
        self.close_blocks_if_large();
        Some(SchemaId(self.schema_count))
    }

    pub fn define_thread(&mut self, pid: Pid, tid: Tid, name: &str) -> ThreadIndex {
        self.sequences.push(0);
        let mut row = Vec::new();
        put_varint(&mut row, self.sequences.len() as u64);
        for (kind, number) in [(2, pid.0), (3, tid.0)] {
            row.push(kind);
            put_varint(&mut row, number.into());
        }
        if !name.is_empty() {
            row.push(1);
            put_str(&mut row, clipped(name, 256));
        }
        self.threads.extend((row.len() as u16).to_le_bytes());
        self.threads.extend(row);
        ThreadIndex(self.sequences.len() as u32)
    }

    pub fn define_stack(&mut self, leaf_first: impl Iterator<Item = u64>) -> StackId {
        let bytes = &mut self.stacks.bytes;
        let start = bytes.len() + 4;
        bytes.extend([0; 4]);
        leaf_first.for_each(|address| bytes.extend_from_slice(&address.to_le_bytes()));
        let size = (bytes.len() - start) as u32;
        bytes[start - 4..start].copy_from_slice(&size.to_le_bytes());
        self.stack_bytes += size as usize;
        self.stacks.defined += 1;
        StackId(self.stacks.defined)
    }

    /// Writes a row. One that is older than the last gets the last one's time.
    pub fn write(&mut self, mut row: Row, activity: Option<&Activity>, payload: &[u8]) {
        row.time = row.time.max(self.last_time);
        self.last_time = row.time;
        let labels = activity.map_or(0, |activity| self.label_index(activity));
        let sequence = self.advance_sequence(row.thread, 1);
        if self.events.is_empty() {
            self.first_time = row.time;
        }

        let (out, previous) = (&mut self.events, &self.previous);
        let flags_at = out.len();
        out.push(0x40);
        let mut put_if = |has_changed: bool, flag: u8, values: &[u64]| {
            if has_changed {
                out[flags_at] |= flag;
                for &value in values {
                    put_varint(out, value);
                }
            }
        };
        let skipped = sequence.wrapping_sub(previous.sequence).wrapping_sub(1);
        let is_other_thread = row.thread != previous.row.thread;
        put_if(row.schema != previous.row.schema, 0x01, &[row.schema.0.into()]);
        let capture = [skipped.into(), row.thread.0.into(), row.cpu.into()];
        put_if(skipped != 0 || is_other_thread || row.cpu != previous.row.cpu, 0x02, &capture);
        put_if(is_other_thread, 0x04, &[row.thread.0.into()]);
        put_if(row.stack != previous.row.stack, 0x08, &[row.stack.0.into()]);
        put_if(true, 0, &[row.time.0 - previous.row.time.0]);
        put_if(labels != previous.labels, 0x10, &[labels.into()]);
        put_if(payload.len() != previous.payload_size, 0x80, &[payload.len() as u64]);
        out.extend_from_slice(payload);
        self.previous = Previous { row, sequence, labels, payload_size: payload.len() };
        self.close_blocks_if_large();
    }

    /// Makes readers count `count` lost events when they meet the thread's next row.
    pub fn declare_lost(&mut self, thread: ThreadIndex, count: u64) {
        // A gap of 2^31 or more would read as a step backwards.
        self.advance_sequence(thread, count.min(1 << 30) as u32);
    }

    /// The time of the last row.
    pub fn last_time(&self) -> Timestamp {
        self.last_time
    }

    /// Whether the tables that readers keep in memory have grown enough for a sequence point.
    pub fn wants_sequence_point(&self, spare_threads: usize) -> bool {
        self.sequences.len() > 4096 + spare_threads
            || self.labels.defined > 32_768
            || self.stack_bytes > MAX_STACK_BYTES
    }

    /// How many there have been.
    pub fn sequence_points(&self) -> u32 {
        self.sequence_points
    }

    /// Ends the life of every thread index and stack id.
    pub fn sequence_point(&mut self) {
        const FORGET_THREADS: u32 = 1;
        self.close_blocks();
        let mut body = [&self.last_time.0.to_le_bytes()[..], &FORGET_THREADS.to_le_bytes(), &[0; 4]].concat();
        put_block(&mut self.blocks, Block::SequencePoint, &[], &mut body);
        self.sequences.clear();
        self.label_indexes.clear();
        for entries in [&mut self.stacks, &mut self.labels] {
            entries.written = 0;
            entries.defined = 0;
        }
        self.stack_bytes = 0;
        self.sequence_points += 1;
    }

    /// The bytes that `take_batch` would return, give or take their block headers.
    pub fn pending_bytes(&self) -> usize {
        self.blocks.len() + self.open_bytes()
    }

    pub fn total_bytes(&self) -> u64 {
        self.taken + self.pending_bytes() as u64
    }

    /// Returns the rows that were written since the last call, as whole blocks. Definitions wait for a row.
    pub fn take_batch(&mut self) -> Vec<u8> {
        if !self.events.is_empty() {
            self.close_blocks();
        }
        self.taken += self.blocks.len() as u64;
        std::mem::take(&mut self.blocks)
    }

    /// Returns blocks that may follow the batch just taken, as long as the next batch replaces them.
    pub fn draft(&self, rows: &[DraftRow]) -> Vec<u8> {
        let mut copy = Encoder {
            taken: self.taken,
            metadata: self.metadata.clone(),
            threads: self.threads.clone(),
            sequences: self.sequences.clone(),
            stacks: self.stacks.clone(),
            last_time: self.last_time,
            ..Encoder::default()
        };
        rows.iter().for_each(|DraftRow { row, payload }| copy.write(*row, None, payload));
        copy.take_batch()
    }

    fn advance_sequence(&mut self, thread: ThreadIndex, by: u32) -> u32 {
        let sequence = &mut self.sequences[thread.0 as usize - 1];
        *sequence = sequence.wrapping_add(by);
        *sequence
    }

    fn label_index(&mut self, activity: &Activity) -> u32 {
        if *activity == Activity::default() {
            return 0;
        }
        *self.label_indexes.entry(*activity).or_insert_with(|| {
            const LAST: u8 = 0x80;
            let has_related = activity.related_id != [0; 16];
            self.labels.bytes.push(if has_related { 1 } else { 1 | LAST });
            self.labels.bytes.extend(activity.id);
            if has_related {
                self.labels.bytes.push(2 | LAST);
                self.labels.bytes.extend(activity.related_id);
            }
            self.labels.defined += 1;
            self.labels.defined
        })
    }

    fn open_bytes(&self) -> usize {
        self.metadata.len() + self.threads.len() + self.stacks.bytes.len() + self.labels.bytes.len() + self.events.len()
    }

    fn close_blocks_if_large(&mut self) {
        if self.open_bytes() > BLOCK_TARGET {
            self.close_blocks();
        }
    }

    fn close_blocks(&mut self) {
        put_block(&mut self.blocks, Block::Metadata, &[0, 0], &mut self.metadata);
        put_block(&mut self.blocks, Block::Thread, &[], &mut self.threads);
        for (kind, entries) in [(Block::Stack, &mut self.stacks), (Block::LabelList, &mut self.labels)] {
            let range = [(entries.written + 1).to_le_bytes(), (entries.defined - entries.written).to_le_bytes()];
            put_block(&mut self.blocks, kind, range.as_flattened(), &mut entries.bytes);
            entries.written = entries.defined;
        }
        // The end marker follows this block. Aligned, it never straddles a page, so its overwrite is atomic.
        let padding = (self.taken as usize + self.blocks.len() + self.events.len()).wrapping_neg() % 4;
        let mut header = Vec::from(((EVENT_HEADER_SIZE + padding) as u16).to_le_bytes());
        header.extend(1_u16.to_le_bytes());
        header.extend(self.first_time.0.to_le_bytes());
        header.extend(self.last_time.0.to_le_bytes());
        header.resize(EVENT_HEADER_SIZE + padding, 0);
        put_block(&mut self.blocks, Block::Event, &header, &mut self.events);
        self.previous = Previous::default();
    }
}

/// Moves `body` into a block, unless it is empty.
fn put_block(out: &mut Vec<u8>, kind: Block, header: &[u8], body: &mut Vec<u8>) {
    if !body.is_empty() {
        out.extend(kind.header(header.len() + body.len()));
        out.extend(header);
        out.append(body);
    }
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn put_str(out: &mut Vec<u8>, text: &str) {
    put_varint(out, text.len() as u64);
    out.extend(text.as_bytes());
}

/// The longest start of `text` that has at most `bytes` bytes.
pub fn clipped(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// Year, month, weekday, day, hour, minute, second and millisecond.
fn utc_parts(time: SystemTime) -> [u16; 8] {
    let time = time.max(SystemTime::UNIX_EPOCH);
    let text = humantime::format_rfc3339_millis(time).to_string();
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(|digits| digits.parse().unwrap_or(0));
    let days = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() / 86_400;
    // The epoch was a Thursday.
    std::array::from_fn(|index| if index == 2 { ((days + 4) % 7) as u16 } else { numbers.next().unwrap_or(0) })
}
