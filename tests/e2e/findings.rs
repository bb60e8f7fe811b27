//! Planted incidents, and the finding that the default recording gives for each.

use std::path::Path;

use serde_json::{Value, json};

use crate::report_support::*;
use crate::support::*;

fn mishap(kind: &str, major: u32) -> Process {
    let _ = std::fs::remove_file("go");
    Process::ready(managed("Mishaps", major).command([kind]))
}

fn findings(path: &str) -> Vec<Value> {
    rows(&report_json(&[path])["findings"]).to_vec()
}

/// Records until the process has gone.
fn first_finding_of_its_end(workload: &Process, path: &str) -> Value {
    let mut recording = Recording::to(path, args!["-p", workload.pid()]);
    sleep(1.2);
    sh("touch go");
    assert_eq!(recording.wait(), 0);
    findings(path).first().cloned().unwrap_or_default()
}

/// A cgroup that has the controller, and whether it is of version 1.
fn limited(controller: &str) -> (Cgroup, bool) {
    let v1 = Path::new("/sys/fs/cgroup").join(controller);
    if v1.join("cgroup.procs").exists() {
        (Cgroup::below(&v1, controller), true)
    } else {
        (Cgroup::new(controller), false)
    }
}

#[test]
fn a_crash_is_blamed_on_the_exception_that_nobody_caught() {
    isolated(|| {
        for (kind, major) in [("throw", 8), ("throw", 10), ("await", 10)] {
            let found = first_finding_of_its_end(&mishap(kind, major), &format!("{kind}{major}.nettrace"));
            let facts = ["kind", "signal", "exception", "method", "oom_killed"].map(|key| found[key].clone());
            assert_eq!(
                json!(facts),
                json!(["crash", "SIGABRT", "TillException", "Till.Close", false]),
                "{kind} {major}"
            );
            assert_eq!(found["stack"][0], "Till.Close");
        }
        let found = first_finding_of_its_end(&mishap("wrapped", 10), "wrapped.nettrace");
        assert_eq!(
            json!([found["exception"], found["inner_exception"], found["method"]]),
            json!(["System.TypeInitializationException", "System.IO.FileNotFoundException", "Prices.Load"])
        );
        let found = first_finding_of_its_end(&mishap("exit", 10), "exit.nettrace");
        assert_eq!(json!([found["kind"], found["status"]]), json!(["exit", 3]));
    });
}

#[test]
fn a_crash_without_an_exception_is_explained_by_its_signal() {
    isolated(|| {
        for (kind, major, reason, method) in [
            ("overflow", 8, json!("stack-overflow"), "Brink.Descend"),
            ("overflow", 10, json!("stack-overflow"), "Brink.Descend"),
            ("new-overflow", 8, json!("stack-overflow"), "Brink.Descend"),
            ("new-overflow", 10, json!("stack-overflow"), "Brink.Descend"),
            ("fault", 8, json!("fault"), "Brink.Scribble"),
            ("fault", 10, json!("fault"), "Brink.Scribble"),
            ("fail-fast", 8, Value::Null, "Brink.GiveUp"),
            ("fail-fast", 10, json!("fail-fast"), "Brink.GiveUp"),
        ] {
            let found = first_finding_of_its_end(&mishap(kind, major), &format!("{kind}{major}.nettrace"));
            let facts = json!([found["reason"], found["method"], found["exception"]]);
            assert_eq!(facts, json!([reason, method, null]), "{kind} {major}: {found:#}");
        }
        Trace::read("fault10.nettrace");
        assert_contains(&report(&["fault10.nettrace"]), "Stack: Brink.Scribble < Brink.Approach");

        // Its name must be read within the millisecond that the runtime takes to die.
        let found = first_finding_of_its_end(&mishap("new-code", 10), "new.nettrace");
        let names = json!([found["method"], found["caller"]]);
        assert!([json!([null, "Brink.Approach"]), json!(["Brink.Scribble", null])].contains(&names), "{found:#}");

        sh("rm go");
        let found = first_finding_of_its_end(&Process::ready(cmd![native("null_write.c")]), "native.nettrace");
        assert_eq!(json!([found["signal"], found["method"], found["stack"][1]]), json!(["SIGSEGV", "store", "main"]));
    });
}

#[test]
fn a_signal_from_outside_is_blamed_on_no_method() {
    isolated(|| {
        let workload = busy();
        let mut recording = Recording::start(args!["-p", workload.pid()]);
        workload.signal(Signal::SIGABRT);
        assert_eq!(recording.wait(), 0);
        let found = &findings("out.nettrace")[0];
        assert_eq!(json!([found["reason"], found["method"], found["stack"]]), json!(["sent", null, []]), "{found:#}");
    });
}

#[test]
fn a_full_heap_is_named_unless_the_program_lived_through_it() {
    isolated(|| {
        for major in [8, 10] {
            let end_of = |kind: &str| {
                let _ = std::fs::remove_file("go");
                let mut command = managed("Mishaps", major).command([kind]);
                command.env("DOTNET_GCHeapHardLimit", format!("{:x}", 32 << 20));
                let found = first_finding_of_its_end(&Process::ready(command), &format!("{kind}{major}.nettrace"));
                json!([found["exception"], found["method"], found["caller"]])
            };
            let exception = "System.OutOfMemoryException";
            assert_eq!(end_of("full-heap-on-thread"), json!([exception, "Hoarder.FillHeap", null]), "{major}");
            // All that the signal shows is that an async Main threw it again.
            assert_eq!(end_of("full-heap"), json!([exception, null, null]), "{major}");
            assert_eq!(end_of("full-heap-caught"), json!([null, "Brink.GiveUp", null]), "{major}");
        }
    });
}

