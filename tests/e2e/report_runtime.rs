//! The views of a .NET runtime's work: the tutorial's planted faults, and GC figures against PerfView's.

use crate::report_support::*;
use crate::support::*;

#[track_caller]
fn assert_leads(table: &serde_json::Value, field: &str, culprit: &str) {
    assert!(
        rows(table).iter().take(3).any(|row| row[field] == culprit),
        "{culprit} is not among the first of {table:#}"
    );
}

/// Follows `docs/tutorial.md`.
#[test]
fn the_tutorial_finds_each_planted_fault() {
    isolated_alone(|| {
        let bookstore = Managed::new("Bookstore", 10).aspnet().build();
        let record_under_load = |path, arguments: &[&str]| {
            let mut service = Process::spawn(bookstore.command(arguments));
            let _load = Process::ready(bookstore.command(["load", &service.wait_for("ready")]));
            record(path, service.pid(), &["--profile", "dotnet-common,cpu-sampling,gc-verbose,requests"], || {
                sleep(3.0);
                service.run_for(1.0)
            });
        };
        record_under_load("slow.nettrace", &["serve"]);

        let summary = report_json(&["slow.nettrace"]);
        assert_eq!(summary["processes"][0]["name"], "Bookstore");
        assert_leads(&summary["processes"][0]["own_code"], "name", "Catalog.ClosestTitle");
        assert_eq!(row(&summary["findings"], "kind", "exceptions")["method"], "Orders.ParseQuantity");
        assert_eq!(row(&summary["findings"], "kind", "slow-requests")["method"], "Warehouse.AskShelfAsync");
        let callers = report_json(&["slow.nettrace", "cpu", "--callers", "ClosestTitle"]);
        assert_eq!(callers["tree"][1]["name"], "Catalog.SearchAsync");

        let alloc = report_json(&["slow.nettrace", "alloc"]);
        assert_leads(&alloc["large_objects"]["sites"], "method", "Reports.BuildOrdersCsv");
        assert_leads(&alloc["large_objects"]["types"], "type", "System.Byte[]");
        assert_leads(&report_json(&["slow.nettrace", "gc"])["processes"][0]["reasons"], "reason", "AllocLarge");
        let allocated = folded("slow.nettrace", &["--view", "alloc"]);
        assert_eq!(allocated.values().sum::<u64>() as f64, number(&alloc["bytes"]));
        assert!(
            allocated.keys().any(|stack| stack.ends_with(&["Reports.BuildOrdersCsv".into(), "[System.Byte[]]".into()]))
        );

        let exceptions = report_json(&["slow.nettrace", "exceptions"]);
        assert_leads(&exceptions["types"], "type", "System.FormatException");
        assert_leads(&exceptions["methods"], "own_method", "Orders.ParseQuantity");
        assert_leads(&exceptions["messages"], "message", "The input string 'none' was not in a correct format.");
        let thrown = weight_through(&folded("slow.nettrace", &["--view", "exceptions"]), "Orders.ParseQuantity");
        assert_eq!(thrown as f64, number(&row(&exceptions["types"], "type", "System.FormatException")["count"]));

        record_under_load("fixed.nettrace", &["serve", "fixed"]);
        let changes = |view| report_json(&["fixed.nettrace", view, "--baseline", "slow.nettrace"])["tables"].take();
        assert_leads(&changes("summary")[1]["shrank"], "name", "Catalog.ClosestTitle");
        assert_eq!(row(&changes("exceptions")[0]["shrank"], "name", "System.FormatException")["after"], 0.0);

        let gate = |new, old| {
            run(ucollect(["report", new, "cpu", "--baseline", old, "--per", "request", "--fail-above", "20%"]))
        };
        gate("fixed.nettrace", "slow.nettrace").expect_status(0);
        assert_contains(&gate("slow.nettrace", "fixed.nettrace").expect_status(3).stderr, "CPU ms per request grew");

        let collecting = report_json(&["slow.nettrace", "--during", "GC"]);
        assert_within("the share of time", number(&collecting["seconds"]) / number(&summary["seconds"]), 0.001..0.5);
        assert_leads(&collecting["processes"][0]["own_code"], "name", "Reports.BuildOrdersCsv");
    });
}

fn assert_gc_figures_are_perfviews(major: u32, is_server: bool) {
    let garbage = Process::ready(
        managed("Garbage", major).command([""; 0]).env("DOTNET_gcServer", if is_server { "1" } else { "0" }),
    );
    record("gc.nettrace", garbage.pid(), &["--profile", "gc-verbose,cpu-sampling"], || garbage.run_for(1.5));
    drop(garbage);
    let trace = Trace::read("gc.nettrace");
    let theirs: Vec<_> = trace.gcs.iter().filter(|gc| gc.is_complete).collect();
    let view = report_json(&["gc.nettrace", "gc"]);
    let (process, ours) = (&view["processes"][0], rows(&view["processes"][0]["gcs"]));

    assert_eq!(ours.len(), theirs.len());
    for kind in ["blocking", "background"] {
        row(&process["gcs"], "kind", kind);
    }
    let is_near = |ours: &serde_json::Value, theirs: f64| (number(ours) - theirs).abs() < 0.001;
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let kind = match theirs.kind.as_str() {
            "BackgroundGC" => "background",
            "ForegroundGC" => "foreground",
            _ => "blocking",
        };
        // Without the sizes after the GC before, PerfView counts large objects twice.
        let follows_a_whole_gc = trace.gcs.iter().any(|gc| gc.is_complete && gc.number + 1 == theirs.number);
        let is_same =
            ours["number"] == theirs.number && ours["generation"] == theirs.generation && ours["kind"] == kind;
        let has_same_figures = is_near(&ours["pause_ms"], theirs.pause_ms)
            && is_near(&ours["heap_after_mb"], theirs.heap_after_mb.unwrap())
            && (is_near(&ours["allocated_mb"], theirs.allocated_mb) || !follows_a_whole_gc);
        assert!(is_same && ours["reason"] == *theirs.reason && has_same_figures, "{ours} is not {theirs:?}");
    }
    // PerfView's span also takes in a GC that the end of the trace cuts short.
    assert_within(
        "share of time paused",
        number(&process["pause_percent"]) / theirs[0].process_pause_percent,
        0.999..1.1,
    );

    let summary = report_json(&["gc.nettrace"]);
    assert_within("GC's share of the samples", number(&summary["processes"][0]["split_percent"]["gc"]), 40.0..);
    assert_eq!(row(&summary["findings"], "kind", "gc")["collections"], ours.len());
}

#[test]
fn workstation_gc_figures_are_perfviews() {
    isolated(|| assert_gc_figures_are_perfviews(8, false));
}

#[test]
fn server_gc_figures_are_perfviews() {
    isolated(|| assert_gc_figures_are_perfviews(10, true));
}
