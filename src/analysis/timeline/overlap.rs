//! Counts a process's time once where two recordings of a machine both hold it, as two captures of triggers can.

use std::collections::HashMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::head::Head;
use super::survey::Part;
use crate::dotnet::code_events::CodeEvent;
use crate::nettrace::reader::Event;
use crate::nettrace::vocabulary::{UCOLLECT, UNIVERSAL_SYSTEM};

/// What the files that have been read cover of one machine.
#[derive(Default)]
pub struct Covered {
    /// The last file of each recording so far.
    last_heads: Vec<Head>,
    /// By PID, then by recording: the ticks up to which it holds that process.
    ends: FxHashMap<u32, HashMap<usize, u64>>,
}

/// Sorts the events of one file into new ones and repeated ones.
pub struct FileFilter {
    recording: usize,
    /// By PID: the ticks up to which another recording holds it.
    repeated_until: FxHashMap<u32, u64>,
    pids: FxHashSet<u32>,
    last_pid: Option<u32>,
    last_ticks: u64,
    pub has_dropped: bool,
}

impl Covered {
    pub fn begin(&mut self, part: &Part) -> FileFilter {
        let continued = self.last_heads.iter().rposition(|head| part.head.follows(head));
        let recording = continued.unwrap_or(self.last_heads.len());
        match self.last_heads.get_mut(recording) {
            Some(head) => *head = part.head.clone(),
            None => self.last_heads.push(part.head.clone()),
        }
        let mut repeated_until = FxHashMap::default();
        self.ends.retain(|&pid, ends| {
            // The ticks of another boot mean nothing here, so its files are told by the wall clock.
            ends.retain(|&other, &mut end| self.last_heads[other].time_at(end) >= part.head.start);
            let of_others = ends.iter().filter(|(other, _)| **other != recording);
            repeated_until.extend(of_others.map(|(_, &end)| (pid, end)).max());
            !ends.is_empty()
        });
        FileFilter {
            recording,
            repeated_until,
            pids: FxHashSet::default(),
            last_pid: None,
            last_ticks: 0,
            has_dropped: false,
        }
    }

    pub fn end(&mut self, filter: FileFilter) {
        for pid in filter.pids {
            self.ends.entry(pid).or_default().insert(filter.recording, filter.last_ticks);
        }
    }
}

impl FileFilter {
    #[inline]
    pub fn keep(&mut self, event: &Event<'_>) -> bool {
        if self.last_pid != Some(event.pid) {
            self.last_pid = Some(event.pid);
            self.pids.insert(event.pid);
        }
        self.last_ticks = self.last_ticks.max(event.ticks);
        let is_repeated = self.repeated_until.get(&event.pid).is_some_and(|&end| event.ticks <= end);
        let is_dropped = is_repeated && !is_needed_later(event);
        self.has_dropped |= is_dropped;
        !is_dropped
    }
}

/// Processes, mappings and names hold for the rest of the file too.
fn is_needed_later(event: &Event<'_>) -> bool {
    matches!(event.schema.provider.as_str(), UNIVERSAL_SYSTEM | UCOLLECT)
        || CodeEvent::decode(event.schema, event.payload).is_some()
}
