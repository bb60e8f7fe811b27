//! One trace file in the making: its tables, and the payloads of the rows that ucollect writes itself.

use std::ops::Range;

use crate::model::{FileOffset, Pid, Tid, Timestamp};
use crate::nettrace::writer::{Encoder, Header, MAX_PAYLOAD, Row, SchemaId, ThreadIndex, clipped, put_varint};
use crate::output::file::schemas::{OwnSchemas, Schemas};
use crate::record::Event;
use crate::stacks::trie::{NodeId, StackTrie};

/// Longer names are cut, so that any row fits.
const MAX_TEXT: usize = 8000;
/// Above every real address, with five levels of page tables too.
const FIRST_MADE_UP_ADDRESS: u64 = 1 << 60;
/// `pid_max` is at most 2^22.
const PID_BITS: u32 = 22;

/// A value that holds until the trace's tables start again.
#[derive(Default)]
pub struct PerEpoch<T>(Option<(u32, T)>);

impl<T: Copy> PerEpoch<T> {
    pub fn get(&self, epoch: u32) -> Option<T> {
        self.0.filter(|&(of, _)| of == epoch).map(|(_, value)| value)
    }

    pub fn get_or(&mut self, epoch: u32, make: impl FnOnce() -> T) -> T {
        self.get(epoch).unwrap_or_else(|| self.0.insert((epoch, make())).1)
    }
}

pub enum Value<'a> {
    Number(u64),
    Fixed(u64),
    Utf8(&'a str),
    Utf16(&'a str),
}

#[derive(Default)]
pub struct TableUse {
    pub threads: usize,
    pub frames: usize,
}

pub struct TraceWriter {
    pub encoder: Encoder,
    pub stacks: StackTrie,
    pub own: OwnSchemas,
    /// The time of the record in hand.
    pub now: Timestamp,
    pub start: Timestamp,
    /// Changes at each sequence point, and from one file to the next.
    pub epoch: u32,
    /// What the last draft used. The next would put it all back, so it is no reason to start the tables again.
    pub drafted: TableUse,
    schemas: Schemas,
    payload: Vec<u8>,
    last_id: u64,
    next_made_up: u64,
    /// How many processes in this file have had each PID. Untouched pages cost nothing.
    pid_uses: Vec<u8>,
    /// The thread of the rows about the recording itself.
    own_thread: PerEpoch<ThreadIndex>,
}

impl TraceWriter {
    pub fn new(header: &Header, epoch: u32) -> TraceWriter {
        let mut encoder = Encoder::new(header);
        TraceWriter {
            own: OwnSchemas::define(&mut encoder),
            encoder,
            stacks: StackTrie::default(),
            now: header.start,
            start: header.start,
            epoch,
            drafted: TableUse::default(),
            schemas: Schemas::default(),
            payload: Vec::new(),
            last_id: 0,
            next_made_up: FIRST_MADE_UP_ADDRESS,
            pid_uses: vec![0; 1 << PID_BITS],
            own_thread: PerEpoch::default(),
        }
    }

    /// Keeps our tables and the readers' bounded. Call it between records only.
    pub fn start_again_if_full(&mut self) {
        if self.stacks.is_full(self.drafted.frames) || self.encoder.wants_sequence_point(self.drafted.threads) {
            self.encoder.sequence_point();
            self.stacks.clear();
            self.epoch += 1;
        }
    }

    /// Returns what to add to the thread ids of a new process. TraceEvent takes a thread whose PID and id
    /// it has seen before for the old process's, and would give its frames that process's names.
    pub fn thread_id_shift(&mut self, pid: Pid) -> u32 {
        let Some(uses) = self.pid_uses.get_mut(pid.0 as usize) else { return 0 };
        u32::from(std::mem::replace(uses, uses.wrapping_add(1))) << PID_BITS
    }

    pub fn reserve_addresses(&mut self, size: u64) -> u64 {
        let start = self.next_made_up;
        self.next_made_up += size.next_multiple_of(1 << 16);
        start
    }

    pub fn write(&mut self, schema: SchemaId, thread: ThreadIndex, values: &[Value<'_>]) {
        self.write_with_stack(schema, thread, 0, None, values);
    }

    #[inline]
    pub fn write_with_stack(
        &mut self,
        schema: SchemaId,
        thread: ThreadIndex,
        cpu: u32,
        stack: Option<NodeId>,
        values: &[Value<'_>],
    ) {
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
        let row = self.row(schema, thread, cpu, stack);
        self.encoder.write(row, None, &self.payload);
    }

    /// Returns false if the format cannot hold the event.
    pub fn write_event(&mut self, event: &Event, thread: ThreadIndex, cpu: u32, stack: Option<NodeId>) -> bool {
        let schema = self.schemas.id_of(&event.schema, &mut self.encoder);
        let Some(schema) = schema.filter(|_| event.payload.len() <= MAX_PAYLOAD) else { return false };
        let row = self.row(schema, thread, cpu, stack);
        self.encoder.write(row, Some(&event.activity), &event.payload);
        true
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
        if self.own_thread.get(self.epoch).is_none() {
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
        self.own_thread.get_or(self.epoch, || self.encoder.define_thread(Pid(0), Tid(0), ""))
    }

    #[inline]
    pub fn row(&mut self, schema: SchemaId, thread: ThreadIndex, cpu: u32, stack: Option<NodeId>) -> Row {
        let stack = stack.map(|node| self.stacks.define(node, &mut self.encoder)).unwrap_or_default();
        Row { schema, time: self.now, thread, cpu, stack }
    }
}
