//! The main job on one of Debian's stock kernels, in one boot. That is arm64's, unless `scripts/kernel-matrix` names another.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::report_support::report_json;
use crate::support::*;
use crate::{exact_managed, exact_native};

/// A kernel as `scripts/stock-guest` names it.
struct Kernel(String);

impl Kernel {
    fn is_arm64(&self) -> bool {
        self.0.contains("arm64")
    }

    fn compile(&self, source: &str, output: &str, options: &[&str]) {
        let compiler: &[&str] =
            if self.is_arm64() { &["aarch64-linux-gnu-gcc", "-mbranch-protection=standard"] } else { &["gcc"] };
        let common = ["-O2", "-fomit-frame-pointer", "-fno-builtin", "-pthread"];
        symlink(Native::new(source, &[compiler, &common, options].concat()).build(), output).unwrap();
    }

    fn lay_out_programs(&self) {
        self.compile("exact.c", "exact", &[]);
        self.compile("signals.c", "signals", &[]);
        self.compile("ping_pong.c", "ping_pong", &[]);
        self.compile("large_exit.c", "large_exit", &[]);
        self.compile("exact_interop.c", "libinterop.so", &["-shared", "-fPIC"]);
        symlink(project_path("tests/guest/stock-job.sh"), "job.sh").unwrap();
        if self.is_arm64() {
            symlink(ucollect_arm64(), "ucollect").unwrap();
            symlink(azmcp(), "azmcp").unwrap();
            write_arm64_app("Exact");
        } else {
            symlink(ucollect_path(), "ucollect").unwrap();
            fs::rename(exact_managed::single_file_app(), "Exact").unwrap();
        }
    }
}

fn pid(recording: &str) -> u32 {
    fs::read_to_string(format!("out/{recording}.pid")).unwrap().trim().parse().unwrap()
}

#[test]
fn the_main_job_runs_and_check_is_right() {
    isolated_alone(|| {
        let kernel = Kernel(std::env::var("UCOLLECT_STOCK_KERNEL").unwrap_or_else(|_| "6.12-arm64".into()));
        kernel.lay_out_programs();
        run(cmd![project_path("scripts/stock-guest"), kernel.0, ".", "sh", "job.sh"]).success();

        assert_check_is_right(&kernel);
        let recordings = ["bpf", "perf", "waits", "managed", "signals"];
        let traces = Trace::read_all(&recordings.map(|name| format!("out/{name}.nettrace")));
        assert_bpf_stacks(&traces[0].samples(pid("bpf")));
        assert_perf_stacks(&traces[1].samples(pid("perf")));
        assert_waits_and_tracepoints(&traces[2]);
        assert_managed_stacks_and_events(&traces[3]);
        exact_native::assert_signals_give_no_false_caller(&traces[4].samples(pid("signals")));
        assert_each_end_is_told();
        if kernel.is_arm64() {
            assert_a_real_program_is_whole_and_named(&Trace::read("out/azmcp.nettrace"));
            assert_both_binaries_read_alike("out/managed.nettrace");
            assert_both_binaries_read_alike(project_path("tests/traces/shop-0.1.nettrace.gz").to_str().unwrap());
        }
    });
}

/// The recordings show that what it calls `ok` works. No stock kernel has user_events.
fn assert_check_is_right(kernel: &Kernel) {
    let checks = Checks::run(cmd!["cat", "out/check.json"], 0);
    for id in ["processes", "privileges", "lockdown", "perf_events", "bpf", "btf", "kernel_symbols", "tracefs"] {
        checks.expect(id, "ok", "");
    }
    checks.expect("kernel", if kernel.0.starts_with("6.1-") { "warn" } else { "ok" }, "Linux 6.1");
    checks.expect("user_events", "warn", "socket");
}

fn assert_bpf_stacks(samples: &Events) {
    exact_native::assert_cases(samples, "main");
    samples.through(&["!reads_clock"]).assert_share(&["!reads_clock", "clock_gettime", "vdso"], 10.0..);
    let in_kernel = samples.through(&["vmlinux!"]);
    in_kernel.assert_percent("with unnamed kernel code", |stack| stack.through(&["vmlinux!?"]), ..1.0);
}

