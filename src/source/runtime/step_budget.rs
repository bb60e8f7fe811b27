//! Bounds what following requests costs a busy service.
//!
//! A runtime cannot be told to follow one request in a hundred. So all are followed for a while, and then none, until
//! the mean rate of events is back within the budget. A spell goes into debt to meet a slow request, where those keep
//! coming, and to see it to its end.
//! Where counting the requests uses up that budget by itself, a rest goes on until one of them is slow.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::slow_kinds::{OVERDUE_REQUEST, SlowKinds};
use crate::dotnet::request_events::RequestMark;
use crate::model::Timestamp;

/// An event costs the target up to 10 µs, so this is 2% of one CPU.
const EVENTS_A_SECOND: f64 = 2000.0;
const EVENTS_TO_COUNT_A_REQUEST: f64 = 2.0;
/// What a quiet time can save up.
const MOST_SAVED: f64 = 10_000.0;
const MOST_OWED: f64 = 200_000.0;
/// No debt ends a spell sooner. The busiest services would owe the most before they had answered one slow request.
const GRANTED_SPELL: Duration = Duration::from_secs(3);
const SHORTEST_SPELL: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(60);
const LONGEST_SEARCH: Duration = Duration::from_secs(5);
/// A long poll or a WebSocket may never end.
const LONGEST_REQUEST: Duration = Duration::from_secs(5);
const MAX_REQUESTS: usize = 65_536;

/// How many events one process may still write about the steps of its requests.
pub struct StepBudget {
    balance: f64,
    balanced_at: Timestamp,
    is_in_spell: bool,
    /// When this spell or rest began.
    since: Timestamp,
    /// Of this spell or rest.
    started_count: u64,
    slow_kinds: SlowKinds,
    /// The last spell went on for a slow request to begin.
    has_searched: bool,
    /// By the hash of their ids.
    open_requests: FxHashMap<u64, OpenRequest>,
    /// A runtime sends one thread's events after another's, so an end can come before its start.
    early_ends: FxHashMap<u64, Timestamp>,
}

struct OpenRequest {
    start: Timestamp,
    /// The spell waits for its end.
    is_awaited: bool,
}

/// What a rest has shown.
pub struct Rest {
    pub requests_a_second: f64,
    pub is_over: bool,
}

impl StepBudget {
    pub fn new(now: Timestamp) -> StepBudget {
        StepBudget {
            balance: MOST_SAVED,
            balanced_at: now,
            is_in_spell: false,
            since: now,
            started_count: 0,
            slow_kinds: SlowKinds::default(),
            has_searched: false,
            open_requests: FxHashMap::default(),
            early_ends: FxHashMap::default(),
        }
    }

    pub fn begin_spell(&mut self, now: Timestamp) {
        self.turn_to(true, now);
        self.slow_kinds.begin_spell();
        self.has_searched = false;
    }

    pub fn end_spell(&mut self, now: Timestamp) {
        self.turn_to(false, now);
        for request in self.open_requests.values_mut() {
            request.is_awaited = false;
        }
    }

    pub fn note_request(&mut self, mark: RequestMark, time: Timestamp) {
        let has_room = self.open_requests.len() + self.early_ends.len() < MAX_REQUESTS;
        self.started_count += u64::from(matches!(mark, RequestMark::Start(_)));
        match mark {
            RequestMark::Start(id) => {
                let is_awaited = self.is_in_spell && time >= self.since && self.takes_new_requests(time);
                match self.early_ends.remove(&id) {
                    Some(end) => self.slow_kinds.note(time, end.since(time), is_awaited),
                    None if has_room => _ = self.open_requests.insert(id, OpenRequest { start: time, is_awaited }),
                    None => {}
                }
            }
            RequestMark::End(id) => match self.open_requests.remove(&id) {
                Some(request) => self.slow_kinds.note(request.start, time.since(request.start), request.is_awaited),
                None if has_room => _ = self.early_ends.insert(id, time),
                None => {}
            },
        }
    }

