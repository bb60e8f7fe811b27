//! `-- COMMAND`.

use std::fs;
use std::process::Command;

use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::support::*;

const OUTPUT: &str = "out.nettrace";

/// Records a shell script, in which `greet NAME` starts a .NET process whose first act is an event.
fn record_script(options: &[&str], script: &str) -> Command {
    let folder = install_greet();
    let mut command = ucollect(["-o", OUTPUT, "--force", "--profile", "cpu-sampling", "--providers", "Greeter"]);
    command.args(options).args(["--", "sh", "-c", script]);
    command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    command
}

fn install_greet() -> String {
    let app = managed("Greeter", 10);
    fs::write("greet", format!("#!/bin/sh\nexec {} {} \"$@\"\n", app.dotnet.display(), app.dll.display())).unwrap();
    // The keeper's socket goes to /dev/shm, so what is left there is this test's alone.
    sh("chmod 755 greet; mount -t tmpfs none /dev/shm");
    std::env::current_dir().unwrap().display().to_string()
}

fn greetings() -> Vec<String> {
    let trace = Trace::read(OUTPUT);
    let mut names: Vec<_> = trace.named("Greeter/Greeted").iter().map(|event| event.field("name").to_owned()).collect();
    names.sort();
    names
}

fn keeper() -> Option<i32> {
    run(cmd!["pgrep", "--runstates", "D,R,S,T", "-x", "ucollect-keeper"]).stdout.trim().parse().ok()
}

fn assert_nothing_is_left() {
    wait_until("the keeper has left", || keeper().is_none());
    assert_eq!(sh("ls -A /dev/shm"), "");
}

fn wait_for_text(path: &str, text: &str) {
    wait_until(&format!("{path} holds {text:?}"), || fs::read_to_string(path).is_ok_and(|found| found == text));
}

#[test]
fn the_command_and_its_orphans_are_sampled_and_nobody_else() {
    isolated(|| {
        let split = native("split.c");
        let bystander = Process::spawn(cmd![split, 600]);
        for sampler in ["bpf", "perf"] {
            let script = format!("({0} 0.3 & echo $!) | cat; echo $$; exec {0} 0.3", split.display());
            let pids = run(record_script(&["--sampler", sampler], &script)).success();
            let trace = Trace::read(OUTPUT);
            assert_eq!(pids.lines().count(), 2);
            for pid in pids.lines() {
                trace.samples(pid.parse().unwrap()).assert_share(&["__libc_start_main", "main", "descend"], 80.0..);
            }
            assert_eq!(trace.samples(bystander.pid()).len(), 0);
        }
    });
}

#[test]
fn each_runtime_is_attached_before_its_first_event() {
    isolated(|| {
        let old = managed("Greeter", 8);
        let script = format!("greet a & greet b; {} {} c; wait", old.dotnet.display(), old.dll.display());
        let stdout = run(record_script(&[], &script)).success();
        assert_eq!(stdout.lines().count(), 3, "{stdout}");
        assert_eq!(greetings(), ["a", "b", "c"]);
        assert_eq!(sh("ls -A /dev/shm"), "");
    });
}

#[test]
fn runtimes_are_attached_as_another_user_and_in_a_container() {
    isolated(|| {
        let script = "setpriv --reuid 65534 --regid 65534 --clear-groups greet nobody
            unshare -pfm --mount-proc sh -c 'mount -t tmpfs none /tmp; exec greet container'";
        run(record_script(&[], script)).success();
        assert_eq!(greetings(), ["container", "nobody"]);
    });
}

#[test]
fn a_runtime_that_cannot_see_the_port_is_still_resumed() {
    isolated(|| {
        let script = "unshare -m sh -c 'mount -t tmpfs none /dev; mknod /dev/urandom c 1 9; greet sandbox
            while [ -e /dev/shm ]; do sleep 0.1; done'";
        assert_eq!(run(record_script(&[], script)).success(), "greeted sandbox\n");
        assert_eq!(greetings(), ["sandbox"]);
    });
}

