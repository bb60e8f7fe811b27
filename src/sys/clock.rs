//! The clock that every source shares.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

use crate::model::Timestamp;

/// perf and BPF ignore time namespaces, so our own readings must too.
static OWN_OFFSET: LazyLock<i64> = LazyLock::new(|| monotonic_offset("self"));

pub fn now() -> Timestamp {
    Timestamp((read(ClockId::CLOCK_MONOTONIC).as_nanos() as u64).wrapping_add_signed(-*OWN_OFFSET))
}

/// The time of day at `moment`, which lies in the past.
pub fn wall_time(moment: Timestamp) -> SystemTime {
    let age = now().since(moment);
    SystemTime::now() - age
}

/// The CPU time that all of our threads have used.
pub fn own_cpu_time() -> Duration {
    read(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

/// The nanoseconds that the time namespace of `/proc/<process>` adds to `CLOCK_MONOTONIC`.
pub fn monotonic_offset(process: impl std::fmt::Display) -> i64 {
    let offsets = std::fs::read_to_string(format!("/proc/{process}/timens_offsets")).unwrap_or_default();
    let parse = |line: &str| {
        let mut numbers = line.strip_prefix("monotonic")?.split_whitespace().map(str::parse::<i64>);
        numbers.next()?.ok()?.checked_mul(1_000_000_000)?.checked_add(numbers.next()?.ok()?)
    };
    offsets.lines().find_map(parse).unwrap_or(0)
}

/// The local time of day as `yyyyMMdd_HHmmss`.
pub fn local_stamp(time: SystemTime) -> String {
    let moment = jiff::Timestamp::try_from(time).unwrap_or_default();
    moment.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y%m%d_%H%M%S").to_string()
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).map(Duration::from).unwrap_or_default()
}