fn assert_perf_stacks(samples: &Events) {
    exact_native::call_graph("main").assert_no_wrong_frame(samples);
    // Only these reach beyond perf's copy of one stack.
    let beyond = ["!recurse", "!large_frame", "!on_other_stack"];
    let shallow = samples.filter(|sample| !beyond.iter().any(|&name| sample.stack.through(&[name])));
    shallow.assert_share(&["__libc_start_main", "!main", "!run_cases"], 98.0..);
}

fn assert_waits_and_tracepoints(trace: &Trace) {
    let naps = trace.named("Universal.Events/cswitch").through(&["nanosleep"]);
    assert_within("naps", naps.len(), 10..);
    naps.assert_share(&["!napper", "usleep", "clock_nanosleep"], 100.0..);
    // The thread can be preempted on its way into the sleep, and a stack taken late lacks the scheduler's frames.
    naps.assert_share(&["!napper", "usleep", "vmlinux!do_nanosleep"], 80.0..);
    let calls = trace.named("Linux.syscalls/sys_enter_clock_nanosleep");
    calls.assert_share(&["!napper", "usleep", "clock_nanosleep"], 100.0..);
    assert!(calls.iter().all(|call| call.number("which_clock") == libc::CLOCK_REALTIME as u64));
}

fn assert_managed_stacks_and_events(trace: &Trace) {
    let main_thread = trace.samples(pid("managed")).on_thread(pid("managed"));
    let graph = exact_managed::call_graph().without_requiring("TinyLeaf");
    graph.assert_exact(&main_thread);
    graph.assert_depth(&main_thread, "Recurse", "Bottom", 1000);
    trace.named(&format!("{CLR}/Exception/Start")).assert_share(&["Exact.Main", "Exact.Catches"], 100.0..);
    assert_within("collections", trace.gcs.len(), 2..);
}

fn assert_each_end_is_told() {
    let found = |ending: &str| report_json(&[&format!("out/{ending}.nettrace")])["findings"][0].clone();
    assert_eq!(json!([found("fault")["signal"], found("fault")["method"]]), json!(["SIGSEGV", "store"]));
    assert_eq!(found("status")["status"], 3);
    assert_eq!(found("oom")["oom_killed"], true);
}

fn assert_a_real_program_is_whole_and_named(trace: &Trace) {
    let samples = trace.all_samples();
    samples.assert_percent("cut", is_cut, ..1.0);
    let frames = || samples.iter().flat_map(|sample| sample.stack.iter());
    let named = frames().filter(|frame| frame.contains("[Tier") || frame.contains("[Optimized]")).count();
    let unnamed = frames().filter(|frame| frame.contains("[stub")).count();
    assert_within("named managed frames", named, 1000.max(99 * unnamed)..);
}

fn assert_both_binaries_read_alike(trace: &str) {
    let words = ["report", trace, "cpu", "--json"];
    let from_arm64 = run(cmd!["qemu-aarch64", ucollect_arm64()].args(words)).success();
    assert_eq!(from_arm64, run(ucollect(words)).success());
}

#[test]
fn the_fixtures_of_arm64_replay_under_emulation() {
    let fixtures = listing(project_path("tests/replay").to_str().unwrap());
    let of_arm64: Vec<_> = fixtures.iter().filter(|name| name.starts_with("arm64-")).collect();
    assert!(!of_arm64.is_empty());
    for name in of_arm64 {
        let folder = project_path("tests/replay").join(name);
        let shown =
            cmd![project_path("scripts/show-fixture"), folder, "qemu-aarch64", ucollect_arm64()].output().unwrap();
        assert_eq!(String::from_utf8_lossy(&shown.stdout), fs::read_to_string(folder.join("expected.txt")).unwrap());
    }
}

/// Its verifier follows less of a program's logic than later ones do.
#[test]
fn linux_6_1_accepts_the_bpf_programs() {
    isolated(|| {
        symlink(ucollect_arm64(), "ucollect").unwrap();
        let record = ["./ucollect", "--sampler", "bpf", "--profile", "cpu-sampling,thread-time", "--", "sleep", "1"];
        run(cmd![project_path("scripts/stock-guest"), "6.1-arm64", "."].args(record)).success();
    });
}
