//! Tells what the holder of a lock did while other threads waited for it.
//!
//! A runtime names the holder when a wait begins, and the thread whose wait ends is the next. No event tells of a
//! release, so a short turn may be mostly time outside the lock, and is left out.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::stack_table::StackId;

/// In nanoseconds.
const SHORTEST_TURN: u64 = 20_000_000;
/// For when the events that end waits are lost.
const MAX_LOCKS: usize = 10_000;

/// By its process and the runtime's id for it.
pub type LockId = (usize, u64);

/// One thread's time with a lock that others wait for.
pub struct Turn {
    pub holder: Option<usize>,
    pub span: Range<u64>,
    /// The holder's nanoseconds on each stack. Empty for a short turn.
    pub stacks: FxHashMap<StackId, u64>,
}

/// The locks that are being waited for. Threads are given by their indexes.
#[derive(Default)]
pub struct LockHolders {
    locks: FxHashMap<LockId, ContendedLock>,
    /// By waiting thread.
    awaited: FxHashMap<usize, LockId>,
}

struct ContendedLock {
    waiters: usize,
    turn: Turn,
}

impl Turn {
    fn new(holder: Option<usize>, time: u64) -> Turn {
        Turn { holder, span: time..time, stacks: FxHashMap::default() }
    }

    /// Gives the lock to `holder`, and returns the turn that this ends.
    fn pass_to(&mut self, holder: Option<usize>, time: u64) -> Turn {
        let mut ended = std::mem::replace(self, Turn::new(holder, time));
        ended.span.end = time.max(ended.span.start);
        if ended.span.end - ended.span.start < SHORTEST_TURN {
            ended.stacks.clear();
        }
        ended
    }
}

impl LockHolders {
    /// Returns the turn of an earlier holder, if this shows it to be over.
    pub fn begin_wait(&mut self, waiter: usize, id: LockId, holder: Option<usize>, time: u64) -> Option<Turn> {
        // The end of its last wait may have been lost.
        self.end_wait(waiter, time);
        if self.locks.len() >= MAX_LOCKS {
            return None;
        }
        self.awaited.insert(waiter, id);
        let lock = self.locks.entry(id).or_insert_with(|| ContendedLock { waiters: 0, turn: Turn::new(holder, time) });
        lock.waiters += 1;
        if lock.turn.holder == holder {
            return None;
        }
        // The supposed holder let go at an unknown time, or its wait had only timed out.
        lock.turn.stacks.clear();
        Some(lock.turn.pass_to(holder, time))
    }

    /// Returns the turn that the waiter has waited out.
    pub fn end_wait(&mut self, waiter: usize, time: u64) -> Option<Turn> {
        let id = self.awaited.remove(&waiter)?;
        let lock = self.locks.get_mut(&id)?;
        let ended = lock.turn.pass_to(Some(waiter), time);
        lock.waiters -= 1;
        if lock.waiters == 0 {
            self.locks.remove(&id);
        }
        Some(ended)
    }

    /// Takes in a sample or a wait of any thread.
    #[inline]
    pub fn note_time(&mut self, thread: usize, stack: StackId, span: Range<u64>) {
        for lock in self.locks.values_mut().filter(|lock| lock.turn.holder == Some(thread)) {
            let total = lock.turn.stacks.entry(stack).or_default();
            *total = total.saturating_add(span.end.saturating_sub(span.start.max(lock.turn.span.start)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCK: LockId = (0, 7);

    fn summary(turn: Option<Turn>) -> (Option<usize>, Range<u64>, u64) {
        let turn = turn.unwrap();
        (turn.holder, turn.span, turn.stacks.values().sum())
    }

    #[test]
    fn each_holder_is_charged_while_others_wait_and_no_longer() {
        let [one, two, three] = [1, 2, 3].map(|turns| turns * SHORTEST_TURN);
        let mut holders = LockHolders::default();
        assert!(holders.begin_wait(1, LOCK, Some(0), one).is_none());
        assert!(holders.begin_wait(2, LOCK, Some(0), one + 1).is_none());
        holders.note_time(0, StackId::EMPTY, 0..two);
        assert_eq!(summary(holders.end_wait(1, two)), (Some(0), one..two, one));
        holders.note_time(0, StackId::EMPTY, two..three);
        holders.note_time(1, StackId::EMPTY, two..two + 5);
        assert_eq!(summary(holders.end_wait(2, three)), (Some(1), two..three, 5));
        assert!(holders.locks.is_empty());
    }

    #[test]
    fn a_short_turn_names_no_stack_nor_does_one_whose_end_was_not_seen() {
        let mut holders = LockHolders::default();
        holders.begin_wait(1, LOCK, Some(0), 0);
        holders.begin_wait(2, LOCK, Some(0), 0);
        holders.note_time(0, StackId::EMPTY, 0..100);
        assert_eq!(summary(holders.end_wait(1, 100)), (Some(0), 0..100, 0));
        let later = 2 * SHORTEST_TURN;
        holders.note_time(1, StackId::EMPTY, 100..later);
        assert_eq!(summary(holders.begin_wait(3, LOCK, Some(0), later)), (Some(1), 100..later, 0));
    }
}
