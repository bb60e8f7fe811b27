//! What every file in which a runtime lists its generated code can tell.

use std::ops::Range;
use std::sync::Arc;

use crate::model::Timestamp;

pub const EVERY_ADDRESS: Range<u64> = 0..u64::MAX;
const MAX_LISTED_CHANGES: usize = 4096;

/// A named piece of generated code.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JitCode {
    pub range: Range<u64>,
    pub name: Arc<str>,
}

/// A source of names for one process's generated code.
pub trait JitNames: Send {
    /// The code at `address` at `time`, as of the last refresh.
    fn lookup(&mut self, address: u64, time: Timestamp) -> Option<JitCode>;

    /// Reads what is new up to `time`, and returns the addresses for which earlier answers are outdated.
    fn refresh(&mut self, time: Timestamp) -> Vec<Range<u64>>;
}

/// Keeps a list of changes short, by making a long one cover everything.
pub fn add_change(changed: &mut Vec<Range<u64>>, range: Range<u64>) {
    if changed.len() >= MAX_LISTED_CHANGES {
        changed.clear();
        changed.push(EVERY_ADDRESS);
    } else if changed.first() != Some(&EVERY_ADDRESS) {
        changed.push(range);
    }
}
