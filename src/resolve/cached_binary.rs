//! A binary with the answers that it has given, so that each new process that maps it need not read it again.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::binary::{Binary, Symbol};
use crate::model::FileOffset;
use crate::unwind::Step;
use crate::unwind::rules::{self, Position, Rule};

/// Of each kind. Beyond it they are forgotten, and found again.
const MAX_ANSWERS: usize = 4096;
/// An answer with its key, its share of the table, and a name of the usual length.
const ANSWER_BYTES: usize = 128;

/// A binary, and its answers by file offset.
pub struct CachedBinary {
    pub binary: Binary,
    steps: FxHashMap<(FileOffset, Position), Option<Step>>,
    return_addresses: FxHashMap<FileOffset, bool>,
    symbols: FxHashMap<FileOffset, Option<Arc<Symbol>>>,
}

impl CachedBinary {
    pub fn new(binary: Binary) -> CachedBinary {
        CachedBinary {
            binary,
            steps: FxHashMap::default(),
            return_addresses: FxHashMap::default(),
            symbols: FxHashMap::default(),
        }
    }

    pub fn step(&mut self, at: FileOffset, position: Position) -> Option<Step> {
        remembered(&mut self.steps, (at, position), || rules::for_binary(&mut self.binary, at, position))
    }

    /// False only if the bytes before `at` are known to be no call.
    pub fn may_be_return_address(&mut self, at: FileOffset) -> bool {
        // No call comes before a signal trampoline or the root of a goroutine.
        let needs_no_call = match self.step(at, Position::AfterCall).map(|step| step.rule) {
            Some(Rule::Complex(rule)) => rule.is_signal_frame(),
            rule => matches!(rule, Some(Rule::Root)),
        };
        needs_no_call || remembered(&mut self.return_addresses, at, || rules::may_follow_call(&self.binary, at.0))
    }

    pub fn symbol(&mut self, at: FileOffset) -> Option<Arc<Symbol>> {
        remembered(&mut self.symbols, at, || self.binary.symbol(at).map(Arc::new))
    }

    pub fn heap_bytes(&self) -> usize {
        self.binary.heap_bytes() + ANSWER_BYTES * (self.steps.len() + self.return_addresses.len() + self.symbols.len())
    }
}

fn remembered<K: Eq + Hash, T: Clone>(answers: &mut FxHashMap<K, T>, key: K, find: impl FnOnce() -> T) -> T {
    if answers.len() >= MAX_ANSWERS {
        answers.clear();
    }
    answers.entry(key).or_insert_with(find).clone()
}
