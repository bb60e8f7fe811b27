//! Makes the rundowns of many processes take turns.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::free_memory::LimitId;
use super::link::Link;
use super::threads::lock;
use crate::model::Pid;

const MOST_AT_ONCE: usize = 4;
/// After this long a rundown no longer holds others up: its process may be frozen.
const LONGEST_TURN: Duration = Duration::from_millis(1500);

/// Lets few rundowns run at once, and only one under the same memory limit.
#[derive(Default)]
pub struct RundownGate {
    running: Mutex<Vec<Entry>>,
    freed: Condvar,
}

/// A rundown that is under way.
struct Entry {
    pid: Pid,
    limit: Option<LimitId>,
    since: Instant,
}

/// The right to run a rundown, until this is dropped.
pub struct Turn<'a>(&'a RundownGate, Pid);

impl RundownGate {
    /// `None` if the process ends or is given up on first.
    pub fn wait_for_turn(&self, link: &Link, limit: Option<LimitId>) -> Option<Turn<'_>> {
        let mut running = lock(&self.running);
        while link.is_connected() {
            // Waiting here is not the process's silence.
            link.heard();
            running.retain(|entry| entry.since.elapsed() < LONGEST_TURN);
            if running.len() < MOST_AT_ONCE && running.iter().all(|entry| limit.is_none() || entry.limit != limit) {
                running.push(Entry { pid: link.pid, limit, since: Instant::now() });
                return Some(Turn(self, link.pid));
            }
            running = self.freed.wait_timeout(running, LONGEST_TURN / 8).unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.running).retain(|entry| entry.pid != self.1);
        self.0.freed.notify_all();
    }
}
