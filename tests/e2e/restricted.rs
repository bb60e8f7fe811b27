//! Hosts that are unusual or withhold something: each still gets a trace, and `check` names the cause.

use std::fs;
use std::process::Command;

use crate::support::*;

const OUTPUT: &str = "out.nettrace";
const KERNEL_DIED: u32 = 1 << 7;
const WHOLE: [&str; 3] = ["__libc_start_main", "main", "descend"];
/// The least for recording any process in full. `docs/install.md` gives the same list.
const CAPABILITIES: [&str; 7] =
    ["perfmon", "bpf", "sys_ptrace", "dac_override", "checkpoint_restore", "syslog", "ipc_lock"];

/// Records all that runs until each workload has had some CPU time. Returns the trace and the messages.
#[track_caller]
fn record(mut ucollect: Command, workloads: &[&Process]) -> (Trace, String) {
    ucollect.args(["--all", "-o", OUTPUT, "--force", "--profile", "cpu-sampling", "--frequency", "199"]);
    let mut recording = Recording::adopt(Process::spawn(ucollect), OUTPUT);
    workloads.iter().for_each(|workload| workload.run_for(0.7));
    (recording.stop(), recording.output())
}

fn plain() -> Command {
    cmd![ucollect_path()]
}

fn after(setup: &str, command: &Command) -> Command {
    let mut shell = cmd!["bash", "-c", format!("{setup}; exec \"$@\""), "bash", command.get_program().to_owned()];
    shell.args(command.get_args());
    shell
}

#[track_caller]
fn check(mut ucollect: Command, status: i32) -> Checks {
    Checks::run(ucollect.args(["check", "--json"]), status)
}

#[test]
fn every_online_cpu_is_sampled_whatever_the_gaps() {
    Guest { cpus: "4,maxcpus=8", kernel_args: "" }.run(|| {
        sh("echo 0 > /sys/devices/system/cpu/cpu1/online");
        let split = native("split.c");
        let [low, high] = [2, 3].map(|cpu| Process::spawn(cmd!["taskset", "-c", cpu, split, 600]));
        let pinned = || cmd!["taskset", "-c", 0, ucollect_path()];
        for sampler in ["bpf", "perf"] {
            let mut command = pinned();
            command.args(["--sampler", sampler]);
            let (trace, _) = record(command, &[&low, &high]);
            for (workload, cpu) in [(&low, 2), (&high, 3)] {
                let samples = trace.samples(workload.pid());
                samples.assert_share(&WHOLE, 90.0..);
                assert!(samples.iter().all(|sample| sample.cpu == cpu));
            }
        }
        check(pinned(), 0).expect("perf_events", "ok", "all 3 online CPUs");
    });
}

#[test]
fn a_cpu_that_comes_online_is_sampled() {
    Guest { cpus: "2", kernel_args: "" }.run(|| {
        for sampler in ["bpf", "perf"] {
            sh("echo 0 > /sys/devices/system/cpu/cpu1/online");
            let mut recording = Recording::start([
                "--all",
                "--force",
                "--profile",
                "cpu-sampling",
                "--frequency",
                "199",
                "--sampler",
                sampler,
            ]);
            sh("echo 1 > /sys/devices/system/cpu/cpu1/online");
            let workload = Process::spawn(cmd!["taskset", "-c", 1, native("split.c"), 600]);
            workload.run_for(3.0);
            let trace = recording.stop();
            assert_within("samples", trace.samples(workload.pid()).len(), 200..);
            trace.samples(workload.pid()).assert_share(&WHOLE, 90.0..);
        }
    });
}

#[test]
fn samples_that_the_kernel_throttles_are_counted() {
    Guest { cpus: "2", kernel_args: "" }.run(|| {
        let workload = Process::spawn(cmd![native("split.c"), 600]);
        for sampler in ["bpf", "perf"] {
            sh("echo 5000 > /proc/sys/kernel/perf_event_max_sample_rate");
            let mut recording = Recording::start(args![
                "-p",
                workload.pid(),
                "--force",
                "--profile",
                "cpu-sampling",
                "--sampler",
                sampler
            ]);
            sh("echo 250 > /proc/sys/kernel/perf_event_max_sample_rate");
            workload.run_for(2.0);
            let trace = recording.stop();
            assert_contains(&recording.output(), "the kernel throttled sampling");
            // A quarter of the 2,000 are taken.
            assert_within("samples lost", trace.count("lost.samples.throttled"), 700..2500);
        }
    });
}

#[test]
fn low_limits_are_raised_worked_round_or_named() {
    Guest { cpus: "8", kernel_args: "" }.run(|| {
        let workload = Process::spawn(cmd![native("split.c"), 600]);
        let (trace, _) = record(after("ulimit -Sn 16", &plain()), &[&workload]);
        trace.samples(workload.pid()).assert_share(&WHOLE, 90.0..);

        let stderr = run(after("ulimit -n 16", &ucollect(["--all", "-o", "none.nettrace"]))).expect_status(1).stderr;
        assert_contains(&stderr, "ulimit -n");
        assert!(!fs::exists("none.nettrace").unwrap());
        check(after("ulimit -n 16", &plain()), 1).expect("open_files", "fail", "ulimit -n");

        let unlocked = || after("ulimit -l 64", &with_capabilities(0, &CAPABILITIES[..6]));
        check(unlocked(), 0).expect("perf_events", "warn", "ulimit -l");
        let (trace, messages) = record(unlocked(), &[&workload]);
        trace.samples(workload.pid()).assert_share(&WHOLE, 90.0..);
        assert_contains(&messages, "ulimit -l");
    });
}

