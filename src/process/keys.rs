//! Numbers that tell processes and threads apart for a whole recording, which PIDs do not.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One process, from its fork to its exit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProcessKey(u64);

/// One thread, for as long as it keeps its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadKey(u64);

fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl ProcessKey {
    pub fn unique() -> ProcessKey {
        ProcessKey(next_number())
    }
}

impl ThreadKey {
    pub fn unique() -> ThreadKey {
        ThreadKey(next_number())
    }
}