#[test]
fn a_kill_at_the_memory_limit_is_told_from_any_other() {
    isolated(|| {
        let (group, is_v1) = limited("memory");
        let workload = mishap("hog", 10);
        group.add(workload.pid());
        group.set(if is_v1 { "memory.limit_in_bytes" } else { "memory.max" }, "100M");
        let _ = std::fs::write(group.path.join(if is_v1 { "memory.swappiness" } else { "memory.swap.max" }), "0");
        let found = first_finding_of_its_end(&workload, "oom.nettrace");
        assert_eq!(json!([found["signal"], found["oom_killed"]]), json!(["SIGKILL", true]));

        let workload = busy();
        let mut recording = Recording::start(args!["-p", workload.pid()]);
        workload.run_for(0.1);
        workload.signal(Signal::SIGKILL);
        recording.finish(0);
        let found = &findings("out.nettrace")[0];
        assert_eq!(json!([found["signal"], found["oom_killed"]]), json!(["SIGKILL", false]));
    });
}

#[test]
fn a_quota_is_named_with_the_method_that_uses_it() {
    isolated(|| {
        let (group, is_v1) = limited("cpu");
        let workload = busy();
        group.add(workload.pid());
        group.set(if is_v1 { "cpu.cfs_quota_us" } else { "cpu.max" }, "10000");
        record("out.nettrace", workload.pid(), &[], || sleep(3.5));
        let found = &findings("out.nettrace")[0];
        assert_eq!(json!([found["kind"], found["quota_cpus"]]), json!(["throttled", 0.1]));
        assert_within("percent", number(&found["percent"]), 80.0..=100.0);
        assert_contains(found["text"].as_str().unwrap(), "spin");
    });
}

#[test]
fn a_short_burst_in_the_pools_queue_is_seen() {
    isolated(|| {
        for major in [8, 10] {
            let (mut workload, path) = (mishap("burst", major), format!("{major}.nettrace"));
            record(&path, workload.pid(), &[], || {
                sleep(0.3);
                sh("touch go");
                workload.wait_for("done");
            });
            assert_within("peak", number(&row(&findings(&path).into(), "kind", "queue")["peak"]), 3000.0..=3001.0);
        }
    });
}

#[test]
fn the_method_behind_pauses_compiling_or_a_backlog_is_named() {
    isolated(|| {
        for (mishap_kind, major, kind, method) in [
            ("collect", 8, "gc", "Habits.Tidy"),
            ("collect", 10, "gc", "Habits.Tidy"),
            ("generate", 10, "jit", "Habits.CompileRules"),
            ("flood", 10, "queue", "Backlog.Render"),
        ] {
            let (mut workload, path) = (mishap(mishap_kind, major), format!("{mishap_kind}{major}.nettrace"));
            record(&path, workload.pid(), &[], || {
                sh("touch go");
                workload.wait_for("done");
            });
            let found = row(&findings(&path).into(), "kind", kind).clone();
            assert_eq!(found["method"], method, "{found:#}");
            assert_contains(found["text"].as_str().unwrap(), method);
        }
    });
}

#[test]
fn a_start_that_stands_still_is_told() {
    isolated(|| {
        sh("touch go");
        let app = managed("Mishaps", 10).command(["late-start"]);
        for (path, profiles, words) in [
            ("plain.nettrace", "dotnet-common,cpu-sampling", "stood still from 0."),
            (
                "waits.nettrace",
                "dotnet-common,cpu-sampling,thread-time",
                "its main thread waited in Habits.FetchSecrets",
            ),
        ] {
            run(ucollect(["-o", path, "--profile", profiles, "--"]).arg(app.get_program()).args(app.get_args()))
                .success();
            assert_contains(&report(&[path]), words);
        }
    });
}

#[test]
fn managed_and_native_growth_are_told_apart_and_a_healthy_process_has_no_finding() {
    isolated(|| {
        let [with_one_gc, garbage] = ["rare-gc-leak", "rare-gc-garbage"].map(|kind| {
            let mut command = managed("Mishaps", 10).command([kind]);
            command.env("DOTNET_GCgen0size", format!("{:x}", 256 << 20)).env("DOTNET_gcConcurrent", "0");
            Process::ready(command)
        });
        let [managed, native, healthy] = ["leak", "native", "nothing"].map(|kind| mishap(kind, 10));
        sh("touch go");
        let mut recording = Recording::start(["--all"]);
        sleep(11.0);
        recording.signal(Signal::SIGINT);
        assert_eq!(recording.wait(), 0);

        let all = findings("out.nettrace");
        for (workload, memory) in [(managed, "managed"), (with_one_gc, "managed"), (native, "native")] {
            let growth =
                Vec::from_iter(all.iter().filter(|it| it["pid"] == workload.pid() && it["kind"] == "memory-growth"));
            assert_eq!(Vec::from_iter(growth.iter().map(|it| &it["memory"])), [memory], "{all:#?}");
            assert_within("MB a minute", number(&growth[0]["mb_per_minute"]), 120.0..400.0);
        }
        assert!(all.iter().all(|it| it["pid"] != healthy.pid() && it["pid"] != garbage.pid()), "{all:#?}");
    });
}

#[test]
fn a_recording_of_waits_finds_the_deadlock() {
    isolated(|| {
        let workload = Process::ready(managed("Deadlock", 10).command([""; 0]));
        record("out.nettrace", workload.pid(), &["--profile", "thread-time"], || sleep(1.0));
        let found = &findings("out.nettrace")[0];
        let mut methods = Vec::from_iter(rows(&found["cycle"]).iter().map(|link| link["method"].as_str().unwrap()));
        methods.sort();
        assert_eq!(methods, ["Bank.Credit", "Bank.Debit"]);
    });
}
