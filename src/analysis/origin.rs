//! Whose event it is, and when it happened.

/// An event's process and thread by their indexes, and its nanoseconds from the start of the trace.
#[derive(Debug, Clone, Copy)]
pub struct Origin {
    pub process: usize,
    pub thread: usize,
    pub time: u64,
}
