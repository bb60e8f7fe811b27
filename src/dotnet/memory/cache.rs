//! What a reader remembers: pages for a moment, and facts about types and modules for as long as they hold.

use std::cell::RefCell;
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::error::Result;
use crate::model::{Memory, SharedMemory};

const PAGE_BYTES: usize = 4096;
const MAX_PAGES: usize = 256;
const MAX_FACTS: usize = 1 << 16;

type Pages = FxHashMap<u64, Box<[u8; PAGE_BYTES]>>;

/// Turns the dozens of small reads behind one name into a few system calls. It keeps nothing unless told to.
pub struct PageCache {
    memory: SharedMemory,
    pages: Mutex<Option<Pages>>,
}

impl PageCache {
    pub fn new(memory: SharedMemory) -> PageCache {
        PageCache { memory, pages: Mutex::new(None) }
    }

    /// Runs `read`, during which a page may be as old as the call.
    pub fn during<T>(&self, read: impl FnOnce() -> T) -> T {
        let outer = self.pages().replace(Pages::default());
        let result = read();
        *self.pages() = outer.map(|_| Pages::default());
        result
    }

    fn pages(&self) -> MutexGuard<'_, Option<Pages>> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn page<'a>(&self, pages: &'a mut Pages, start: u64) -> Option<&'a [u8; PAGE_BYTES]> {
        if !pages.contains_key(&start) {
            let mut page = Box::new([0; PAGE_BYTES]);
            if self.memory.read(start, &mut *page) < PAGE_BYTES {
                return None;
            }
            if pages.len() == MAX_PAGES {
                pages.clear();
            }
            pages.insert(start, page);
        }
        pages.get(&start).map(Box::as_ref)
    }
}

impl Memory for PageCache {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let offset = address as usize % PAGE_BYTES;
        if offset + into.len() <= PAGE_BYTES
            && let Some(pages) = &mut *self.pages()
            && let Some(page) = self.page(pages, address - offset as u64)
        {
            into.copy_from_slice(&page[offset..][..into.len()]);
            return into.len();
        }
        self.memory.read(address, into)
    }
}

/// Facts by the address of what they describe. A collectible thing's address can be reused, so those are kept apart.
pub struct Facts<K, V> {
    lasting: RefCell<FxHashMap<K, V>>,
    collectible: RefCell<FxHashMap<K, V>>,
}

impl<K, V> Default for Facts<K, V> {
    fn default() -> Self {
        Facts { lasting: RefCell::default(), collectible: RefCell::default() }
    }
}

impl<K: Hash + Eq, V: Clone> Facts<K, V> {
    /// `read` also says whether the thing is collectible. It may ask for other facts.
    pub fn get_or_read(&self, key: K, read: impl FnOnce() -> Result<(V, bool)>) -> Result<V> {
        let known = [&self.lasting, &self.collectible].into_iter().find_map(|facts| facts.borrow().get(&key).cloned());
        if let Some(value) = known {
            return Ok(value);
        }
        let (value, is_collectible) = read()?;
        let mut facts = if is_collectible { self.collectible.borrow_mut() } else { self.lasting.borrow_mut() };
        if facts.len() == MAX_FACTS {
            facts.clear();
        }
        facts.insert(key, value.clone());
        Ok(value)
    }

    pub fn forget_collectible(&self) {
        self.collectible.borrow_mut().clear();
    }
}