#[test]
fn tracefs_is_found_anywhere_and_hidden_kernel_addresses_cost_only_their_names() {
    in_guest(|| {
        let unmounted = Checks::run(ucollect(["check", "--json", "--strict"]), 0);
        unmounted.expect("tracefs", "ok", "private mount");
        unmounted.expect("user_events", "ok", "");
        assert!(!fs::read_to_string("/proc/mounts").unwrap().contains("tracefs"));

        sh("mkdir -p '/mnt/a b'; mount -t tracefs nodev '/mnt/a b'; sysctl kernel.kptr_restrict=2");
        let checks = check(with_capabilities(0, &CAPABILITIES), 0);
        checks.expect("tracefs", "ok", "mounted at /mnt/a b");
        checks.expect("user_events", "ok", "");
        checks.expect("kernel_symbols", "warn", "kptr_restrict");
        assert_contains(&fs::read_to_string("/mnt/a b/user_events_status").unwrap(), "Active: 0");

        let workload = Process::spawn(cmd![native("split.c"), 600]);
        let (trace, messages) = record(plain(), &[&workload]);
        let samples = trace.samples(workload.pid());
        samples.assert_share(&WHOLE, 90.0..);
        samples.assert_share(&["gamma_", "vmlinux!"], 2.0..);
        samples.assert_share(&["vfs_read"], ..=0.0);
        let warnings = messages.lines().filter(|line| line.starts_with("warning") && line.contains("kernel frames"));
        assert_eq!(warnings.count(), 1, "{messages}");
        assert_contains(&trace.notes(), "kernel frames");
        assert_eq!(sh("sysctl -n kernel.kptr_restrict"), "2\n");
    });
}

#[test]
fn under_lockdown_perf_and_the_socket_serve() {
    Guest { cpus: "2", kernel_args: "lockdown=confidentiality" }.run(|| {
        let checks = check(plain(), 0);
        for id in ["lockdown", "bpf", "tracefs", "user_events"] {
            checks.expect(id, "warn", "lockdown");
        }
        let workload = Process::spawn(cmd![native("split.c"), 600]);
        let (trace, messages) = record(plain(), &[&workload]);
        trace.samples(workload.pid()).assert_share(&WHOLE, 90.0..);
        assert_contains(&messages, "perf");
        drop(workload);

        let greeter = managed("Greeter", 10);
        run(ucollect(args!["-o", OUTPUT, "--force", "--providers", "Greeter", "--", greeter.dotnet, greeter.dll, "a"]))
            .success();
        assert_eq!(Trace::read(OUTPUT).named("Greeter/Greeted").len(), 1);
        let stderr = run(ucollect(["--all", "--perf-events", "sched:*"])).expect_status(1).stderr;
        assert_contains(&stderr, "lockdown");
        // Mounting and unmounting tracefs would have crashed this kernel.
        assert_eq!(sh("cat /proc/sys/kernel/tainted").trim().parse::<u32>().unwrap() & KERNEL_DIED, 0);
    });
}

#[test]
fn without_btf_perf_serves() {
    isolated(|| {
        sh("mount -t tmpfs none /sys/kernel/btf");
        check(plain(), 0).expect("bpf", "warn", "without BTF");
        let workload = Process::spawn(cmd![native("split.c"), 600]);
        let (trace, messages) = record(plain(), &[&workload]);
        trace.samples(workload.pid()).assert_share(&WHOLE, 99.0..);
        assert_contains(&messages, "BTF");
        assert_contains(&run(ucollect(["--all", "--sampler", "bpf"])).expect_status(1).stderr, "BTF");
    });
}

#[test]
fn capabilities_do_all_that_root_does_for_another_users_service() {
    isolated(|| {
        sh("chmod 777 .");
        let shop = managed("Shop", 10);
        let as_other = cmd!["setpriv", "--reuid", 4321, "--regid", 4321, "--clear-groups", shop.dotnet, shop.dll, 600];
        let workload = Process::ready(as_other);
        for uid in [0, NOBODY] {
            let checks = check(with_capabilities(uid, &CAPABILITIES), 0);
            for id in ["privileges", "perf_events", "bpf", "kernel_symbols", "dotnet"] {
                checks.expect(id, "ok", "");
            }
            let (trace, _) = record(with_capabilities(uid, &CAPABILITIES), &[&workload]);
            let samples = trace.samples(workload.pid()).on_thread(workload.pid());
            samples.assert_share(&["__libc_start_main", "<Main>$"], 95.0..);
            samples.assert_share(&["Storage", "vfs_read"], 1.0..);
            fs::remove_file(OUTPUT).unwrap();
        }
    });
}

#[test]
fn perfmon_alone_records_the_users_own_command_and_says_what_is_missing() {
    isolated(|| {
        sh("chmod 777 .");
        let checks = check(with_capabilities(NOBODY, &["perfmon"]), 0);
        checks.expect("privileges", "warn", "CAP_SYS_PTRACE");
        checks.expect("bpf", "warn", "CAP_BPF");

        let shop = managed("Shop", 10);
        let options = args!["-o", OUTPUT, "--", shop.dotnet, shop.dll, 1];
        let messages = run(with_capabilities(NOBODY, &["perfmon"]).args(options)).expect_status(0).stderr;
        let trace = Trace::read(OUTPUT);
        trace.all_samples().assert_share(&["__libc_start_main", "<Main>$", "Quote"], 20.0..);
        assert_contains(&messages, "CAP_SYS_PTRACE");
    });
}
