//! A binary with the answers that it has given, so that each new process that maps it need not read it again.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::binary::{Binary, Symbol};
use crate::model::{FileOffset, FrameRule};
use crate::process::RangeMap;
use crate::unwind::Step;
use crate::unwind::rules::{self, Position, Rule};

/// Of each kind. Beyond it they are forgotten, and found again.
const MAX_ANSWERS: usize = 4096;
const MAX_ROWS: usize = 16_384;
/// An answer with its key, its share of the table, and a name of the usual length.
const ANSWER_BYTES: usize = 128;

/// A binary, and its answers by file offset.
pub struct CachedBinary {
    pub binary: Binary,
    /// One row of a table holds for most of a function, so a new leaf seldom needs the file.
    rows: RangeMap<FrameRule>,
    steps: FxHashMap<(FileOffset, Position), Option<Step>>,
    return_addresses: FxHashMap<FileOffset, bool>,
    symbols: FxHashMap<FileOffset, Option<Arc<Symbol>>>,
}

impl CachedBinary {
    pub fn new(binary: Binary) -> CachedBinary {
        CachedBinary {
            binary,
            rows: RangeMap::default(),
            steps: FxHashMap::default(),
            return_addresses: FxHashMap::default(),
            symbols: FxHashMap::default(),
        }
    }

    pub fn step(&mut self, at: FileOffset, position: Position) -> Option<Step> {
        if !self.steps.contains_key(&(at, position))
            && let Some(rule) = self.table_rule(at, position)
        {
            return Some(Step::exact(Rule::Frame(rule)));
        }
        remembered(&mut self.steps, (at, position), || rules::for_binary(&mut self.binary, at, position))
    }

    fn table_rule(&mut self, at: FileOffset, position: Position) -> Option<FrameRule> {
        // A return address just past a row may be the start of a signal trampoline.
        let instruction = at.0.wrapping_sub((position == Position::AfterCall).into());
        if let Some(&rule) = self.rows.get(instruction).filter(|&rule| self.rows.get(at.0) == Some(rule)) {
            return Some(rule);
        }
        let (range, rule) = rules::table_row(&mut self.binary, at, position)?;
        if self.rows.len() >= MAX_ROWS {
            self.rows = RangeMap::default();
        }
        if range.contains(&instruction) {
            self.rows.replace(range, rule);
        }
        Some(rule)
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
        self.binary.heap_bytes()
            + ANSWER_BYTES * (self.rows.len() + self.steps.len() + self.return_addresses.len() + self.symbols.len())
    }
}

fn remembered<K: Eq + Hash, T: Clone>(answers: &mut FxHashMap<K, T>, key: K, find: impl FnOnce() -> T) -> T {
    if answers.len() >= MAX_ANSWERS {
        answers.clear();
    }
    answers.entry(key).or_insert_with(find).clone()
}
