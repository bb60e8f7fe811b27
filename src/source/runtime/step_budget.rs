//! Bounds what following requests costs a busy service.
//!
//! A runtime cannot be told to follow one request in a hundred. So all are followed for a while, and then none, until
//! the mean rate of events is back within the budget.

use std::time::{Duration, Instant};

/// An event and its stack cost the target about 10 µs, so this is 2% of one CPU.
const EVENTS_A_SECOND: f64 = 2000.0;
/// What a quiet time can save up.
const MOST_SAVED: f64 = 10_000.0;
/// Each spell may be twice as long as the last, so that long requests come to fit in one.
const FIRST_SPELL: Duration = Duration::from_millis(200);
const LONGEST_SPELL: Duration = Duration::from_millis(3200);

/// How many events one process may still write about the steps of its requests.
pub struct StepBudget {
    balance: f64,
    balanced_at: Instant,
    spell_began: Instant,
    shortest_spell: Duration,
}

impl StepBudget {
    pub fn new(now: Instant) -> StepBudget {
        StepBudget { balance: MOST_SAVED, balanced_at: now, spell_began: now, shortest_spell: FIRST_SPELL }
    }

    pub fn begin_spell(&mut self, now: Instant) {
        self.spell_began = now;
    }

    /// Returns whether it is time to stop following.
    pub fn spend(&mut self, events: usize, now: Instant) -> bool {
        let earned = now.duration_since(self.balanced_at).as_secs_f64() * EVENTS_A_SECOND;
        self.balance = (self.balance + earned).min(MOST_SAVED) - events as f64;
        self.balanced_at = now;
        self.balance < 0.0 && now.duration_since(self.spell_began) >= self.shortest_spell
    }

    /// Returns how long to rest before the next.
    pub fn end_spell(&mut self, now: Instant) -> Duration {
        self.spend(0, now);
        self.shortest_spell = (2 * self.shortest_spell).min(LONGEST_SPELL);
        Duration::from_secs_f64((MOST_SAVED - self.balance) / EVENTS_A_SECOND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The events written in an hour by a service that would write `rate` a second, and how often it rested.
    fn hour_at(rate: usize) -> (usize, usize) {
        let start = Instant::now();
        let mut budget = StepBudget::new(start);
        let mut now = start;
        let mut written = 0;
        let mut rests = 0;
        while now - start < Duration::from_secs(3600) {
            now += Duration::from_millis(100);
            written += rate / 10;
            if budget.spend(rate / 10, now) {
                now += budget.end_spell(now);
                budget.begin_spell(now);
                rests += 1;
            }
        }
        (written, rests)
    }

    #[test]
    fn a_quiet_service_is_always_followed_and_a_busy_one_keeps_to_the_budget() {
        assert_eq!(hour_at(1500), (1500 * 3600, 0));
        let (written, rests) = hour_at(100_000);
        assert!((1900..2200).contains(&(written / 3600)) && rests > 10, "{written} events, {rests} rests");
    }
}
