//! Managed stacks are whole and hold no wrong frame, in a program whose stacks are known by construction.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

const COMMON: [&str; 17] = [
    "Main > TinyCalls > TinyMiddle > TinyLeaf",
    "Main > LongLoop > TinyLeaf",
    "Main > Catches > CleansUp > Throws",
    // A funclet bears the name of its method, and runs on top of the frames that threw.
    "Throws ... Catches > InFilter > Spin",
    "CleansUp > InFinally > Spin",
    "Catches > InCatch > Spin",
    "Main > Dispatches > Area",
    "Main > CallsNative ... native_outer > native_inner > ThroughPointer > TinyLeaf",
    "native_inner ... ThroughDelegate > TinyLeaf",
    "Main > SizedFrame > Spin",
    "Main > Allocates",
    "Main > UsesFramework ... Key > Spin",
    "Main > CallsApples > DynamicApple",
    "Main > CallsApples > CollectibleApple",
    "Main > CallsPears > DynamicPear",
    "Main > CallsPears > CollectiblePear",
    "Main > Recurse > Recurse > Bottom > Spin",
];
/// Runtimes differ in which frames are still there when a handler runs. .NET 10 inlines a method that has a
/// `finally` into `UsesFramework`, which then calls that funclet.
const RARE: [&str; 5] = [
    "UsesFramework > UsesFramework",
    "Throws ... CleansUp",
    "CleansUp ... CleansUp",
    "CleansUp ... Catches",
    "Catches ... Catches",
];
const PREFIXES: [&str; 7] = [
    "Exact.",
    "Fruit.",
    "dynamicClass.",
    "Exact+Shape`1[System.Int32].",
    "Exact+Shape`1[System.Int64].",
    "Exact+Shape`1[System.Byte].",
    "Exact+Shape`1[System.__Canon].",
];

pub fn call_graph() -> CallGraph {
    CallGraph::new(&PREFIXES, &COMMON, &RARE)
}

fn interop_library() -> PathBuf {
    Native::new("exact_interop.c", &["gcc", "-O2", "-shared", "-fPIC"]).output("libinterop.so").build()
}

fn exact(major: u32) -> Command {
    managed("Exact", major).command([interop_library()])
}

/// Records from just after the first round, so that methods change tier on the way.
#[track_caller]
fn assert_exact(command: &mut Command, tiers: &[&str]) -> Trace {
    let workload = Process::ready(command);
    let mut recording = Recording::start(args!["-p", workload.pid(), "--profile", "cpu-sampling", "--frequency", 2000]);
    sh("touch go");
    workload.run_for(3.0);
    let trace = recording.stop();

    let samples = trace.samples(workload.pid());
    samples.assert_percent("cut", is_cut, ..0.5);
    let graph = call_graph();
    let main_thread = samples.on_thread(workload.pid());
    graph.assert_exact(&main_thread);
    graph.assert_depth(&main_thread, "Recurse", "Bottom", 1000);
    // A stub jumps on at once, so only a leaf can be one.
    let has_unnamed_caller =
        |stack: &Stack| stack.windows(2).any(|pair| pair[0].contains("[stub") && !pair[1].starts_with("vmlinux"));
    main_thread.assert_percent("with an unnamed managed caller", has_unnamed_caller, ..0.2);
    for tier in tiers {
        main_thread.assert_share(&[tier], 0.05..);
    }
    trace
}

const TIERS: [&str; 4] = ["[Tier0", "[Tier1]", "[Tier1-OSR]", "[ReadyToRun]"];

#[test]
fn stacks_are_exact_in_every_tier_of_dotnet_10() {
    isolated(|| {
        let trace = assert_exact(&mut exact(10), &TIERS);
        trace.all_samples().through(&["libclrjit"]).assert_percent("cut", is_cut, ..1.0);
    });
}

#[test]
fn stacks_are_exact_in_every_tier_of_dotnet_8() {
    isolated(|| _ = assert_exact(&mut exact(8), &TIERS));
}