#[test]
fn the_users_own_diagnostic_ports_are_kept() {
    isolated(|| {
        let mut command = record_script(&[], "echo $DOTNET_DiagnosticPorts; greet a");
        let stdout = run(command.env("DOTNET_DiagnosticPorts", "/tmp/monitor,nosuspend")).success();
        assert!(stdout.starts_with("/tmp/monitor,nosuspend;/dev/shm/"), "{stdout}");
        assert_eq!(greetings(), ["a"]);
    });
}

#[test]
fn stdio_and_the_exit_status_pass_through() {
    isolated(|| {
        fs::write("input", "for the command\n").unwrap();
        let mut command = record_script(&[], "cat; echo complaint >&2; exit 7");
        let finished = run(command.stdin(fs::File::open("input").unwrap())).expect_status(7);
        assert_eq!(finished.stdout, "for the command\n");
        assert_contains(&finished.stderr, "complaint");
        run(record_script(&[], "kill -USR1 $$")).expect_status(128 + 10);
        run(record_script(&[], "kill -40 $$")).expect_status(128 + 40);
    });
}

#[test]
fn the_command_starts_as_it_would_without_ucollect() {
    isolated(|| {
        // Signal 33 is left out: the C library takes it for itself in any program with threads.
        let probes = [
            "grep -E '^(Sig(Blk|Ign)|Umask|NSpgid|NSsid|Cpus_allowed):|^Max' -h /proc/self/status /proc/self/limits \
                | sed -E 's/^(SigIgn:.{8})./\\1-/'",
            "ls /proc/self/fd",
            "env -u DOTNET_DiagnosticPorts -u _",
        ];
        let odd =
            "ulimit -Sn 200; umask 027; exec 7</dev/null; via='env --ignore-signal=PIPE,HUP,CHLD --block-signal=USR2'";
        let cases =
            [("via=", probes[0]), (odd, probes[0]), (odd, probes[1]), ("via=", probes[2]), ("via='nice -n 3'", "nice")];
        for (setup, probe) in cases {
            let recorder = format!("{} -o {OUTPUT} --force --", ucollect_path().display());
            let [plain, recorded] = ["", &recorder].map(|prefix| sh(&format!("{setup}; $via {prefix} {probe} | sort")));
            assert!(!plain.is_empty());
            assert_eq!(recorded, plain);
        }
    });
}

/// On an overloaded host, a thread that was left behind holds up the others, or the summary.
#[test]
fn every_thread_of_the_recorder_runs_before_the_commands() {
    isolated(|| {
        let recording = Recording::start(["--", "sleep", "60"]);
        let threads = procfs::process::Process::new(recording.pid() as i32).unwrap().tasks().unwrap();
        let stats = Vec::from_iter(threads.filter_map(|thread| thread.ok()?.stat().ok()));
        let raised = (sh("nice").trim().parse::<i64>().unwrap() - 20).max(-20);
        assert!(stats.iter().any(|stat| stat.comm == "ucollect-print"));
        for stat in stats {
            assert_eq!(stat.nice, raised, "{}", stat.comm);
        }
    });
}

#[test]
fn the_command_reads_the_terminal_and_gets_its_ctrl_c() {
    isolated(|| {
        fs::write("job", "trap 'exit 9' INT; read word; echo $word > heard; while :; do sleep 0.1; done").unwrap();
        let typist = "echo typed; for _ in $(seq 600); do [ -s heard ] || sleep 0.05; done; printf '\\3'";
        let job = format!("exec {} -o {OUTPUT} -- sh job", ucollect_path().display());
        run(cmd!["sh", "-c", format!("({typist}) | script -qec '{job}' /dev/null")]).expect_status(9);
        assert_eq!(fs::read_to_string("heard").unwrap(), "typed\n");
        Trace::read(OUTPUT);
    });
}

