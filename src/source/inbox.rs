//! Where sources with threads of their own leave records. Posting never waits for the pipeline.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::{Loss, Pid, Timestamp};
use crate::record::{Record, RecordKind};

/// Events beyond this many waiting bytes are shed. Other records never are: names depend on them.
const EVENT_BUDGET: usize = 16 << 20;

/// The records that wait for the collector. Clones share them.
#[derive(Clone, Default)]
pub struct Inbox(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    records: Vec<Record>,
    event_bytes: usize,
    shed: u64,
}

impl Inbox {
    /// Takes all of `records`, and leaves the vector empty for reuse.
    pub fn post(&self, records: &mut Vec<Record>) {
        let mut waiting = self.lock();
        for record in records.drain(..) {
            if let RecordKind::Event(event) = &record.body {
                if waiting.event_bytes > EVENT_BUDGET {
                    waiting.shed += 1;
                    continue;
                }
                waiting.event_bytes += event.payload.len() + 256;
            }
            waiting.records.push(record);
        }
    }

    /// Moves all that is waiting to the end of `out`, and returns whether it tells of a change to code.
    pub fn collect(&self, now: Timestamp, out: &mut Vec<Record>) -> bool {
        let mut waiting = std::mem::take(&mut *self.lock());
        let has_code_changed = waiting.records.iter().any(|record| matches!(record.body, RecordKind::Runtime(_)));
        out.append(&mut waiting.records);
        if waiting.shed > 0 {
            out.push(Record::about(Pid(0), now, RecordKind::Lost(Loss::EventsShed, waiting.shed)));
        }
        has_code_changed
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
