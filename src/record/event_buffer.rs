//! Carries a runtime's events to the pipeline, many to a parcel, for the same reason as the sampler's messages.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Event, RawStack, Record, RecordKind, UserStack};
use crate::model::{Activity, EventSchema, Pid, Tid, Timestamp};

/// A parcel lives as long as any event in it, so it is kept small.
const PARCEL_BYTES: usize = 64 << 10;
/// A runtime walks no more frames than this.
const STACK_LIMIT: usize = 100;

/// An event whose parts lie elsewhere.
#[derive(Debug, Clone, Copy)]
pub struct EventParts<'a> {
    pub schema: &'a Arc<EventSchema>,
    pub payload: &'a [u8],
    pub activity: &'a Activity,
    /// Leaf first. Empty if it has none.
    pub stack: &'a [u64],
}

impl EventParts<'_> {
    pub fn is_stack_cut(&self) -> bool {
        self.stack.len() >= STACK_LIMIT
    }
}

/// When and where an event was raised.
#[derive(Debug, Clone, Copy)]
pub struct EventOrigin {
    pub time: Timestamp,
    pub pid: Pid,
    pub tid: Tid,
    pub cpu: u32,
}

/// Where one event's parts lie in its parcel.
#[derive(Debug)]
struct Entry {
    schema: u32,
    payload: Range<u32>,
    stack: Range<u32>,
    activity: Activity,
}

#[derive(Debug, Default)]
struct Parcel {
    entries: Vec<Entry>,
    schemas: Vec<Arc<EventSchema>>,
    payloads: Vec<u8>,
    addresses: Vec<u64>,
}

impl Parcel {
    fn bytes(&self) -> usize {
        size_of_val(&self.entries[..]) + self.payloads.len() + size_of_val(&self.addresses[..])
    }
}

/// Events that are being gathered.
#[derive(Default)]
pub struct EventBuffer {
    parcel: Parcel,
    /// Each entry's origin, and the bytes that it added.
    origins: Vec<(EventOrigin, u32)>,
    /// By the address of the schema, which the parcel keeps from being reused.
    schema_indexes: FxHashMap<usize, u32>,
    stacks: FxHashMap<usize, Range<u32>>,
}

impl EventBuffer {
    /// Its record reaches `out` when the parcel is full or is sealed. Until then, a `stack_key` stands for one stack.
    pub fn add(&mut self, origin: EventOrigin, event: EventParts<'_>, stack_key: usize, out: &mut Vec<Record>) {
        let bytes_before = self.parcel.bytes();
        let Parcel { entries, schemas, payloads, addresses } = &mut self.parcel;
        let schema = *self.schema_indexes.entry(Arc::as_ptr(event.schema).addr()).or_insert_with(|| {
            schemas.push(event.schema.clone());
            schemas.len() as u32 - 1
        });
        let stack = match &event.stack[..event.stack.len().min(STACK_LIMIT)] {
            [] => 0..0,
            stack => self.stacks.entry(stack_key).or_insert_with(|| append(addresses, stack)).clone(),
        };
        entries.push(Entry { schema, payload: append(payloads, event.payload), stack, activity: *event.activity });
        self.origins.push((origin, (self.parcel.bytes() - bytes_before) as u32));
        if self.parcel.bytes() >= PARCEL_BYTES {
            self.seal(out);
        }
    }

    pub fn seal(&mut self, out: &mut Vec<Record>) {
        if self.origins.is_empty() {
            return;
        }
        // Copies fit exactly, and leave this buffer its room.
        let open = &mut self.parcel;
        let parcel = Arc::new(Parcel {
            entries: open.entries.split_off(0),
            schemas: open.schemas.split_off(0),
            payloads: open.payloads.split_off(0),
            addresses: open.addresses.split_off(0),
        });
        self.schema_indexes.clear();
        self.stacks.clear();
        for (index, (EventOrigin { time, pid, tid, cpu }, size)) in (0..).zip(self.origins.drain(..)) {
            let body = RecordKind::PackedEvent(PackedEvent { parcel: parcel.clone(), index, size });
            out.push(Record { time, pid, tid, cpu, body });
        }
    }
}

fn append<T: Copy>(all: &mut Vec<T>, more: &[T]) -> Range<u32> {
    let start = all.len() as u32;
    all.extend_from_slice(more);
    start..all.len() as u32
}

/// One event in a sealed parcel.
#[derive(Debug)]
pub struct PackedEvent {
    parcel: Arc<Parcel>,
    index: u32,
    size: u32,
}

impl PackedEvent {
    /// Its share of the parcel.
    pub fn size(&self) -> usize {
        self.size as usize
    }

    #[inline]
    pub fn open(&self) -> EventParts<'_> {
        let Parcel { entries, schemas, payloads, addresses } = &*self.parcel;
        let Entry { schema, payload, stack, activity } = &entries[self.index as usize];
        EventParts {
            schema: &schemas[*schema as usize],
            payload: &payloads[payload.start as usize..payload.end as usize],
            activity,
            stack: &addresses[stack.start as usize..stack.end as usize],
        }
    }

    pub fn unpack(&self) -> Event {
        let parts = self.open();
        let user = match parts.stack {
            [] => UserStack::None,
            addresses => UserStack::Walked { addresses: addresses.to_vec(), is_cut: parts.is_stack_cut() },
        };
        let stack = RawStack { kernel: Vec::new(), user };
        Event { schema: parts.schema.clone(), payload: parts.payload.to_vec(), activity: *parts.activity, stack }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_keep_their_order_and_parts_across_parcels() {
        let schemas = [1, 2, 3].map(|id| Arc::new(EventSchema { id, ..EventSchema::default() }));
        let payload = |number: usize| vec![number as u8; 7 * number];
        let stack = |key: usize| vec![key as u64; 30 * key];
        let (mut buffer, mut records) = (EventBuffer::default(), Vec::new());
        for number in 0..500 {
            let origin = EventOrigin { time: Timestamp(number as u64), pid: Pid(1), tid: Tid(2), cpu: 3 };
            let activity = &Activity { id: [number as u8; 16], ..Activity::default() };
            let (schema, key) = (&schemas[number % 3], number % 5);
            let parts = EventParts { schema, payload: &payload(number), activity, stack: &stack(key) };
            buffer.add(origin, parts, key, &mut records);
        }
        buffer.seal(&mut records);

        assert_eq!(records.len(), 500);
        for (number, record) in records.iter().enumerate() {
            let RecordKind::PackedEvent(packed) = &record.body else { panic!("{record:?}") };
            let parts = packed.open();
            assert_eq!((record.time.0, parts.activity.id[0]), (number as u64, number as u8));
            assert_eq!((parts.schema, parts.payload), (&schemas[number % 3], &payload(number)[..]));
            assert_eq!(parts.stack, &stack(number % 5)[..100.min(30 * (number % 5))]);
            assert_eq!(parts.is_stack_cut(), number % 5 == 4);
            assert!(packed.parcel.bytes() < 2 * PARCEL_BYTES);
        }
    }
}