    /// Returns whether it is time to stop following.
    pub fn spend(&mut self, events: usize, now: Timestamp) -> bool {
        let earned = now.since(self.balanced_at).as_secs_f64() * EVENTS_A_SECOND;
        self.balance = ((self.balance + earned).min(MOST_SAVED) - events as f64).max(-MOST_OWED);
        self.balanced_at = self.balanced_at.max(now);
        self.look_at_old_requests(now);
        if !self.is_in_spell || !self.is_used_up(now) {
            return false;
        }
        let is_searching = self.is_searching(now);
        self.has_searched |= is_searching;
        let is_waiting = self.open_requests.values().any(|request| request.is_awaited);
        let is_too_costly = self.balance <= -MOST_OWED && now.since(self.since) >= GRANTED_SPELL;
        !(is_searching || is_waiting) || is_too_costly
    }

    pub fn rest_so_far(&mut self, now: Timestamp) -> Rest {
        self.spend(0, now);
        let length = now.since(self.since);
        let requests_a_second = self.started_count as f64 / length.as_secs_f64();
        let is_counting_cheap = requests_a_second * EVENTS_TO_COUNT_A_REQUEST < EVENTS_A_SECOND;
        let is_spell_wanted = is_counting_cheap || self.slow_kinds.has_seen_any() || length >= LONGEST_REST;
        // A short recording would be over before the debt of its first spell is paid.
        let is_search_due =
            !self.has_searched && self.slow_kinds.expects_unfollowed(now) && self.balance > -MOST_OWED / 2.0;
        Rest { requests_a_second, is_over: is_search_due || (is_spell_wanted && self.balance >= MOST_SAVED) }
    }

    fn turn_to(&mut self, is_in_spell: bool, now: Timestamp) {
        self.spend(0, now);
        self.is_in_spell = is_in_spell;
        self.since = now;
        self.started_count = 0;
    }

    fn look_at_old_requests(&mut self, now: Timestamp) {
        for request in self.open_requests.values().filter(|request| now.since(request.start) >= OVERDUE_REQUEST) {
            self.slow_kinds.note(request.start, OVERDUE_REQUEST, request.is_awaited);
        }
        self.open_requests.retain(|_, request| now.since(request.start) < LONGEST_REQUEST);
        self.early_ends.retain(|_, end| now.since(*end) < LONGEST_REQUEST);
    }

    fn takes_new_requests(&self, now: Timestamp) -> bool {
        !self.is_used_up(now) || self.is_searching(now)
    }

    fn is_searching(&self, now: Timestamp) -> bool {
        self.slow_kinds.expects_unfollowed(now) && now.since(self.since) < LONGEST_SEARCH
    }

