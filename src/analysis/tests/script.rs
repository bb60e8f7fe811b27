//! Writes a trace row by row.

use std::time::UNIX_EPOCH;

use crate::analysis::{Options, Trace, load, views};
use crate::dotnet::testing::texts;
use crate::model::{EventSchema, Field, FieldKind, Pid, Tid, Timestamp};
use crate::nettrace::vocabulary::*;
use crate::nettrace::writer::{self, Encoder, put_varint};

pub const MS: u64 = 1_000_000;
pub const PID: u32 = 7;

/// A trace in the making, of one process.
pub struct Script {
    encoder: Encoder,
    pub time: u64,
    next_address: u64,
}

pub fn payload(numbers: &[u64], text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &number in numbers {
        put_varint(&mut bytes, number);
    }
    [&bytes[..], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}

impl Script {
    pub fn new() -> Script {
        let header = writer::Header { start: Timestamp(0), wall_time: UNIX_EPOCH, keys: Vec::new() };
        let mut script = Script { encoder: Encoder::new(&header), time: 0, next_address: 1 << 32 };
        script.system(EXISTING_PROCESS, &[1], "shop");
        script
    }

    pub fn row(&mut self, (provider, id, name): (&str, u32, &str), tid: u32, leaf_first: &[u64], payload: &[u8]) {
        let schema = EventSchema { provider: provider.into(), id, name: name.into(), ..EventSchema::default() };
        self.write(&schema, tid, leaf_first, payload);
    }

    pub fn count(&mut self, name: &str, value: u64) {
        let fields = vec![Field::new("Name", FieldKind::Utf16String), Field::new("Value", FieldKind::U64)];
        let schema = EventSchema { provider: UCOLLECT.into(), id: 1, name: COUNT.into(), fields, ..Default::default() };
        self.write(&schema, PID, &[], &[texts(&[name]), value.to_le_bytes().into()].concat());
    }

    pub fn write(&mut self, schema: &EventSchema, tid: u32, leaf_first: &[u64], payload: &[u8]) {
        let row = writer::Row {
            schema: self.encoder.define_schema(schema).unwrap(),
            time: Timestamp(self.time),
            thread: self.encoder.define_thread(Pid(PID), Tid(tid), ""),
            cpu: 0,
            stack: self.encoder.define_stack(leaf_first.iter().copied()),
        };
        self.encoder.write(row, None, payload);
    }

    pub fn system(&mut self, id: u32, numbers: &[u64], text: &str) {
        self.row((UNIVERSAL_SYSTEM, id, ""), PID, &[], &payload(numbers, text));
    }

    pub fn sample(&mut self, leaf_first: &[u64]) {
        self.time += MS;
        self.row((UNIVERSAL_EVENTS, 1, CPU), PID, leaf_first, &[1]);
    }

    pub fn wait(&mut self, tid: u32, leaf_first: &[u64], [length, runnable, count]: [u64; 3]) {
        self.row((UNIVERSAL_EVENTS, 2, CSWITCH), tid, leaf_first, &payload(&[length, runnable, count], ""));
    }

    /// Defines frames that are given root first as `module!name`, and returns their stack.
    pub fn stack(&mut self, frames: &[&str]) -> Vec<u64> {
        let define = |frame: &&str| {
            let ((module, name), start) = (frame.split_once('!').unwrap(), self.next_address);
            self.next_address += 0x100;
            self.system(PROCESS_MAPPING, &[start, start, start + 0x100, 0], module);
            if !name.is_empty() {
                self.system(PROCESS_SYMBOL, &[start, start, start, start + 0xff], name);
            }
            start
        };
        frames.iter().rev().map(define).collect()
    }

    pub fn bytes(mut self) -> Vec<u8> {
        self.time += MS;
        self.row(("Clock", 1, "End"), PID, &[], &[]);
        [self.encoder.take_batch(), vec![0; 4]].concat()
    }

    pub fn load(self, options: &Options) -> Trace {
        let trace = load(&self.bytes()[..], options, None).unwrap();
        assert_eq!(views::warnings::warnings(&trace), []);
        trace
    }
}
