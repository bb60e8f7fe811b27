//! Which curves of a .NET process's memory count as native growth.

use super::script::{MS, PID, Script};
use crate::analysis::Options;
use crate::analysis::findings::findings;
use crate::nettrace::vitals::{MemoryUse, PROVIDER, Vital};

/// Each second has its anonymous and its managed MiB.
fn is_growth(seconds: impl IntoIterator<Item = (u64, u64)>) -> bool {
    let mut script = Script::new();
    for (anonymous, managed) in seconds {
        let memory =
            MemoryUse { anonymous_bytes: anonymous << 20, managed_bytes: Some(managed << 20), ..Default::default() };
        let vital = Vital::Memory(memory);
        script.row((PROVIDER, vital.schema().id, ""), PID, &[], &vital.encode());
        script.time += 1000 * MS;
    }
    let mut trace = script.load(&Options::default());
    for process in &mut trace.processes {
        process.is_dotnet = true;
    }
    findings(&trace, "").iter().any(|finding| finding.kind == "memory-growth")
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
fn a_native_leak_is_found_beside_a_heap_that_rises_and_falls() {
    assert!(is_growth((0..30).map(|second| (100 + 2 * second, 20 + 20 * ((second + 2) % 3)))));
}
