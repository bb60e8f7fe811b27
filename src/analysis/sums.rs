//! Sums events by thread, stack and time slice, so that memory does not grow with their number.

use std::hash::Hash;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::stack_table::StackId;

/// Events with equal keys are added up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key<T> {
    pub thread: u32,
    pub stack: StackId,
    pub slice: u16,
    pub detail: T,
}

/// How many events there were, and what they came to.
#[derive(Debug, Default, Clone, Copy)]
pub struct Total {
    pub count: u64,
    /// Nanoseconds or bytes.
    pub amount: u64,
}

impl Total {
    pub fn add(&mut self, other: Total) {
        self.count = self.count.saturating_add(other.count);
        self.amount = self.amount.saturating_add(other.amount);
    }
}

/// The totals of one kind of event.
pub struct Sums<T>(FxHashMap<Key<T>, Total>);

impl<T> Default for Sums<T> {
    fn default() -> Self {
        Sums(FxHashMap::default())
    }
}

impl<T: Copy + Eq + Hash> Sums<T> {
    #[inline]
    pub fn add(&mut self, key: Key<T>, count: u64, amount: u64) {
        self.0.entry(key).or_default().add(Total { count, amount });
    }

    /// Joins each pair of time slices into one.
    pub fn halve_slices(&mut self) {
        for (key, total) in std::mem::take(&mut self.0) {
            self.add(Key { slice: key.slice / 2, ..key }, total.count, total.amount);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn rows(&self) -> impl Iterator<Item = (&Key<T>, &Total)> {
        self.0.iter()
    }

    pub fn into_rows(self) -> impl Iterator<Item = (Key<T>, Total)> {
        self.0.into_iter()
    }
}

/// Numbers distinct texts.
#[derive(Default)]
pub struct Texts(IndexSet<String>);

impl Texts {
    /// Once `limit` texts are held, a new one is replaced by `instead`.
    pub fn id(&mut self, text: String, limit: usize, instead: &str) -> u32 {
        let is_refused = self.0.len() >= limit && !self.0.contains(&text);
        self.0.insert_full(if is_refused { instead.to_owned() } else { text }).0 as u32
    }

    pub fn into_vec(self) -> Vec<String> {
        self.0.into_iter().collect()
    }
}