#[test]
fn under_sudo_the_command_runs_as_the_invoking_user() {
    isolated(|| {
        sh("(cat /etc/passwd; echo tester:x:4321:4321::/home/tester:/bin/sh) > passwd; mount --bind passwd /etc/passwd
            (cat /etc/group; echo extra:x:4400:tester) > group; mount --bind group /etc/group");
        let script =
            "id -u; id -G; echo $HOME $USER $LOGNAME ${SUDO_UID-unset}; grep CapPrm /proc/self/status; greet a";
        let mut command = record_script(&[], script);
        command.envs([("SUDO_UID", "4321"), ("SUDO_GID", "4321"), ("SUDO_USER", "tester")]);
        let expected = "4321\n4321 4400\n/home/tester tester tester unset\nCapPrm:\t0000000000000000\ngreeted a\n";
        assert_eq!(run(command).success(), expected);
        assert_eq!(greetings(), ["a"]);
    });
}

#[test]
fn nothing_runs_unless_it_can_be_recorded() {
    isolated(|| {
        sh("mount -t tmpfs none /dev/shm; touch plain");
        for program in ["no-such-program", "./no-such-file", "./plain"] {
            let stderr = run(ucollect(["-o", OUTPUT, "--", program])).expect_status(1).stderr;
            assert_contains(&stderr, &format!("cannot run {program}"));
            assert_contains(&stderr, "fix:");
            assert!(!fs::exists(OUTPUT).unwrap());
        }
        run(ucollect(["-o", "missing/out.nettrace", "--", "touch", "ran"])).expect_status(1);
        assert_nothing_is_left();
        assert!(!fs::exists("ran").unwrap());
    });
}

#[test]
fn the_command_outlasts_the_recording_and_then_gets_our_signals() {
    isolated(|| {
        let script =
            "trap 'exit 5' TERM; until [ -e go ]; do sleep 0.05; done; greet late; while :; do sleep 0.05; done";
        let mut recorder = Process::spawn(record_script(&["--duration", "1s"], script));
        recorder.wait_for("Recorded");
        fs::write("go", "").unwrap();
        recorder.wait_for("greeted late");
        recorder.signal(Signal::SIGTERM);
        assert_eq!(recorder.wait(), 5);
        assert!(greetings().is_empty());
        assert_nothing_is_left();
    });
}

#[test]
fn a_daemon_keeps_no_pipe_open_and_its_runtimes_start() {
    isolated(|| {
        let script = "(until [ -e go ]; do sleep 0.05; done; greet daemon) > log 2>&1 &";
        // This returns only when nobody holds ucollect's stdout and stderr.
        run(record_script(&[], script)).success();
        assert!(keeper().is_some());
        fs::write("go", "").unwrap();
        wait_for_text("log", "greeted daemon\n");
        assert_nothing_is_left();
    });
}

#[test]
fn no_runtime_waits_for_a_stopped_or_killed_ucollect() {
    isolated(|| {
        let script = "echo running; for step in 1 2 3; do until [ -e go$step ]; do sleep 0.05; done; greet $step > log$step; done";
        let mut recorder = Process::spawn(record_script(&[], script));
        recorder.wait_for("running");
        recorder.signal(Signal::SIGSTOP);
        fs::write("go1", "").unwrap();
        // The text is exact, so the runtime has not printed its notice of a long pause.
        wait_for_text("log1", "greeted 1\n");

        fs::write("go2", "").unwrap();
        wait_until("the second runtime is up", || fs::exists("log2").unwrap() && sh("ls /tmp").contains("dotnet-diag"));
        recorder.signal(Signal::SIGKILL);
        wait_for_text("log2", "greeted 2\n");
        fs::write("go3", "").unwrap();
        wait_for_text("log3", "greeted 3\n");
        assert_nothing_is_left();
    });
}

#[test]
fn a_killed_keeper_ends_the_recording_with_a_valid_file() {
    isolated(|| {
        let mut recorder = Process::spawn(record_script(&[], "echo running; exec sleep 600"));
        recorder.wait_for("running");
        kill(Pid::from_raw(keeper().unwrap()), Signal::SIGKILL).unwrap();
        assert_eq!(recorder.wait(), 1);
        assert_contains(&Trace::read(OUTPUT).notes(), "status is unknown");
        assert_nothing_is_left();
    });
}
