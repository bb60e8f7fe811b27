//! What a caller asks of the reading of a trace.

use std::ops::ControlFlow;

use crate::analysis::debug_names::FindDebugFile;
use crate::analysis::event_types::EventType;
use crate::analysis::filter::Filter;
use crate::nettrace::reader::Event;

/// The word of `--per` that stands for web requests.
pub const PER_REQUEST: &str = "request";

/// What to keep of a trace, and how finely.
#[derive(Default, Clone)]
pub struct Options {
    pub filter: Filter,
    /// Keeps full names, and each unnamed frame.
    pub is_raw: bool,
    /// Keeps totals apart by time.
    pub has_timeline: bool,
    /// Keeps the lines of a function apart.
    pub has_lines: bool,
    /// The event that marks one operation, or [`PER_REQUEST`].
    pub per: Option<String>,
    /// Names the frames that the recording could not.
    pub find_debug_file: Option<FindDebugFile>,
}

/// An event that passes the filter.
pub struct ListedEvent<'a> {
    pub event: &'a Event<'a>,
    pub event_type: &'a EventType,
    /// Numbers the types of all files from 0 up.
    pub type_index: usize,
    pub tid: u32,
    /// Nanoseconds from the start of the trace.
    pub time: u64,
}

/// Sees events as they are read, and may end the reading.
pub type EventVisitor<'a> = &'a mut dyn FnMut(&ListedEvent<'_>) -> ControlFlow<()>;

impl Options {
    pub fn is_per_request(&self) -> bool {
        self.per.as_ref().is_some_and(|per| per.trim().trim_end_matches(['s', 'S']).eq_ignore_ascii_case(PER_REQUEST))
    }
}
