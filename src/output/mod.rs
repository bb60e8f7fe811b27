//! Where named rows go: a file, a server, or a buffer that waits for a trigger.

mod counts;
pub mod file;
pub mod push;
pub mod trigger;

pub use counts::{Counts, RowCounts};

use crate::model::Timestamp;
use crate::stacks::{OpenWait, RowSink, StackTrie};

/// One destination of a recording. Every call is made on the pipeline's thread, and holds it up.
///
/// Times are those of the rows, which trail the clock by the ordering window.
pub trait Output: RowSink + Send {
    /// Whether `flush` should be called. It is asked before each record, and several times a second without any.
    fn is_due(&self, now: Timestamp) -> bool;

    /// All rows before `now` have been written, and the waits in `open` are going on.
    fn flush(&mut self, now: Timestamp, open: &[OpenWait], stacks: &StackTrie);

    /// Sampling has stopped at `end`, and the last rows before that are about to come.
    fn expect_end(&mut self, _end: Timestamp) {}

    /// All rows before `end` have been written. Notes, losses and a few events may follow.
    fn stop(&mut self, end: Timestamp, open: &[OpenWait], stacks: &StackTrie);

    /// The last call.
    fn finish(&mut self, stacks: &StackTrie);

    /// What it has saved, if it is the output that the summary describes.
    fn saved(&self) -> Option<Saved<'_>> {
        None
    }
}

/// What a recording's files hold so far.
pub struct Saved<'a> {
    pub counts: &'a Counts,
    pub files: u32,
    pub bytes: u64,
    /// They take no more samples or events, so the recording should end.
    pub is_full: bool,
}
