//! Holds the schemas, stacks, threads and labels that event rows refer to, and counts sequence gaps.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::metadata::{parse_v5_metadata, parse_v6_metadata};
use super::rows::{Row, Rows};
use super::{CUT_SHORT, Event, Fault, Header};
use crate::model::{Activity, EventSchema};
use crate::nettrace::cursor::Cursor;

/// Roughly what a table's entry takes, and how much a schema grows when it is parsed.
const ENTRY_SIZE: usize = 80;
const SCHEMA_GROWTH: usize = 8;

#[derive(Default)]
struct Thread {
    pid: u32,
    tid: u32,
    name: String,
}

/// Labels that take the place of a schema's values.
#[derive(Default, Clone, Copy, PartialEq, Eq, Hash)]
struct Overrides {
    opcode: Option<u8>,
    keywords: Option<u64>,
    level: Option<u8>,
    version: Option<u8>,
}

#[derive(Default, Clone, Copy)]
struct Labels {
    activity: Activity,
    overrides: Option<Overrides>,
}

#[derive(Default)]
pub struct Tables {
    pub lost_events: u64,
    version: u32,
    pointer_size: usize,
    /// The one process of a stream before V6.
    pid: u32,
    /// Each distinct schema, with the bytes that it is charged.
    schemas: Vec<(Arc<EventSchema>, usize)>,
    schema_indexes: HashMap<Arc<EventSchema>, usize>,
    schema_bytes: usize,
    metadata_ids: FxHashMap<u32, usize>,
    overridden: FxHashMap<(usize, Overrides), usize>,
    addresses: Vec<u64>,
    /// A stack's key, and its place in `addresses`.
    stacks: FxHashMap<u32, (usize, Range<usize>)>,
    stack_count: usize,
    threads: FxHashMap<u64, Thread>,
    thread_name_bytes: usize,
    labels: FxHashMap<u32, Labels>,
    last_sequences: FxHashMap<u64, u32>,
}

impl Tables {
    pub fn new(header: &Header) -> Tables {
        let pid = header.property("ProcessId").and_then(|pid| pid.parse().ok()).unwrap_or(0);
        Tables { version: header.version, pointer_size: header.pointer_size, pid, ..Tables::default() }
    }

    #[inline]
    pub fn check_size(&self, limit: usize) -> Result<(), Fault> {
        let definitions = self.metadata_ids.len() + self.overridden.len() + self.stack_count + self.labels.len();
        let entries = definitions + self.threads.len() + self.last_sequences.len();
        let size = entries * ENTRY_SIZE + self.addresses.len() * 8 + self.schema_bytes + self.thread_name_bytes;
        if size <= limit { Ok(()) } else { Err("it defines more stacks, threads and event types than a reader holds") }
    }

    #[inline]
    pub fn event<'a>(&'a mut self, row: &Row, payload: &'a [u8]) -> Result<Event<'a>, Fault> {
        self.note_sequence(row.capture_thread, row.sequence, 1);
        let mut schema_index = *self.metadata_ids.get(&row.metadata_id).ok_or("an event is of an undefined type")?;
        let mut activity = row.activity;
        if row.label_list != 0 {
            let labels = *self.labels.get(&row.label_list).ok_or("an event has undefined labels")?;
            activity = labels.activity;
            if let Some(overrides) = labels.overrides {
                schema_index = self.overridden_schema(schema_index, overrides);
            }
        }
        let (pid, tid, thread_name) = if self.version >= 6 {
            let thread = self.threads.get(&row.thread).ok_or("an event is on an undefined thread")?;
            (thread.pid, thread.tid, thread.name.as_str())
        } else {
            (self.pid, row.thread as u32, "")
        };
        let (stack_key, stack) = self.stacks.get(&row.stack_id).cloned().unwrap_or_default();
        Ok(Event {
            schema: &self.schemas[schema_index].0,
            schema_index,
            ticks: row.ticks,
            pid,
            tid,
            thread_name,
            capture_thread: row.capture_thread,
            cpu: row.cpu,
            stack: &self.addresses[stack],
            stack_key,
            activity,
            is_sorted: row.is_sorted,
            payload,
        })
    }

    /// Notes that a thread has reached `sequence`, with `present` events since its last known number.
    #[inline]
    fn note_sequence(&mut self, thread: u64, sequence: u32, present: u32) {
        let last = self.last_sequences.entry(thread).or_insert(0);
        let gap = sequence.wrapping_sub(*last).wrapping_sub(present);
        // A step back is a new thread under an old id, or a sequence point's lower bound.
        let is_forward = gap.cast_signed() >= 0;
        if is_forward {
            self.lost_events = self.lost_events.saturating_add(gap.into());
        }
        if is_forward || present > 0 {
            *last = sequence;
        }
    }

    fn overridden_schema(&mut self, index: usize, overrides: Overrides) -> usize {
        if let Some(&known) = self.overridden.get(&(index, overrides)) {
            return known;
        }
        let (base, size) = &self.schemas[index];
        let schema = EventSchema {
            opcode: overrides.opcode.or(base.opcode),
            keywords: overrides.keywords.unwrap_or(base.keywords),
            level: overrides.level.unwrap_or(base.level),
            version: overrides.version.unwrap_or(base.version),
            ..EventSchema::clone(base)
        };
        let new_index = self.intern(schema, *size);
        self.overridden.insert((index, overrides), new_index);
        new_index
    }

