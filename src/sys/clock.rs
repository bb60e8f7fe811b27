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
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as libc::time_t;
    // SAFETY: `tm` holds only integers and a pointer, for which zeros are valid.
    let mut parts: libc::tm = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live values, and `localtime_r` keeps neither.
    unsafe { libc::localtime_r(&seconds, &mut parts) };
    let libc::tm { tm_year, tm_mon, tm_mday, tm_hour, tm_min, tm_sec, .. } = parts;
    format!("{}{:02}{tm_mday:02}_{tm_hour:02}{tm_min:02}{tm_sec:02}", tm_year + 1900, tm_mon + 1)
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).map(Duration::from).unwrap_or_default()
}
