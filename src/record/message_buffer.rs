//! Carries the sampler's messages to the pipeline undecoded, many to a buffer.
//!
//! Memory that one thread allocates for each sample and another frees would cost more than unwinding it.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use zerocopy::FromBytes;

use super::message::Origin;
use super::{Message, Record, RecordKind};

/// A buffer lives as long as any message in it, so it is kept small.
const PARCEL_BYTES: usize = 128 << 10;

/// Messages that are being gathered.
#[derive(Default)]
pub struct MessageBuffer {
    bytes: Vec<u8>,
    /// Each message's origin, CPU and end.
    entries: Vec<(Origin, u32, u32)>,
}

impl MessageBuffer {
    /// Adds a message. Its record reaches `out` when the parcel is full or is sealed.
    pub fn add(&mut self, message: &[u8], cpu: u32, out: &mut Vec<Record>) {
        let Ok((origin, _)) = Origin::read_from_prefix(message) else { return };
        if self.bytes.len() + message.len() > self.bytes.capacity() {
            self.seal(out);
            self.bytes.reserve_exact(PARCEL_BYTES);
        }
        self.bytes.extend_from_slice(message);
        self.entries.push((origin, cpu, self.bytes.len() as u32));
    }

    pub fn seal(&mut self, out: &mut Vec<Record>) {
        // The backlog counts the messages alone, so the room after them must not stay allocated.
        self.bytes.shrink_to_fit();
        let (parcel, mut start) = (Arc::new(std::mem::take(&mut self.bytes)), 0);
        out.extend(self.entries.drain(..).map(|(origin, cpu, end)| {
            let range = std::mem::replace(&mut start, end)..end;
            origin.record(cpu, RecordKind::RawMessage(RawMessage { parcel: parcel.clone(), range }))
        }));
    }
}

/// One message in a sealed parcel.
#[derive(Debug, Deserialize)]
#[serde(from = "Vec<u8>")]
pub struct RawMessage {
    parcel: Arc<Vec<u8>>,
    range: Range<u32>,
}

impl RawMessage {
    pub fn size(&self) -> usize {
        self.range.len()
    }

    pub fn open(&self) -> Option<Message<'_>> {
        Message::take(&mut self.bytes())
    }

    fn bytes(&self) -> &[u8] {
        &self.parcel[self.range.start as usize..self.range.end as usize]
    }
}

impl From<Vec<u8>> for RawMessage {
    fn from(bytes: Vec<u8>) -> RawMessage {
        RawMessage { range: 0..bytes.len() as u32, parcel: Arc::new(bytes) }
    }
}

impl Serialize for RawMessage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.bytes().serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_keep_their_order_and_bytes_across_parcels() {
        let (mut parcel, mut records) = (MessageBuffer::default(), Vec::new());
        let message = |number: u8| vec![number; 16 + 200 * usize::from(number)];
        (0..100).for_each(|number| parcel.add(&message(number), number.into(), &mut records));
        parcel.seal(&mut records);

        assert_eq!(records.len(), 100);
        for (number, record) in (0..).zip(&records) {
            let RecordKind::RawMessage(packed) = &record.body else { panic!("{record:?}") };
            assert_eq!((record.cpu, record.tid.0), (number.into(), u32::from_ne_bytes([number; 4])));
            assert_eq!(packed.bytes(), message(number));
            assert!(packed.parcel.capacity() <= PARCEL_BYTES);
        }
    }
}
