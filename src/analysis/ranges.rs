//! Address ranges, of which a new one replaces what it covers.

use std::collections::BTreeMap;

/// Ranges that do not overlap, by start: the end, and a value.
#[derive(Default)]
pub struct Ranges(BTreeMap<u64, (u64, usize)>);

impl Ranges {
    pub fn get(&self, address: u64) -> Option<usize> {
        self.0.range(..=address).next_back().filter(|(_, (end, _))| address < *end).map(|(_, &(_, value))| value)
    }

    /// Removes the range that starts here, and returns its end.
    pub fn remove(&mut self, start: u64) -> Option<u64> {
        self.0.remove(&start).map(|(end, _)| end)
    }

    /// Older ranges keep only their parts outside the new one.
    pub fn insert(&mut self, start: u64, end: u64, value: usize) {
        while let Some((&old_start, &(old_end, old))) = self.0.range(..end).next_back().filter(|(_, old)| old.0 > start)
        {
            self.0.remove(&old_start);
            if old_end > end {
                self.0.insert(end, (old_end, old));
            }
            if old_start < start {
                self.0.insert(old_start, (start, old));
            }
        }
        self.0.insert(start, (end, value));
    }
}
