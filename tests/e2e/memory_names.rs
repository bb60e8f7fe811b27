//! Names and source lines that are read from a runtime's memory, and those of other runtimes.

use crate::report_support::*;
use crate::support::*;

#[test]
fn earlier_code_is_named_with_diagnostics_off_and_no_rundown_is_asked_for_with_them_on() {
    isolated(|| {
        for (major, diagnostics) in [(8, "0"), (9, "1"), (10, "0"), (10, "1")] {
            let shop =
                Process::ready(managed("Shop", major).command(args![600]).env("DOTNET_EnableDiagnostics", diagnostics));
            let mut recording = Recording::start(args!["-p", shop.pid(), "--force"]);
            shop.run_for(1.0);
            let trace = recording.stop();
            let main_thread = trace.samples(shop.pid()).on_thread(shop.pid());
            main_thread.assert_share(&["__libc_start_main", "shop!Program.<Main>$"], 99.0..);
            main_thread.assert_share(&["<Main>$", "shop!Catalog.Search"], 10.0..);
            assert!(!trace.notes().contains("rundown") && !trace.notes().contains("names"), "{}", trace.notes());
        }
    });
}

#[test]
fn an_older_runtime_falls_back_to_a_rundown_and_says_so() {
    isolated(|| {
        let workload = Process::ready(managed("Mill", 6).command([""; 0]));
        let mut recording = Recording::start(args!["-p", workload.pid()]);
        workload.run_for(0.5);
        let trace = recording.stop();
        trace
            .samples(workload.pid())
            .on_thread(workload.pid())
            .assert_share(&["__libc_start_main", "<Main>$", "mill!Mill.Grind"], 95.0..);
        assert_contains(&trace.notes(), "its method names come from events, as the memory of .NET 6");
        assert!(!trace.gcs.is_empty());
    });
}

#[test]
fn a_dynamic_method_from_before_the_recording_is_named_without_any_event() {
    isolated(|| {
        for major in [8, 10] {
            let workload =
                Process::ready(managed("Mill", major).command(["dynamic"]).env("DOTNET_EnableDiagnostics", "0"));
            let mut recording = Recording::start(args!["-p", workload.pid(), "--force"]);
            workload.run_for(1.0);
            recording
                .stop()
                .samples(workload.pid())
                .on_thread(workload.pid())
                .assert_share(&["<Main>$", "dynamicClass.Sieve"], 95.0..);
        }
    });
}

#[test]
fn code_that_is_replaced_with_no_event_never_gets_its_successors_name() {
    isolated(|| {
        let calls = ["Main > CallsApple > Apple", "Main > CallsPear > Pear"];
        let graph = CallGraph::new(&["Turnover.", "Fruit.", "dynamicClass."], &calls, &[]);
        for kind in ["dynamic", "assembly"] {
            let mut workload =
                Process::ready(managed("Turnover", 10).command([kind]).env("DOTNET_EnableDiagnostics", "0"));
            sh(&format!("touch go-{}", workload.pid()));
            workload.wait_for("turning");
            let mut recording = Recording::start(args!["-p", workload.pid(), "--force"]);
            workload.run_for(2.0);
            let trace = recording.stop();
            graph.assert_no_wrong_frame(&trace.samples(workload.pid()));
            trace.samples(workload.pid()).assert_share(&["Turnover.Main"], 30.0..);
        }
    });
}

#[test]
fn the_hot_line_comes_from_the_pdb_and_one_of_another_build_is_ignored() {
    isolated(|| {
        let source = std::fs::read_to_string(project_path("tests/workloads/Mill.cs")).unwrap();
        let hot_line = source.lines().position(|line| line.ends_with("// hot")).unwrap() + 1;
        let hottest = |major: u32, change: &str| {
            let app = managed("Mill", major);
            sh(&format!("rm -rf app; cp -r {} app; {change}", app.dll.parent().unwrap().display()));
            let workload = Process::ready(cmd![app.dotnet, "app/Mill.dll"]);
            record("out.nettrace", workload.pid(), &["--inlines", "--force"], || workload.run_for(1.0));
            report_json(&["out.nettrace", "cpu", "--lines", "Mill.Grind"])
        };
        for major in [8, 10] {
            let line = &hottest(major, "")["lines"][0];
            assert_eq!((line["file"].as_str(), line["line"].as_u64()), (Some("Mill.cs"), Some(hot_line as u64)));
        }
        let view = hottest(10, &format!("cp {} app/Mill.pdb", managed("Shop", 10).dll.with_extension("pdb").display()));
        assert_eq!(rows(&view["lines"]).len(), 0);
        assert_contains(&view["notes"].to_string(), "Mill.dll have no source lines");
    });
}

#[test]
fn javascript_is_named_from_a_perf_map_or_a_jitdump_and_else_the_report_gives_the_flag() {
    isolated(|| {
        let script = project_path("tests/workloads/nested.js");
        for flag in ["--perf-basic-prof", "--perf-prof", "--no-warnings"] {
            let node = Process::ready(cmd!["node", "--no-turbo-inlining", flag, script]);
            node.run_for(0.5);
            let mut recording = Recording::start(args!["-p", node.pid(), "--force"]);
            node.run_for(0.5);
            let trace = recording.stop();
            if flag == "--no-warnings" {
                assert_contains(&report(&["out.nettrace"]), "start node with --perf-basic-prof");
            } else {
                trace.samples(node.pid()).on_thread(node.pid()).assert_share(&["outer", "middle", "inner"], 80.0..);
            }
        }
    });
}
