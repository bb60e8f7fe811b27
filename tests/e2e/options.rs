//! The recording's flags, its output file, and the errors that a person can run into.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;

use crate::support::*;

const BRIEFLY: [&str; 3] = ["--all", "--duration", "100ms"];

#[track_caller]
fn assert_refused(finished: Finished, status: i32, words: &[&str]) {
    let finished = finished.expect_status(status);
    words.iter().for_each(|word| assert_contains(&finished.stderr, word));
    assert!(!finished.stderr.lines().any(|line| line.starts_with("Recording")), "{}", finished.stderr);
    assert_eq!(finished.stdout, "");
}

#[test]
fn the_default_file_is_named_for_the_host_and_the_time_and_is_private() {
    isolated(|| {
        let finished = run(ucollect(BRIEFLY)).expect_status(0);

        let [name] = &listing(".")[..] else { panic!("{:?}", listing(".")) };
        let host = nix::unistd::gethostname().unwrap().display().to_string();
        let time = name.strip_prefix(&host).unwrap().replace(|c: char| c.is_ascii_digit(), "9");
        assert_eq!(time, "_99999999_999999.nettrace");
        let file = fs::metadata(name).unwrap();
        assert_eq!((file.mode() & 0o7777, file.uid()), (0o600, 0));
        assert_contains(&finished.stderr, &format!("ucollect report {name}"));
        assert_eq!(finished.stdout, "");
        Trace::read(name);
    });
}

#[test]
fn under_sudo_the_file_belongs_to_the_invoking_user() {
    isolated(|| {
        let mut command = ucollect(BRIEFLY);
        run(command.args(["-o", "out.nettrace"]).env("SUDO_UID", "1234").env("SUDO_GID", "5678")).success();

        let file = fs::metadata("out.nettrace").unwrap();
        assert_eq!((file.mode() & 0o7777, file.uid(), file.gid()), (0o600, 1234, 5678));
    });
}

#[test]
fn an_existing_file_is_replaced_only_by_force() {
    isolated(|| {
        sh("yes precious | head -c 3000000 > out.nettrace; chmod 666 out.nettrace; ln out.nettrace twin");
        let record = || cmd![ucollect_path(), "--all", "--duration", "100ms", "-o", "out.nettrace"];
        assert_refused(run(record()), 1, &["out.nettrace", "exists", "fix:", "--force"]);
        assert!(fs::read("out.nettrace").unwrap().starts_with(b"precious"));

        run(record().arg("--force")).success();
        let file = fs::metadata("out.nettrace").unwrap();
        assert_eq!(file.mode() & 0o7777, 0o600);
        assert!(file.len() < 3_000_000);
        assert!(fs::read("twin").unwrap().starts_with(b"precious"), "a hard link was written through");
        Trace::read("out.nettrace");
    });
}

#[test]
fn a_recording_that_cannot_start_leaves_the_old_file_alone() {
    isolated(|| {
        fs::write("out.nettrace", "precious").unwrap();
        run(ucollect(["-p", "99999", "--force", "-o", "out.nettrace"])).expect_status(1);
        assert_eq!(fs::read_to_string("out.nettrace").unwrap(), "precious");
    });
}

