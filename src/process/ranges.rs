//! Values by address range. Ranges never overlap.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Debug, Clone)]
pub struct RangeMap<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        RangeMap(BTreeMap::new())
    }
}

impl<T> RangeMap<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, address: u64) -> Option<&T> {
        self.0.range(..=address).next_back().filter(|(_, (end, _))| address < *end).map(|(_, (_, value))| value)
    }

    /// The entries that share an address with `range`, highest first.
    pub fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = (Range<u64>, &T)> {
        let entries = self.0.range(..range.end).rev().map(|(&start, (end, value))| (start..*end, value));
        entries.take_while(|(found, _)| found.end > range.start)
    }

    /// Removes every entry that `range` touches, whole, and returns them.
    pub fn remove_overlapping(&mut self, range: &Range<u64>) -> Vec<(Range<u64>, T)> {
        let starts: Vec<u64> = self.overlapping(range).map(|(found, _)| found.start).collect();
        starts.into_iter().filter_map(|start| self.0.remove(&start).map(|(end, value)| (start..end, value))).collect()
    }

    /// Adds an entry, and removes those that it touches.
    pub fn replace(&mut self, range: Range<u64>, value: T) -> Vec<(Range<u64>, T)> {
        let removed = self.remove_overlapping(&range);
        if !range.is_empty() {
            self.0.insert(range.start, (range.end, value));
        }
        removed
    }
}

impl<T: Clone> RangeMap<T> {
    /// Empties `range` as munmap would: an entry keeps its parts on either side.
    pub fn cut_out(&mut self, range: &Range<u64>) {
        for (found, value) in self.remove_overlapping(range) {
            if found.start < range.start {
                self.0.insert(found.start, (range.start, value.clone()));
            }
            if found.end > range.end {
                self.0.insert(range.end, (found.end, value));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::RangeMap;

    #[test]
    fn cutting_keeps_both_sides_and_replacing_keeps_neither() {
        let mut map = RangeMap::default();
        map.replace(10..40, 'a');
        map.cut_out(&(20..30));
        assert_eq!(
            [9, 10, 19, 20, 29, 30, 39, 40].map(|at| map.get(at).is_some()),
            [false, true, true, false, false, true, true, false]
        );
        assert_eq!(map.replace(15..30, 'b'), [(10..20, 'a')]);
        assert_eq!([10, 15, 30].map(|at| map.get(at).copied()), [None, Some('b'), Some('a')]);
    }
}
