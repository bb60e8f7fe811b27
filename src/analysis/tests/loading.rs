//! Names, processes and waits, as the loader works them out.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::script::{MS, PID, Script, payload};
use crate::analysis::fuzz::fuzz;
use crate::analysis::load::Loading;
use crate::analysis::views::tree::{Direction, Weight};
use crate::analysis::{Filter, Options, Trace, WaitKind, views};
use crate::dotnet::CLR_PROVIDER;
use crate::nettrace::vocabulary::*;

/// Each sampled stack, root first, with its count.
fn folded(trace: &Trace) -> Vec<String> {
    let line = |row: &crate::analysis::trace::Row<_>| {
        let mut names: Vec<_> = trace.stacks.frames(row.site.stack).map(|id| trace.frame(id).name.as_str()).collect();
        names.reverse();
        format!("{} {}", names.join(";"), row.total.count)
    };
    let mut lines: Vec<_> = trace.samples.iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn an_address_is_named_by_what_was_mapped_at_its_time() {
    let mut script = Script::new();
    script.system(PROCESS_MAPPING, &[1, 0x1000, 0x4000, 0x200], "/lib/a.so");
    script.sample(&[0x2010, 0x3010]);
    script.system(PROCESS_MAPPING, &[2, 0x2000, 0x3000, 0], "/lib/b.so");
    script.system(PROCESS_SYMBOL, &[1, 2, 0x2000, 0x2010], "second");
    script.sample(&[0x2010, 0x3010]);
    script.system(PROCESS_SYMBOL, &[2, 1, 0x2000, 0x20ff], "first_named_late");
    let expected = ["shop (7);a.so+0x2210;first_named_late 1", "shop (7);a.so+0x2210;second 1"];
    assert_eq!(folded(&script.load(&Options::default())), expected);
}

#[test]
fn a_sample_ahead_of_every_mapping_is_named_all_the_same() {
    let mut script = Script::new();
    script.sample(&[0x1010]);
    script.system(PROCESS_MAPPING, &[1, 0x1000, 0x2000, 0], "/lib/a.so");
    script.system(PROCESS_SYMBOL, &[1, 1, 0x1000, 0x10ff], "early");
    assert_eq!(folded(&script.load(&Options::default())), ["shop (7);early 1"]);
}

#[test]
fn an_address_shares_its_name_between_files_only_within_one_build() {
    let options = Options::default();
    let mut loading = Loading::new(&options, None);
    for (build_id, name) in [("aaaa", None), ("bbbb", None), ("aaaa", Some("named_late"))] {
        let mut script = Script::new();
        let metadata = format!(r#"{{"build_id":"{build_id}","p_vaddr":"0x0","p_offset":"0x0"}}"#);
        script.system(PROCESS_MAPPING_METADATA, &[9], &metadata);
        let mapping = [payload(&[1, 0x1000, 0x2000, 0], "/lib/a.so"), vec![9]].concat();
        script.row((UNIVERSAL_SYSTEM, PROCESS_MAPPING, ""), PID, &[], &mapping);
        script.sample(&[0x1010]);
        if let Some(name) = name {
            script.system(PROCESS_SYMBOL, &[1, 1, 0x1000, 0x10ff], name);
        }
        loading.read(&script.bytes()[..], "", "", |_| true).unwrap();
    }
    assert_eq!(folded(&loading.finish()), ["shop (7);a.so+0x10 1", "shop (7);named_late 2"]);
}

#[test]
fn a_reused_pid_is_a_new_process_and_exec_is_a_new_name() {
    let mut script = Script::new();
    let stack = script.stack(&["shop!main"]);
    script.sample(&stack);
    script.system(PROCESS_CREATE, &[1], "sh");
    script.system(EXISTING_PROCESS, &[1], "cat");
    script.sample(&stack);
    assert_eq!(folded(&script.load(&Options::default())), ["cat (7);[unknown] (no symbols) 1", "shop (7);main 1"]);
}

#[test]
fn tiers_and_unnamed_runtime_frames_merge_unless_names_are_raw() {
    let load = |is_raw| {
        let mut script = Script::new();
        for tier in ["Shop.dll!N.Cart.Add(int32)[Tier0]", "Shop.dll!N.Cart.Add(int32)[Tier1]"] {
            let stack = script.stack(&[tier, "libclrjit.so!", "libclrjit.so!"]);
            script.sample(&stack);
        }
        script.load(&Options { is_raw, ..Options::default() })
    };
    let short = load(false);
    assert_eq!(folded(&short), ["shop (7);Cart.Add;libclrjit.so (no symbols) 1"; 2]);
    assert_eq!(views::summary::summary(&short, 1).processes[0].split_percent.jit, 100.0);
    assert_eq!(folded(&load(true))[1], "shop (7);N.Cart.Add(int32)[Tier1];libclrjit.so+0x0;libclrjit.so+0x0 1");
}

#[test]
fn recursion_counts_once() {
    let mut script = Script::new();
    let stack = script.stack(&["shop!main", "shop!walk", "shop!walk", "shop!leaf"]);
    script.sample(&stack);
    script.sample(&stack[1..]);
    script.sample(&stack[3..]);
    let trace = script.load(&Options::default());
    let functions = views::cpu::functions(&trace, 9).inclusive;
    let rows: Vec<_> = functions.iter().map(|row| (row.name, row.inclusive_samples, row.exclusive_samples)).collect();
    assert_eq!(rows, [("main", 3, 1), ("walk", 2, 1), ("leaf", 1, 1)]);
    let tree = |direction| {
        let rows = views::tree::relatives(&trace, Weight::Samples, "WALK", direction, 9).unwrap().tree;
        rows.iter().map(|row| (row.depth, row.function.name, row.function.inclusive_samples)).collect::<Vec<_>>()
    };
    assert_eq!(tree(Direction::Callers), [(0, "walk", 2), (1, "walk", 2), (2, "main", 2)]);
    assert_eq!(tree(Direction::Callees), [(0, "walk", 2), (1, "walk", 2), (2, "leaf", 1)]);
}

fn waits_by_kind(trace: &Trace) -> Vec<(WaitKind, f64, u64)> {
    views::blocked::blocked(trace, 9).kinds.iter().map(|row| (row.kind, row.seconds, row.waits)).collect()
}

#[test]
fn a_wait_is_split_from_its_run_queue_time_and_cut_to_the_window() {
    let mut script = Script::new();
    let stack =
        script.stack(&["Shop.dll!Cart.Add()", "System.Private.CoreLib.dll!System.Threading.Thread.Sleep(int32)"]);
    script.time = 10_000 * MS;
    script.wait(8, &stack, [10_000 * MS, 1000 * MS, 1]);
    script.wait(9, &stack, [5 * MS, 0, 50]);
    let filter = Filter { from: Some(Duration::from_secs(4)), ..Filter::default() };
    let trace = script.load(&Options { filter, has_timeline: true, ..Options::default() });
    assert_eq!(waits_by_kind(&trace), [(WaitKind::Sleep, 5.005, 51), (WaitKind::RunQueue, 1.0, 1)]);
}

#[test]
fn a_gc_explains_the_waits_that_it_causes_and_the_samples_of_its_thread() {
    let mut script = Script::new();
    let stack = script.stack(&["Shop.dll!Cart.Add()", "libcoreclr.so!"]);
    script.sample(&stack);
    script.row((CLR_PROVIDER, 9, ""), PID, &[], &[1, 0, 0, 0]);
    for _ in 0..3 {
        script.sample(&stack);
    }
    script.row((CLR_PROVIDER, 3, ""), PID, &[], &[]);
    script.wait(8, &stack, [2 * MS, 0, 1]);
    script.wait(9, &stack, [4 * MS, 0, 1]);
    let trace = script.load(&Options::default());
    assert_eq!(waits_by_kind(&trace), [(WaitKind::Lock, 0.004, 1), (WaitKind::GcSuspension, 0.002, 1)]);
    assert_eq!(
        folded(&trace),
        ["shop (7);Cart.Add;[garbage collection] 3", "shop (7);Cart.Add;libcoreclr.so (no symbols) 1"]
    );
}

#[test]
fn totals_do_not_grow_with_the_number_of_samples() {
    let mut script = Script::new();
    let stack = script.stack(&["shop!main"]);
    for _ in 0..20_000 {
        script.sample(&stack);
    }
    let trace = script.load(&Options { has_timeline: true, ..Options::default() });
    assert!(trace.samples.len() <= 256);
    assert_eq!(trace.samples.iter().map(|row| row.total.count).sum::<u64>(), 20_000);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_damaged_trace_panics(
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
        events in prop::collection::vec((prop::sample::select(&crate::dotnet::clr_events::ClrEvent::IDS[..]), prop::collection::vec(prop::sample::select(&[0, 0, 0, 0, 1, 2, 255][..]), 0..200)), 0..12),
    ) {
        let mut script = Script::new();
        let stack = script.stack(&["Shop.dll!Cart.Add()", "libcoreclr.so!"]);
        for (id, payload) in events {
            script.sample(&stack);
            script.row((CLR_PROVIDER, id, ""), PID, &stack, &payload);
            script.wait(8, &stack, [MS, 1, 1]);
        }
        let mut bytes = script.bytes();
        for (place, byte) in edits {
            *place.get_mut(&mut bytes) = byte;
        }
        fuzz(&bytes);
    }
}

#[test]
fn generated_code_is_charged_to_its_caller_unless_that_only_passes_a_request_on() {
    let is_charged = |outermost: &str| {
        let mut script = Script::new();
        let generated = "Shop.dll!dynamicClass.lambda_method3(?,System.Object,?)[Optimized]";
        let stack = script.stack(&[outermost, "Shop.dll!Shop.Audit.PassOn()[Tier1]", generated]);
        script.sample(&stack);
        let trace = script.load(&Options::default());
        trace.samples[0].site.own.is_some_and(|own| trace.frame(own).name == "Audit.PassOn")
    };
    assert!(is_charged("System.Private.CoreLib.dll!System.Threading.Thread.StartCallback()"));
    assert!(!is_charged(
        "Microsoft.AspNetCore.Routing.dll!Microsoft.AspNetCore.Routing.EndpointRoutingMiddleware.Invoke()"
    ));
}
