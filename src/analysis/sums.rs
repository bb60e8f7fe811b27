//! Sums events by thread, stack and time slice, so that memory does not grow with their number.

use std::collections::HashMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::stack_table::StackId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key<T> {
    pub thread: u32,
    pub stack: StackId,
    pub slice: u16,
    pub detail: T,
}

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

    pub fn into_rows(self) -> impl Iterator<Item = (Key<T>, Total)> {
        self.0.into_iter()
    }
}

/// Numbers distinct texts.
#[derive(Default)]
pub struct Texts {
    pub texts: Vec<String>,
    ids: HashMap<String, u32>,
}

impl Texts {
    /// Once `limit` texts are held, a new one is replaced by `instead`.
    pub fn id(&mut self, text: String, limit: usize, instead: &str) -> u32 {
        let is_refused = self.texts.len() >= limit && !self.ids.contains_key(&text);
        *self.ids.entry(if is_refused { instead.to_owned() } else { text }).or_insert_with_key(|text| {
            self.texts.push(text.clone());
            self.texts.len() as u32 - 1
        })
    }
}
