//! Bounds what following requests costs a busy service.
//!
//! A runtime cannot be told to follow one request in a hundred. So all are followed for a while, and then none, until
//! the mean rate of events is back within the budget. A spell goes into debt to see its slow requests to their end.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

/// An event and its stack cost the target about 10 µs, so this is 2% of one CPU.
const EVENTS_A_SECOND: f64 = 2000.0;
/// What a quiet time can save up.
const MOST_SAVED: f64 = 10_000.0;
const MOST_OWED: f64 = 200_000.0;
const SHORTEST_SPELL: Duration = Duration::from_millis(200);
/// A long poll or a WebSocket may never end.
const LONGEST_REQUEST: Duration = Duration::from_secs(5);
const MAX_REQUESTS: usize = 16_384;
const MAX_ID_BYTES: usize = 256;

/// How many events one process may still write about the steps of its requests.
pub struct StepBudget {
    balance: f64,
    balanced_at: Instant,
    /// `None` during a rest.
    spell_began: Option<Instant>,
    /// The requests that the spell waits for, by id, and when each began.
    open_requests: FxHashMap<String, Instant>,
    /// A runtime sends one thread's events after another's, so an end can come before its start.
    early_ends: FxHashMap<String, Instant>,
}

impl StepBudget {
    pub fn new(now: Instant) -> StepBudget {
        StepBudget {
            balance: MOST_SAVED,
            balanced_at: now,
            spell_began: None,
            open_requests: FxHashMap::default(),
            early_ends: FxHashMap::default(),
        }
    }

    pub fn begin_spell(&mut self, now: Instant) {
        self.spend(0, now);
        self.spell_began = Some(now);
    }

    pub fn is_in_spell(&self) -> bool {
        self.spell_began.is_some()
    }

    pub fn request_started(&mut self, id: String, now: Instant) {
        if self.early_ends.remove(&id).is_none() && self.takes_note_of(&id, now) {
            self.open_requests.insert(id, now);
        }
    }

    pub fn request_ended(&mut self, id: String, now: Instant) {
        if self.open_requests.remove(&id).is_none() && self.takes_note_of(&id, now) {
            self.early_ends.insert(id, now);
        }
    }

    /// Returns whether it is time to stop following.
    pub fn spend(&mut self, events: usize, now: Instant) -> bool {
        let earned = now.duration_since(self.balanced_at).as_secs_f64() * EVENTS_A_SECOND;
        self.balance = (self.balance + earned).min(MOST_SAVED) - events as f64;
        self.balanced_at = now;
        for requests in [&mut self.open_requests, &mut self.early_ends] {
            requests.retain(|_, seen| now.duration_since(*seen) < LONGEST_REQUEST);
        }
        self.is_used_up(now) && (self.open_requests.is_empty() || self.balance < -MOST_OWED)
    }

    /// Returns how long to rest before the next.
    pub fn end_spell(&mut self, now: Instant) -> Duration {
        self.spend(0, now);
        self.spell_began = None;
        self.open_requests.clear();
        self.early_ends.clear();
        Duration::from_secs_f64((MOST_SAVED - self.balance) / EVENTS_A_SECOND)
    }

    fn takes_note_of(&self, id: &str, now: Instant) -> bool {
        let has_room = self.open_requests.len() + self.early_ends.len() < MAX_REQUESTS && id.len() <= MAX_ID_BYTES;
        has_room && !self.is_used_up(now)
    }

    fn is_used_up(&self, now: Instant) -> bool {
        self.balance < 0.0 && self.spell_began.is_some_and(|began| now.duration_since(began) >= SHORTEST_SPELL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(100);

    /// The length of each spell of an hour, in ticks. One request begins at each tick, and lasts `request_ticks`.
    fn spells(events_a_second: usize, request_ticks: usize) -> Vec<usize> {
        let start = Instant::now();
        let mut budget = StepBudget::new(start);
        budget.begin_spell(start);
        let mut now = start;
        let mut spells = Vec::new();
        let mut tick = 0_usize;
        while now - start < Duration::from_secs(3600) {
            now += TICK;
            tick += 1;
            budget.request_started(tick.to_string(), now);
            budget.request_ended(tick.saturating_sub(request_ticks).to_string(), now);
            if budget.spend(events_a_second / 10, now) {
                now += budget.end_spell(now);
                budget.begin_spell(now);
                spells.push(std::mem::take(&mut tick));
            }
        }
        spells
    }

    #[test]
    fn a_quiet_service_is_always_followed_and_a_busy_one_keeps_to_the_budget() {
        assert!(spells(1500, 0).is_empty());
        for request_ticks in [0, 10, usize::MAX] {
            let spells = spells(100_000, request_ticks);
            let (written, rests) = (spells.iter().sum::<usize>() * 10_000, spells.len());
            assert!((1900..2200).contains(&(written / 3600)) && rests > 10, "{written} events, {rests} rests");
        }
    }

    #[test]
    fn an_end_that_comes_before_its_start_is_not_waited_for() {
        let now = Instant::now();
        let mut budget = StepBudget::new(now);
        budget.begin_spell(now);
        budget.request_ended("a".into(), now);
        budget.request_started("a".into(), now);
        assert!(budget.spend(20_000, now + SHORTEST_SPELL));
    }

    #[test]
    fn a_spell_waits_for_the_requests_that_began_before_it_was_used_up() {
        // At this rate the savings last for six ticks.
        assert_eq!(spells(20_000, 0)[0], 6);
        assert_eq!(spells(20_000, 20)[0], 6 + 20);
        assert_eq!(spells(20_000, usize::MAX)[0], 6 + 50);
        assert_eq!(spells(100_000, usize::MAX)[0], 22);
    }
}