    fn intern(&mut self, schema: EventSchema, size: usize) -> usize {
        *self.schema_indexes.entry(Arc::new(schema)).or_insert_with_key(|schema| {
            self.schema_bytes += size;
            self.schemas.push((schema.clone(), size));
            self.schemas.len() - 1
        })
    }

    pub fn add_schemas(&mut self, mut body: Cursor<'_>, limit: usize) -> Result<(), Fault> {
        if self.version >= 6 {
            body.part16().ok_or(CUT_SHORT)?;
            while !body.is_empty() {
                let mut row = body.part16().ok_or(CUT_SHORT)?;
                let id = row.varuint().ok_or(CUT_SHORT)?;
                self.add_schema(id as u32, parse_v6_metadata(row), row.rest().len(), limit)?;
            }
        } else {
            let mut rows = Rows::new(body, self.version)?;
            while let Some(payload) = rows.advance()? {
                let (id, rest) = payload.split_first_chunk().ok_or(CUT_SHORT)?;
                self.check_size(limit.saturating_sub(rest.len() * SCHEMA_GROWTH))?;
                self.add_schema(u32::from_le_bytes(*id), parse_v5_metadata(rest), rest.len(), limit)?;
            }
        }
        Ok(())
    }

    fn add_schema(&mut self, id: u32, schema: Option<EventSchema>, size: usize, limit: usize) -> Result<(), Fault> {
        let index = self.intern(schema.ok_or(CUT_SHORT)?, size * SCHEMA_GROWTH + ENTRY_SIZE);
        self.metadata_ids.insert(id, index);
        self.check_size(limit)
    }

    pub fn add_stacks(&mut self, mut body: Cursor<'_>) -> Option<()> {
        let (first_id, count) = (body.u32()?, body.u32()?);
        for index in 0..count {
            let size = body.u32()?;
            let (bytes, start) = (body.bytes(size as usize)?, self.addresses.len());
            if self.pointer_size == 8 {
                self.addresses.extend(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
            } else {
                self.addresses.extend(bytes.as_chunks().0.iter().map(|&word| u64::from(u32::from_le_bytes(word))));
            }
            let id = first_id.wrapping_add(index);
            if size == 0 {
                self.stacks.remove(&id);
            } else {
                self.stack_count += 1;
                self.stacks.insert(id, (self.stack_count, start..self.addresses.len()));
            }
        }
        Some(())
    }

    pub fn add_threads(&mut self, mut body: Cursor<'_>) -> Option<()> {
        while !body.is_empty() {
            let mut row = body.part16()?;
            let (index, mut thread) = (row.varuint()?, Thread::default());
            loop {
                match row.u8() {
                    Some(1) => thread.name = row.text()?.into_owned(),
                    Some(2) => thread.pid = row.varuint()? as u32,
                    Some(3) => thread.tid = row.varuint()? as u32,
                    Some(4) => drop((row.text()?, row.text()?)),
                    _ => break,
                }
            }
            self.thread_name_bytes += thread.name.len();
            self.thread_name_bytes -= self.threads.insert(index, thread).map_or(0, |old| old.name.len());
        }
        Some(())
    }

    pub fn remove_threads(&mut self, mut body: Cursor<'_>) -> Option<()> {
        while !body.is_empty() {
            let (index, sequence) = (body.varuint()?, body.varuint()?);
            self.note_sequence(index, sequence as u32, 0);
            self.last_sequences.remove(&index);
            self.thread_name_bytes -= self.threads.remove(&index).map_or(0, |old| old.name.len());
        }
        Some(())
    }

    pub fn add_labels(&mut self, mut body: Cursor<'_>) -> Option<()> {
        let (first_index, count) = (body.u32()?, body.u32()?);
        for index in 0..count {
            self.labels.insert(first_index.wrapping_add(index), label_list(&mut body)?);
        }
        Some(())
    }

    pub fn sequence_point(&mut self, mut body: Cursor<'_>) -> Option<()> {
        let is_v6 = self.version >= 6;
        body.skip(8)?;
        let flags = if is_v6 { body.u32()? } else { 0 };
        for _ in 0..body.u32()? {
            let (thread, sequence) =
                if is_v6 { (body.varuint()?, body.varuint()? as u32) } else { (body.u64()?, body.u32()?) };
            self.note_sequence(thread, sequence, 0);
        }
        self.addresses.clear();
        self.stacks.clear();
        self.stack_count = 0;
        self.labels.clear();
        if flags & 1 != 0 {
            self.threads.clear();
            self.thread_name_bytes = 0;
            self.last_sequences.clear();
        }
        if flags & 2 != 0 {
            self.metadata_ids.clear();
        }
        Some(())
    }
}

fn label_list(body: &mut Cursor<'_>) -> Option<Labels> {
    let mut labels = Labels::default();
    loop {
        let kind = body.u8()?;
        match kind & 0x7f {
            1 => labels.activity.id = body.array()?,
            2 => labels.activity.related_id = body.array()?,
            3 => body.skip(16)?,
            4 => body.skip(8)?,
            5 => drop((body.text()?, body.text()?)),
            6 => drop((body.text()?, body.varuint()?)),
            7 => labels.overrides.get_or_insert_default().opcode = Some(body.u8()?),
            8 => labels.overrides.get_or_insert_default().keywords = Some(body.u64()?),
            9 => labels.overrides.get_or_insert_default().level = Some(body.u8()?),
            10 => labels.overrides.get_or_insert_default().version = Some(body.u8()?),
            _ => return None,
        }
        if kind & 0x80 != 0 {
            return Some(labels);
        }
    }
}
