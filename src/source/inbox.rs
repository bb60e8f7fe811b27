//! Where sources with threads of their own leave records. Posting never waits for the pipeline.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::{Loss, Pid, Timestamp};
use crate::record::{Record, RecordKind};

const USUAL_EVENT_BUDGET: usize = 16 << 20;

/// The records that wait for the collector. Clones share them.
#[derive(Clone)]
pub struct Inbox {
    waiting: Arc<Mutex<Waiting>>,
    /// Events beyond this many waiting bytes are shed. Other records never are: names depend on them.
    event_budget: usize,
}

impl Default for Inbox {
    fn default() -> Inbox {
        Inbox::holding_at_most(USUAL_EVENT_BUDGET)
    }
}

#[derive(Default)]
struct Waiting {
    records: Vec<Record>,
    event_bytes: usize,
    shed: u64,
}

impl Inbox {
    pub fn holding_at_most(event_bytes: usize) -> Inbox {
        Inbox { waiting: Arc::default(), event_budget: event_bytes }
    }

    /// Takes all of `records`, and leaves the vector empty for reuse.
    pub fn post(&self, records: &mut Vec<Record>) {
        let mut waiting = self.lock();
        for record in records.drain(..) {
            if record.is_event() {
                if waiting.event_bytes > self.event_budget {
                    waiting.shed += 1;
                    continue;
                }
                waiting.event_bytes += record.size();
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
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
