//! Merges the sources' records into one stream ordered by time.
//!
//! A record is held until every source has had time to deliver what came before it. Otherwise a sample
//! could overtake the mapping or the method that explains it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::Timestamp;
use crate::record::Record;

/// .NET flushes its streams every 100 ms, and later on a busy machine.
pub const DELAY: Duration = Duration::from_millis(300);
/// How long a sample in JIT code waits for that code's name.
pub const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Window(VecDeque<Record>);

impl Window {
    /// Records with the same time stay in the order of their arrival.
    pub fn add(&mut self, records: Vec<Record>) {
        let Some(oldest) = records.iter().map(|record| record.time).min() else { return };
        let settled = self.0.partition_point(|record| record.time <= oldest);
        self.0.extend(records);
        self.0.make_contiguous()[settled..].sort_by_key(|record| record.time);
    }

    pub fn pop_until(&mut self, limit: Timestamp) -> Option<Record> {
        if self.0.front()?.time <= limit { self.0.pop_front() } else { None }
    }

    pub fn put_back(&mut self, record: Record) {
        self.0.push_front(record);
    }

    /// Returns the memory that a burst took.
    pub fn shrink(&mut self) {
        if self.0.capacity() > 4096.max(8 * self.0.len()) {
            self.0.shrink_to(2 * self.0.len());
        }
    }
}
