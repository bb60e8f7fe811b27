//! Which curves of a .NET process's memory count as native growth.

use super::script::{MS, PID, Script};
use crate::analysis::Options;
use crate::analysis::findings::findings;
use crate::nettrace::vitals::{MemoryUse, PROVIDER, Vital};

/// Each second has its anonymous and its managed MiB.
fn is_growth(seconds: impl IntoIterator<Item = (u64, u64)>) -> bool {
    let memory = |(anonymous, managed): (u64, u64)| MemoryUse {
        anonymous_bytes: anonymous << 20,
        managed_bytes: Some(managed << 20),
        ..Default::default()
    };
    growth_text(seconds.into_iter().map(memory)).is_some()
}

fn growth_text(seconds: impl Iterator<Item = MemoryUse>) -> Option<String> {
    let mut script = Script::new();
    for memory in seconds {
        let vital = Vital::Memory(memory);
        script.row((PROVIDER, vital.schema().id, ""), PID, &[], &vital.encode());
        script.time += 1000 * MS;
    }
    let mut trace = script.load(&Options::default());
    for process in &mut trace.processes {
        process.is_dotnet = true;
    }
    findings(&trace, "").into_iter().find(|finding| finding.kind == "memory-growth").map(|finding| finding.text)
}

#[test]
fn pages_that_the_gc_touches_late_or_keeps_are_no_native_growth() {
    // From a program that fills a list with large arrays, which it never writes to, and clears it every 6 s.
    let anonymous = [
        14, 15, 16, 16, 16, 17, 17, 22, 40, 40, 31, 31, 31, 20, 29, 38, 42, 42, 42, 42, 45, 54, 70, 55, 55, 27, 31, 41,
        42, 42, 42,
    ];
    let managed = [
        5, 13, 23, 32, 42, 51, 61, 33, 21, 31, 40, 50, 59, 34, 34, 34, 40, 49, 59, 68, 75, 75, 68, 49, 58, 31, 31, 31,
        40, 49, 59,
    ];
    assert!(!is_growth(anonymous.into_iter().zip(managed)));
    assert!(!is_growth((0..30).map(|second| (20 + 3 * second, 200))));
}

#[test]
fn threads_are_blamed_only_for_growth_that_they_can_account_for() {
    let text = |threads_a_second: u64| {
        let memory = |second: u64| MemoryUse {
            anonymous_bytes: (100 + 2 * second) << 20,
            managed_bytes: Some(20 << 20),
            threads: 10 + threads_a_second * second,
            ..Default::default()
        };
        growth_text((0..30).map(memory)).unwrap()
    };
    assert!(text(30).contains("while its threads rose from 10 to 880"), "{}", text(30));
    assert!(text(1).contains("outside the managed heap"), "{}", text(1));
}

#[test]
fn a_native_leak_is_found_beside_a_heap_that_rises_and_falls() {
    assert!(is_growth((0..30).map(|second| (100 + 2 * second, 20 + 20 * ((second + 2) % 3)))));
}
