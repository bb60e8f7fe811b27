//! Which lengths of slow request keep coming back, and whether a spell has followed one of them.

use std::time::Duration;

use crate::model::Timestamp;

/// A request that has been open this long is slow. The end of a younger one may only be on its way to us.
pub const OVERDUE_REQUEST: Duration = Duration::from_secs(1);
/// The least length of each kind. A report lets a request stand only for those of a like length.
const KIND_STARTS: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(400), OVERDUE_REQUEST];
/// One pause of the process slows all the requests that began within this time.
const SHORTEST_GAP: Duration = Duration::from_millis(100);
/// A spell would seldom meet rarer ones.
const LONGEST_GAP: Duration = Duration::from_secs(5);

/// The slow requests of one process.
#[derive(Default)]
pub struct SlowKinds([SlowKind; KIND_STARTS.len()]);

#[derive(Default, Clone, Copy)]
struct SlowKind {
    last_start: Option<Timestamp>,
    /// Since the last spell began.
    is_seen: bool,
    /// When two had last begun a fitting gap apart.
    recurred_at: Option<Timestamp>,
    /// In the last spell.
    is_followed: bool,
}

impl SlowKinds {
    pub fn begin_spell(&mut self) {
        for kind in &mut self.0 {
            kind.is_seen = false;
            kind.is_followed = false;
        }
    }

    pub fn note(&mut self, start: Timestamp, length: Duration, is_followed: bool) {
        let Some(index) = KIND_STARTS.iter().rposition(|&least| length >= least) else { return };
        let kind = &mut self.0[index];
        kind.is_seen = true;
        kind.is_followed |= is_followed;
        if kind.last_start.is_some_and(|last| (SHORTEST_GAP..=LONGEST_GAP).contains(&start.since(last))) {
            kind.recurred_at = Some(start + length);
        }
        if kind.last_start.is_none_or(|last| start.since(last) >= SHORTEST_GAP) {
            kind.last_start = Some(start);
        }
    }

    pub fn has_seen_any(&self) -> bool {
        self.0.iter().any(|kind| kind.is_seen)
    }

    /// Whether another request of a kind that has not been followed is likely to begin soon.
    pub fn expects_unfollowed(&self, now: Timestamp) -> bool {
        self.0.iter().any(|kind| !kind.is_followed && kind.recurred_at.is_some_and(|at| now.since(at) <= LONGEST_GAP))
    }
}