#[test]
fn the_file_is_never_written_through_a_symlink() {
    isolated(|| {
        fs::write("victim", "precious").unwrap();
        for (link, target) in [("live", "victim"), ("dangling", "absent")] {
            symlink(target, link).unwrap();
            assert_refused(run(ucollect(BRIEFLY).args(["-o", link])), 1, &[link, "fix:"]);
            run(ucollect(BRIEFLY).args(["-o", link, "--force"]));
        }
        assert_eq!(fs::read_to_string("victim").unwrap(), "precious");
        assert!(!fs::exists("absent").unwrap());
    });
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_recording() {
    isolated(|| {
        sh("mkdir folder readonly; mount -t tmpfs -o ro none readonly; mkfifo pipe; mknod device c 1 3");
        for path in ["missing/out.nettrace", "readonly/out.nettrace", "folder", "pipe", "device"] {
            assert_refused(run(ucollect(BRIEFLY).args(["--force", "-o", path])), 1, &[path, "fix:"]);
        }
        sh("test -p pipe && test -c device && test -d folder");
    });
}

#[test]
fn a_missing_target_is_named() {
    isolated(|| {
        assert_refused(run(ucollect(["-p", "99999"])), 1, &["99999", "fix:"]);
        assert_refused(run(ucollect(["--cgroup", "/no/such/group"])), 1, &["/no/such/group", "fix:"]);
        assert_eq!(listing("."), [""; 0]);
    });
}

#[test]
fn without_privileges_the_fix_is_sudo() {
    isolated(|| {
        fs::copy(ucollect_path(), "ucollect").unwrap();
        let mut command = cmd!["./ucollect", "--all", "--duration", "100ms", "-o", "/tmp/out.nettrace"];
        assert_refused(run(command.uid(65534).gid(65534)), 1, &["fix:", "sudo"]);
        assert!(!fs::exists("/tmp/out.nettrace").unwrap());
    });
}

#[test]
fn bad_usage_exits_with_2_and_names_the_flag() {
    isolated(|| {
        assert_refused(run(ucollect(["--duration", "1s"])), 2, &["--all"]);
        assert_refused(run(ucollect(BRIEFLY).args(["--keep", "3"])), 2, &["--rotate"]);
        for (flag, value) in [
            ("--duration", "soon"),
            ("--duration", "0s"),
            ("--frequency", "0"),
            ("--frequency", "often"),
            ("--buffer-size", "big"),
            ("--buffer-size", "0"),
            ("--max-size", "1"),
            ("--rundown", "maybe"),
            ("--sampler", "dtrace"),
            ("--transport", "pigeon"),
            ("--rotate", "0s"),
            ("--keep", "0"),
            ("--process-id", "1"),
        ] {
            let finished = run(cmd!["timeout", 10, ucollect_path(), "--all", flag, value]);
            assert_refused(finished, 2, &[flag]);
        }
        assert_eq!(listing("."), [""; 0]);
    });
}

#[test]
fn help_names_every_recording_flag() {
    let help = run(ucollect(["--help"])).success();
    let flags = "--all --process-id --name --cgroup --output --force --duration --frequency --profile --providers \
                 --clrevents --clreventlevel --perf-events --counters --transport --sampler --rundown --symbols \
                 --inlines --buffer-size --rotate --keep --max-size";
    flags.split(' ').for_each(|flag| assert_contains(&help, flag));
}

#[test]
fn a_duration_in_either_form_ends_the_recording() {
    isolated(|| {
        let busy = busy();
        for duration in ["1s", "00:00:00:01"] {
            let trace = Recording::start(args!["--force", "-p", busy.pid(), "--duration", duration]).finish(0);
            let samples = trace.samples(busy.pid());
            assert_within("ms sampled", samples.last().unwrap().ms - samples[0].ms, 850.0..2000.0);
        }
    });
}

#[test]
fn the_frequency_sets_the_rate_and_the_weights_still_add_up_to_cpu_time() {
    isolated_alone(|| {
        let busy = busy();
        for (frequency, weight) in [(100, 10), (4000, 1)] {
            busy.signal(Signal::SIGSTOP);
            let mut recording = Recording::start(args!["--force", "-p", busy.pid(), "--frequency", frequency]);
            let before = busy.cpu_seconds();
            busy.signal(Signal::SIGCONT);
            busy.run_for(1.0);
            busy.signal(Signal::SIGSTOP);
            let trace = recording.stop();

            let samples = trace.samples(busy.pid());
            let expected = f64::from(frequency) * (busy.cpu_seconds() - before);
            assert_within("samples / expected", samples.len() as f64 / expected, 0.8..1.2);
            assert!(samples.iter().all(|sample| sample.number("Value") == weight));
        }
    });
}

#[test]
fn without_rundown_earlier_code_is_named_only_where_memory_can_be_read() {
    isolated(|| {
        let workloads = [6, 10]
            .map(|major| Process::ready(managed("Mill", major).command([""; 0]).env("DOTNET_TieredCompilation", "0")));
        let mut recording = Recording::start(ALL_CPU.into_iter().chain(["--rundown", "false"]));
        workloads[0].run_for(0.5);
        let trace = recording.stop();

        let [old, new] = workloads.each_ref().map(|it| trace.samples(it.pid()).on_thread(it.pid()));
        old.assert_share(&["<Main>$"], ..=0.0);
        old.assert_share(&["__libc_start_main"], 90.0..);
        new.assert_share(&["__libc_start_main", "<Main>$", "Mill.Grind"], 90.0..);
    });
}

#[test]
fn the_summary_agrees_with_the_file() {
    isolated(|| {
        let busy = busy();
        let mut recording = Recording::start(args!["-p", busy.pid()]);
        busy.run_for(1.1);
        let trace = recording.stop();

        let (summary, samples) = (recording.output(), trace.all_samples().len());
        assert_contains(&summary, &format!("{},{:03}, none lost", samples / 1000, samples % 1000));
        assert_contains(&summary, &format!("busy ({})", busy.pid()));
        assert_eq!(trace.count("stacks.whole") as usize, trace.all_samples().filter(|s| !is_cut(&s.stack)).len());
    });
}

#[test]
fn a_recording_under_nohup_outlives_its_terminal() {
    isolated(|| {
        let workload = busy();
        let command = cmd!["nohup", ucollect_path(), "-p", workload.pid(), "-o", "out.nettrace"];
        let mut recording = Recording::adopt(Process::spawn(command), "out.nettrace");
        recording.signal(Signal::SIGHUP);
        workload.run_for(0.5);
        assert_busy_recorded(&recording.stop(), workload.pid(), 0.5);
    });
}