/// Without tiers the framework's precompiled code is never replaced.
#[track_caller]
fn assert_precompiled_code_is_named(command: &mut Command) {
    let trace = assert_exact(command.env("DOTNET_TieredCompilation", "0"), &["[ReadyToRun]"]);
    let samples = trace.all_samples();
    samples.through(&["Exact.Key"]).assert_share(
        &[
            "system.linq!System.Linq.Enumerable+OrderedIterator`1[System.__Canon].ToList()[ReadyToRun]",
            "[System.__Canon,System.__Canon].ComputeKeys(",
        ],
        99.0..,
    );
    samples
        .through(&["Exact.UsesFramework"])
        .assert_share(&["JsonSerializer.ReadFromSpan[System.__Canon](", "Utf8JsonReader."], 0.5..);
    let is_unnamed = |frame: &String| frame.starts_with("system.") && frame.ends_with("!?");
    samples.assert_percent("with unnamed framework code", |stack| stack.iter().any(is_unnamed), ..0.2);
}

#[test]
fn precompiled_code_is_named_and_unwound_without_double_mapping() {
    isolated(|| assert_precompiled_code_is_named(exact(10).env("DOTNET_EnableWriteXorExecute", "0")));
}

fn only_entry(folder: &Path) -> PathBuf {
    fs::read_dir(folder).unwrap().next().unwrap().unwrap().path()
}

/// Bundles `Exact.cs` with its runtime, and returns the path.
pub fn single_file_app() -> &'static str {
    let root = dotnet(10).with_file_name("");
    let bundler =
        Managed::new("Bundle", 10).reference(only_entry(&root.join("sdk")).join("Microsoft.NET.HostModel.dll"));
    let host = only_entry(&root.join("packs/Microsoft.NETCore.App.Host.linux-x64"))
        .join("runtimes/linux-x64/native/singlefilehost");
    let framework = only_entry(&root.join("shared/Microsoft.NETCore.App"));
    run(bundler.build().command(args![host, framework, managed("Exact", 10).dll, "bundle"])).success();
    "bundle/Exact"
}

#[test]
fn a_self_contained_single_file_app_is_named_from_its_bundle() {
    isolated(|| {
        assert_precompiled_code_is_named(&mut cmd![single_file_app(), interop_library()]);
    });
}

/// A killed runtime never tells of the code that it freed and compiled last.
#[test]
fn the_last_moments_of_a_killed_runtime_get_no_wrong_name() {
    isolated(|| {
        let app = managed("Turnover", 10);
        let workloads = Vec::from_iter(
            ["dynamic", "assembly"].repeat(3).into_iter().map(|kind| Process::ready(app.command([kind]))),
        );
        let (pids, mut recording) = (Vec::from_iter(workloads.iter().map(Process::pid)), Recording::start(ALL_CPU));
        for workload in workloads {
            sh(&format!("touch go-{}", workload.pid()));
            workload.run_for(0.7);
        }
        let trace = recording.stop();

        let calls = ["Main > CallsApple > Apple", "Main > CallsPear > Pear"];
        let graph = CallGraph::new(&["Turnover.", "Fruit.", "dynamicClass."], &calls, &[]);
        for samples in pids.into_iter().map(|pid| trace.samples(pid)) {
            graph.assert_no_wrong_frame(&samples);
            samples.assert_percent("cut", is_cut, ..1.5);
            assert_within("samples in collectible code", samples.through(&["CallsPear", ".Pear("]).len(), 10..);
        }
    });
}

#[test]
fn code_that_took_anothers_place_just_before_a_kill_is_left_unnamed() {
    isolated_alone(|| {
        let app = managed("Turnover", 10);
        let mut workload = Process::ready(app.command(["dynamic", "die"]).env("DOTNET_TieredCompilation", "0"));
        let (pid, mut recording) = (workload.pid(), Recording::start(ALL_CPU));
        sh(&format!("touch go-{pid}"));
        workload.wait();
        let trace = recording.stop();

        let last = trace.samples(pid).through(&["DieInSuccessor", "CallsPear"]);
        last.assert_share(&[".Apple("], ..=0.0);
        assert_within("samples in the successor", last.through(&["CallsPear", "unnamed code"]).len(), 1..);
    });
}