    fn is_used_up(&self, now: Timestamp) -> bool {
        self.balance < 0.0 && now.since(self.since) >= SHORTEST_SPELL
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::RequestMark::{End, Start};
    use super::*;

    const START: Timestamp = Timestamp(0);
    const TICK: Duration = Duration::from_millis(100);

    /// The length of each spell of an hour, in ticks. One request begins at each tick, and lasts `request_ticks`.
    fn spells(events_a_second: usize, request_ticks: u64) -> Vec<u64> {
        let mut budget = StepBudget::new(START);
        budget.begin_spell(START);
        let mut now = START;
        let mut spells = Vec::new();
        let mut tick = 0_u64;
        while now.since(START) < Duration::from_secs(3600) {
            now = now + TICK;
            tick += 1;
            budget.note_request(Start(tick), now);
            budget.note_request(End(tick.saturating_sub(request_ticks)), now);
            if budget.spend(events_a_second / 10, now) {
                budget.end_spell(now);
                now = now + TICK;
                while !budget.rest_so_far(now).is_over {
                    now = now + TICK;
                }
                budget.begin_spell(now);
                spells.push(std::mem::take(&mut tick));
            }
        }
        spells
    }

    /// How many seconds a rest lasts, from 5 on. In its tenth second come the marks of `odd_one`, at these milliseconds.
    fn rest_seconds(requests_a_second: u64, odd_one: &[(RequestMark, u64)]) -> u64 {
        let mut budget = StepBudget::new(START);
        let is_over = |&second: &u64| {
            let now = START + Duration::from_secs(second);
            for id in 1..=requests_a_second {
                budget.note_request(Start(id), now - TICK);
                budget.note_request(End(id), now - TICK);
            }
            for &(mark, milliseconds) in odd_one.iter().filter(|_| second == 10) {
                budget.note_request(mark, START + Duration::from_millis(milliseconds));
            }
            second >= 5 && budget.rest_so_far(now).is_over
        };
        (1..100).find(is_over).unwrap()
    }

    /// The spells of 30 s of a service with 100,000 events a second, in ticks. Its slow requests take 6 ticks.
    fn spells_beside(slow_starts: &[u64]) -> Vec<Range<u64>> {
        let mut budget = StepBudget::new(START);
        budget.begin_spell(START);
        let mut spells = Vec::new();
        let mut spell_start = Some(0);
        for tick in 1..300 {
            let now = START + TICK * tick as u32;
            for (id, _) in (0..).zip(slow_starts).filter(|&(_, &start)| start == tick) {
                budget.note_request(Start(id), now);
            }
            for (id, _) in (0..).zip(slow_starts).filter(|&(_, &start)| start + 6 == tick) {
                budget.note_request(End(id), now);
            }
            match spell_start {
                Some(start) if budget.spend(10_000, now) => {
                    budget.end_spell(now);
                    spells.push(start..tick);
                    spell_start = None;
                }
                None if budget.rest_so_far(now).is_over => {
                    budget.begin_spell(now);
                    spell_start = Some(tick);
                }
                _ => {}
            }
        }
        spells
    }

    #[test]
    fn a_rest_is_cut_short_and_a_spell_goes_on_to_meet_a_slow_request_that_recurs() {
        let each_second = Vec::from_iter((5..300).step_by(10));
        assert_eq!(spells_beside(&each_second), [0..2, 21..31]);
    }

    #[test]
    fn one_pause_that_slows_many_requests_changes_no_spell() {
        assert_eq!(spells_beside(&[5, 5, 5]), spells_beside(&[]));
    }

    #[test]
    fn a_search_that_finds_nothing_is_paid_for_by_a_whole_rest() {
        assert_eq!(spells_beside(&[5, 15]), [0..2, 21..51]);
    }

    #[test]
    fn a_quiet_service_is_always_followed_and_a_busy_one_keeps_to_the_budget() {
        assert!(spells(1500, 0).is_empty());
        for request_ticks in [0, 10, u64::MAX] {
            let spells = spells(50_000, request_ticks);
            let (written, rests) = (spells.iter().sum::<u64>() * 5000, spells.len());
            assert!((1900..2200).contains(&(written / 3600)) && rests > 10, "{written} events, {rests} rests");
        }
    }

    #[test]
    fn an_end_that_comes_before_its_start_is_not_waited_for() {
        let mut budget = StepBudget::new(START);
        budget.begin_spell(START);
        budget.note_request(End(1), START);
        budget.note_request(Start(1), START);
        assert!(budget.spend(20_000, START + SHORTEST_SPELL));
    }

    #[test]
    fn a_spell_waits_for_the_requests_that_began_before_it_was_used_up() {
        // At this rate the savings last for six ticks.
        assert_eq!(spells(20_000, 0)[0], 6);
        assert_eq!(spells(20_000, 20)[0], 6 + 20);
        assert_eq!(spells(20_000, u64::MAX)[0], 6 + 50);
        assert_eq!(spells(50_000, u64::MAX)[0], 44);
        assert_eq!(spells(500_000, u64::MAX)[..2], [30, 30]);
    }

    #[test]
    fn a_very_busy_service_rests_until_a_request_is_slow_or_overdue() {
        assert_eq!(rest_seconds(500, &[]), 5);
        assert_eq!(rest_seconds(2000, &[(Start(0), 9500), (End(0), 9550)]), 60);
        assert_eq!(rest_seconds(2000, &[(Start(0), 9500), (End(0), 9650)]), 10);
        assert_eq!(rest_seconds(2000, &[(End(0), 9650), (Start(0), 9500)]), 10);
        assert_eq!(rest_seconds(2000, &[(Start(0), 9500)]), 11);
    }
}
