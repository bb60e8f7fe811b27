//! Counts the samples that the kernel did not take, since they came faster than `kernel.perf_event_max_sample_rate`.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::Timestamp;

/// A pause ends at the next tick. If it is longer than any tick, the CPU has gone idle meanwhile.
const LONGEST_TICK: Duration = Duration::from_millis(10);

/// A time during which one CPU's clock stands still.
struct Pause {
    since: Timestamp,
    /// The sample that began it was of a target, so those that are missing are taken to be.
    is_of_target: bool,
}

/// The pauses of all CPUs.
pub struct Throttling {
    period_ns: u64,
    pauses: FxHashMap<u32, Pause>,
    unreported_ns: u64,
}

impl Throttling {
    pub fn new(period_ns: u64) -> Throttling {
        Throttling { period_ns: period_ns.max(1), pauses: FxHashMap::default(), unreported_ns: 0 }
    }

    pub fn pause(&mut self, cpu: u32, since: Timestamp) {
        self.pauses.insert(cpu, Pause { since, is_of_target: false });
    }

    #[inline]
    pub fn see_target_sample(&mut self, cpu: u32) {
        if let Some(pause) = self.pauses.get_mut(&cpu) {
            pause.is_of_target = true;
        }
    }

    pub fn resume(&mut self, cpu: u32, time: Timestamp) {
        if let Some(pause) = self.pauses.remove(&cpu).filter(|pause| pause.is_of_target) {
            self.unreported_ns += time.since(pause.since).min(LONGEST_TICK).as_nanos() as u64;
        }
    }

    /// The samples that have gone missing since the last call.
    pub fn take_lost(&mut self) -> u64 {
        let lost = self.unreported_ns / self.period_ns;
        self.unreported_ns %= self.period_ns;
        lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pauses_of_targets_count_and_fractions_add_up() {
        let mut throttling = Throttling::new(1_000_000);
        let mut pause = |cpu, is_of_target, length_us: u64| {
            throttling.pause(cpu, Timestamp(7));
            throttling.see_target_sample(if is_of_target { cpu } else { cpu + 1 });
            throttling.resume(cpu, Timestamp(7 + 1000 * length_us));
            throttling.take_lost()
        };
        assert_eq!([pause(0, true, 2500), pause(0, false, 3000), pause(1, true, 2500)], [2, 0, 3]);
        assert_eq!(pause(0, true, 900_000), 10);
    }
}
