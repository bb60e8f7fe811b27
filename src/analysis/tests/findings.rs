//! Findings for histories that a real runtime gives only by chance.

use super::script::{MS, PID, Script};
use crate::analysis::findings::findings;
use crate::analysis::{Options, load};
use crate::dotnet::testing::texts;
use crate::dotnet::{CLR_PROVIDER, DIAGNOSTIC_SOURCE_PROVIDER};
use crate::model::Loss;
use crate::nettrace::vitals::{MemoryUse, Vital};

const MB: u64 = 1_000_000;

fn kinds_found(script: Script) -> Vec<&'static str> {
    findings(&script.load(&Options::default()), "").iter().map(|finding| finding.kind).collect()
}

/// One GC a second, after which the heap has so many megabytes, and its objects so many.
fn collections(sizes: impl Fn(u64) -> [u64; 2]) -> Script {
    let mut script = Script::new();
    for second in 0..24 {
        let [heap, objects] = sizes(second).map(|megabytes| megabytes * MB);
        let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        let longs = |longs: &[u64]| Vec::from_iter(longs.iter().flat_map(|long| long.to_le_bytes()));
        let generation = longs(&[heap, heap - objects, 0, heap, heap - objects, 0, 0, 0, 0, 0]);
        script.time = second * 1000 * MS;
        for (id, payload) in [
            (9, words(&[1])),
            (1, words(&[second as u32, 0, 0, 0])),
            (2, Vec::new()),
            (204, [vec![0; 82], words(&[2]), vec![0; 80], generation].concat()),
            (4, longs(&[0, 0, heap, 0, 0, 0, 0, 0])),
            (3, Vec::new()),
        ] {
            script.row((CLR_PROVIDER, id, ""), PID, &[], &payload);
        }
    }
    script
}

#[test]
fn a_leak_that_fills_gaps_is_found_unless_the_heap_never_grew() {
    let objects = |second| 30 + 5 * second;
    let in_one_jump = |second| if second < 11 { objects(second) } else { objects(23) };
    assert_eq!(kinds_found(collections(|second| [in_one_jump(second), objects(second)])), ["memory-growth"]);
    assert_eq!(kinds_found(collections(|second| [objects(23), objects(second)])), [""; 0]);
}

/// Half a minute of a .NET process that has so many anonymous megabytes, and so many in its heap.
fn memory(sizes: impl Fn(u64) -> [u64; 2]) -> Script {
    let mut script = Script::new();
    script.row((CLR_PROVIDER, 85, ""), PID, &[], &[]);
    for second in 0..30 {
        let [anonymous_bytes, heap] = sizes(second).map(|megabytes| megabytes * MB);
        let vital = Vital::Memory(MemoryUse { anonymous_bytes, managed_bytes: Some(heap), ..MemoryUse::default() });
        script.time = second * 1000 * MS;
        script.write(&vital.schema(), PID, &[], &vital.encode());
    }
    script
}

#[test]
fn native_growth_is_seen_beside_a_heap_that_rises_and_falls_but_not_in_its_untouched_pages() {
    let heap = |second| 6 + 3 * ((second + 2) % 12) / 2;
    assert_eq!(kinds_found(memory(|second| [50 + 2 * second, heap(second)])), ["memory-growth"]);
    assert_eq!(kinds_found(memory(|second| [50, heap(second)])), [""; 0]);
    assert_eq!(kinds_found(memory(|second| [50 + 2 * second, 200])), [""; 0]);
}

/// A request ends every 2 ms, after 1 ms. Those at these milliseconds took 400 ms.
fn requests(slow_ends: &[u64]) -> Script {
    let mut script = Script::new();
    for end in (1000..5000).step_by(2) {
        let ticks = if slow_ends.contains(&end) { "4000000" } else { "10000" };
        let name = texts(&["Microsoft.AspNetCore", "Microsoft.AspNetCore.Hosting.HttpRequestIn.Stop"]);
        let fields = texts(&["Verb", "GET", "Path", "/rates", "Status", "200", "Ticks", ticks]);
        script.time = end * MS;
        script.row((DIAGNOSTIC_SOURCE_PROVIDER, 2, "Event"), PID, &[], &[name, vec![4, 0], fields].concat());
    }
    script
}

#[test]
fn slow_requests_beyond_p99_are_found_if_they_keep_coming_and_take_much_of_the_time() {
    assert_eq!(kinds_found(requests(&[2000, 3000, 4000, 4500])), ["slow-requests"]);
    assert_eq!(kinds_found(requests(&[3000, 3002, 3004, 3006])), [""; 0]);
}

#[test]
fn a_request_is_not_called_unfinished_if_its_end_may_have_been_lost() {
    let unfinished_after = |loss: Loss| {
        let mut script = Script::new();
        let name = texts(&["Microsoft.AspNetCore", "Microsoft.AspNetCore.Hosting.HttpRequestIn.Start"]);
        let start = [name, vec![2, 0], texts(&["Id", "a", "Verb", "GET"])].concat();
        script.row((DIAGNOSTIC_SOURCE_PROVIDER, 2, "Event"), PID, &[], &start);
        script.time += MS;
        script.count(loss.key(), 1);
        load(&script.bytes()[..], &Options::default(), None).unwrap().requests.unfinished.len()
    };
    assert_eq!([Loss::SamplesShed, Loss::EventsShed].map(unfinished_after), [1, 0]);
}
