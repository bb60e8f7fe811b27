//! The payloads of the rows that ucollect writes itself, and the numbers that one file hands out.

use std::ops::Range;
use std::sync::Arc;

use super::schemas::{OwnSchemas, Schemas};
use crate::model::{EventSchema, FileOffset, Pid, Tid, Timestamp};
use crate::nettrace::writer::{Encoder, Header, MAX_PAYLOAD, Row, SchemaId, ThreadIndex, clipped, put_varint};

/// Longer names are cut, so that any row fits.
const MAX_TEXT: usize = 8000;
/// Above every real address, with five levels of page tables too.
const FIRST_MADE_UP_ADDRESS: u64 = 1 << 60;
/// `pid_max` is at most 2^22.
const PID_BITS: u32 = 22;

/// A thread that is defined again after each sequence point.
#[derive(Default)]
pub struct CachedThread(Option<(u32, ThreadIndex)>);

impl CachedThread {
    fn current(&self, encoder: &Encoder) -> Option<ThreadIndex> {
        self.0.filter(|&(defined_after, _)| defined_after == encoder.sequence_points()).map(|(_, thread)| thread)
    }

    pub fn get(&mut self, pid: Pid, tid: Tid, name: &str, encoder: &mut Encoder) -> ThreadIndex {
        let thread = self.current(encoder).unwrap_or_else(|| encoder.define_thread(pid, tid, name));
        self.0 = Some((encoder.sequence_points(), thread));
        thread
    }
}

/// One field of a payload.
pub enum Value<'a> {
    Number(u64),
    Fixed(u64),
    Utf8(&'a str),
    Utf16(&'a str),
}

/// One trace file in the making.
pub struct TraceWriter {
    pub encoder: Encoder,
    pub own: OwnSchemas,
    /// The time of the rows that are being written.
    pub now: Timestamp,
    pub start: Timestamp,
    schemas: Schemas,
    payload: Vec<u8>,
    last_id: u64,
    next_made_up: u64,
    /// How many processes in this file have had each PID. Untouched pages cost nothing.
    pid_uses: Vec<u8>,
    /// The thread of the rows about the recording itself.
    own_thread: CachedThread,
}

impl TraceWriter {
    pub fn new(header: &Header) -> TraceWriter {
        let mut encoder = Encoder::new(header);
        TraceWriter {
            own: OwnSchemas::define(&mut encoder),
            encoder,
            now: header.start,
            start: header.start,
            schemas: Schemas::default(),
            payload: Vec::new(),
            last_id: 0,
            next_made_up: FIRST_MADE_UP_ADDRESS,
            pid_uses: vec![0; 1 << PID_BITS],
            own_thread: CachedThread::default(),
        }
    }

    /// Returns what to add to the thread ids of a new process. TraceEvent takes a thread whose PID and id
    /// it has seen before for the old process's, and would give its frames that process's names.
    pub fn thread_id_shift(&mut self, pid: Pid) -> u32 {
        let Some(uses) = self.pid_uses.get_mut(pid.0 as usize) else { return 0 };
        let earlier_uses = *uses;
        *uses = uses.wrapping_add(1);
        u32::from(earlier_uses) << PID_BITS
    }

    pub fn reserve_addresses(&mut self, size: u64) -> u64 {
        let start = self.next_made_up;
        self.next_made_up += size.next_multiple_of(1 << 16);
        start
    }

    #[inline]
    pub fn write_numbers(&mut self, row: Row, numbers: &[u64]) {
        self.payload.clear();
        for &number in numbers {
            put_varint(&mut self.payload, number);
        }
        self.encoder.write(row, None, &self.payload);
    }

    /// Writes a row that has no stack.
    pub fn write(&mut self, schema: SchemaId, thread: ThreadIndex, values: &[Value<'_>]) {
        self.payload.clear();
        for value in values {
            match *value {
                Value::Number(number) => put_varint(&mut self.payload, number),
                Value::Fixed(number) => self.payload.extend(number.to_le_bytes()),
                Value::Utf8(text) => {
                    let text = clipped(text, MAX_TEXT);
                    self.payload.extend((text.len() as u16).to_le_bytes());
                    self.payload.extend(text.as_bytes());
                }
                Value::Utf16(text) => {
                    let units = clipped(text, MAX_TEXT).encode_utf16().filter(|&unit| unit != 0).chain([0]);
                    self.payload.extend(units.flat_map(u16::to_le_bytes));
                }
            }
        }
        let row = Row { schema, time: self.now, thread, ..Row::default() };
        self.encoder.write(row, None, &self.payload);
    }

    /// `None` if the format cannot hold the event.
    pub fn schema_of(&mut self, schema: &Arc<EventSchema>, payload: &[u8]) -> Option<SchemaId> {
        self.schemas.id_of(schema, &mut self.encoder).filter(|_| payload.len() <= MAX_PAYLOAD)
    }

    /// Returns the mapping's id.
    pub fn write_mapping(
        &mut self,
        thread: ThreadIndex,
        range: Range<u64>,
        offset: FileOffset,
        name: &str,
        identity: Option<&str>,
    ) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        if let Some(identity) = identity {
            self.write(self.own.mapping_metadata, thread, &[Value::Number(id), Value::Utf8(identity), Value::Utf8("")]);
        }
        let [id_value, start, end, offset, metadata] =
            [id, range.start, range.end, offset.0, identity.map_or(0, |_| id)].map(Value::Number);
        self.write(self.own.mapping, thread, &[id_value, start, end, offset, Value::Utf8(name), metadata]);
        id
    }

    pub fn write_symbol(&mut self, thread: ThreadIndex, mapping: u64, range: Range<u64>, name: &str) {
        self.last_id += 1;
        let [id, mapping, first, last] = [self.last_id, mapping, range.start, range.end - 1].map(Value::Number);
        self.write(self.own.symbol, thread, &[id, mapping, first, last, Value::Utf8(name)]);
    }

    pub fn write_count(&mut self, name: &str, value: u64) {
        let thread = self.own_thread();
        self.write(self.own.count, thread, &[Value::Utf16(name), Value::Fixed(value)]);
    }

    /// The gap that tells TraceEvent of `newly_lost` rows needs a row on either side.
    pub fn write_loss(&mut self, name: &str, total: u64, newly_lost: u64) {
        if self.own_thread.current(&self.encoder).is_none() {
            self.write_count(name, total - newly_lost);
        }
        let thread = self.own_thread();
        self.encoder.declare_lost(thread, newly_lost);
        self.write_count(name, total);
    }

    pub fn write_note(&mut self, text: &str) {
        let thread = self.own_thread();
        self.write(self.own.note, thread, &[Value::Utf16(text)]);
    }

    fn own_thread(&mut self) -> ThreadIndex {
        self.own_thread.get(Pid(0), Tid(0), "", &mut self.encoder)
    }
}
