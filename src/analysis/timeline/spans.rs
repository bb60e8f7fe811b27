//! Which files a timeline was read from, and what lies between them. Times are nanoseconds from its start.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jiff::Timestamp;

use super::error::Problem;

/// Less than this is the time that a recording needs to stop or start.
const MIN_GAP: u64 = 100_000_000;

/// The files behind a trace.
#[derive(Default)]
pub struct Timeline {
    /// Those that were read, oldest first.
    pub files: Vec<FileSpan>,
    pub warnings: Vec<TimelineWarning>,
}

/// One file's place on the timeline.
pub struct FileSpan {
    pub name: String,
    /// Empty if the file does not say.
    pub host: String,
    pub span: Range<u64>,
}

/// A time between two files of a host.
#[derive(Debug, PartialEq, Eq)]
pub struct Gap<'a> {
    pub host: &'a str,
    pub span: Range<u64>,
}

/// Something that was left out, or that had to be decided.
#[derive(Debug)]
pub enum TimelineWarning {
    Skipped {
        name: String,
        problem: Problem,
    },
    /// This file repeats a time of some processes, which an earlier file already holds.
    Overlap {
        name: String,
    },
    /// A time of day comes more than once in the timeline.
    RepeatedTime {
        option: &'static str,
        chosen: Timestamp,
    },
}

impl Timeline {
    pub fn hosts(&self) -> BTreeSet<&str> {
        self.files.iter().map(|file| file.host.as_str()).filter(|host| !host.is_empty()).collect()
    }

    /// The gaps, as far as they lie in `window`.
    pub fn gaps(&self, window: &Range<u64>) -> Vec<Gap<'_>> {
        let mut ends = BTreeMap::new();
        let mut gaps = Vec::new();
        for file in &self.files {
            let end = ends.entry(&file.host).or_insert(file.span.start);
            let span = window.start.max(*end)..window.end.min(file.span.start);
            if span.end.saturating_sub(span.start) >= MIN_GAP {
                gaps.push(Gap { host: &file.host, span });
            }
            *end = file.span.end.max(*end);
        }
        gaps
    }
}
