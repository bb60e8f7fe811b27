//! `ucollect check`. What it says of restricted hosts is tested beside their recordings, in `restricted.rs`.

use std::path::Path;

use crate::support::*;

#[test]
fn as_root_it_is_right_about_this_kernel_and_changes_nothing() {
    isolated(|| {
        let state = "cat /proc/self/mountinfo; ls -A /tmp .; sysctl kernel.perf_event_paranoid kernel.kptr_restrict";
        let before = sh(state);
        let checks = Checks::run(ucollect(["check", "--json"]), 0);
        assert_eq!(sh(state), before);

        for id in ["privileges", "processes", "perf_events", "bpf", "btf", "tracefs", "dotnet"] {
            checks.expect(id, "ok", "");
        }
        checks.expect("processes", "ok", "outside cannot be seen");
        let has_user_events = Path::new("/proc/sys/kernel/user_events_max").exists();
        checks.expect("user_events", if has_user_events { "ok" } else { "warn" }, "");
    });
}

#[test]
fn a_warning_fails_only_when_strict() {
    isolated(|| {
        sh("mount -t tmpfs none /sys/kernel/btf");
        let text = run(ucollect(["check"])).success();
        assert_contains(&text, "fix: boot a kernel with CONFIG_DEBUG_INFO_BTF");
        let verdict = text.lines().last().unwrap();
        assert!(verdict.starts_with("Ready") && verdict.contains("btf"), "{verdict}");
        run(ucollect(["check", "--strict"])).expect_status(1);
    });
}

#[test]
fn without_privileges_it_fails_with_the_fix_and_still_knows_the_kernel() {
    isolated(|| {
        let checks = Checks::run(with_capabilities(NOBODY, &[]).args(["check", "--json"]), 1);
        checks.expect("privileges", "fail", "sudo");
        checks.expect("bpf", "warn", "CAP_BPF");
        checks.expect("btf", "ok", "");
        let text = run(with_capabilities(NOBODY, &[]).arg("check")).expect_status(1).stdout;
        assert!(text.lines().last().unwrap().starts_with("Not ready"), "{text}");

        let rootless = cmd!["unshare", "--map-root-user", ucollect_path(), "check", "--json"];
        Checks::run(rootless, 1).expect("privileges", "fail", "user namespace");
    });
}

#[test]
fn a_proc_of_another_namespace_is_refused() {
    isolated(|| {
        let unshared = || cmd!["unshare", "-pf", ucollect_path()];
        Checks::run(unshared().args(["check", "--json"]), 1).expect("processes", "fail", "--mount-proc");
        assert_contains(&run(unshared().args(["--", "true"])).expect_status(1).stderr, "--mount-proc");
    });
}

#[test]
fn it_names_the_dotnet_processes_that_it_cannot_reach() {
    isolated(|| {
        let shop = managed("Shop", 10);
        let _reachable = Process::ready(shop.command(args![600]));
        Checks::run(ucollect(["check", "--json"]), 0).expect("dotnet", "ok", "1 process");

        let frozen = Process::ready(shop.command(args![600]));
        frozen.signal(Signal::SIGSTOP);
        let closed = Process::ready(shop.command(args![600]).env("DOTNET_EnableDiagnostics", "0"));
        let checks = Checks::run(ucollect(["check", "--json"]), 0);
        checks.expect("dotnet", "warn", "1 of 3");
        for process in [frozen, closed] {
            checks.expect("dotnet", "warn", &format!("({})", process.pid()));
        }
    });
}
