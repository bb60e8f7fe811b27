//! Watches ucollect's own heap, and gives its free pages back.

use std::time::Duration;

use crate::model::Timestamp;
use crate::sys::own_process;

const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// Pages that are given back must be faulted in again, so it is done seldom, or when the heap has grown by this much.
const TRIM_PERIOD: Duration = Duration::from_secs(10);
const TRIM_GROWTH: u64 = 8 << 20;

#[derive(Default)]
pub struct OwnHeap {
    last_look: Timestamp,
    last_trim: Timestamp,
    bytes_after_trim: u64,
    peak_bytes: Option<u64>,
}

impl OwnHeap {
    pub fn trim_if_due(&mut self, now: Timestamp) {
        if now.since(self.last_look) < LOOK_PERIOD {
            return;
        }
        self.last_look = now;
        let bytes = own_process::heap_bytes();
        self.peak_bytes = self.peak_bytes.max(bytes);
        if now.since(self.last_trim) > TRIM_PERIOD || bytes > Some(self.bytes_after_trim + TRIM_GROWTH) {
            own_process::trim_heap();
            self.last_trim = now;
            self.bytes_after_trim = own_process::heap_bytes().unwrap_or(0);
        }
    }

    pub fn peak_bytes(&self) -> Option<u64> {
        self.peak_bytes.max(own_process::heap_bytes())
    }
}
