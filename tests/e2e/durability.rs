//! However a recording ends, its file opens with its names, and nothing else stays behind.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use nix::time::ClockId;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::*;

const MOST_SECONDS_LOST: f64 = 2.0;

fn now() -> f64 {
    Duration::from(ClockId::CLOCK_MONOTONIC.now().unwrap()).as_secs_f64()
}

fn last_sample_time(trace: &Trace) -> Option<f64> {
    trace.all_samples().last().map(|sample| sample.ticks as f64 / 1e9)
}

#[test]
fn a_signal_at_any_moment_leaves_a_file_with_its_names() {
    isolated_alone(|| {
        let shop = shop();
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[5; 32]);
        let signals = [Signal::SIGKILL, Signal::SIGKILL, Signal::SIGKILL, Signal::SIGTERM, Signal::SIGHUP];
        let (mut paths, mut spans) = (Vec::new(), Vec::new());
        for round in 0..4 {
            let batch = signals.map(|signal| {
                let path = format!("{round}-{}.nettrace", paths.len());
                let recording = Recording::to(&path, args!["-p", shop.pid(), "--profile", "cpu-sampling"]);
                paths.push(path);
                (recording, signal, now())
            });
            for (mut recording, signal, started) in batch {
                sleep(f64::from(random.next_u32() % 1200) / 1000.0);
                recording.signal(signal);
                spans.push((started, now(), signal));
                assert_eq!(recording.wait(), if signal == Signal::SIGKILL { 137 } else { 0 });
            }
        }
        drop(shop);

        for (trace, (started, ended, signal)) in Trace::read_all(&paths).iter().zip(spans) {
            let lost = ended - last_sample_time(trace).unwrap_or(started);
            assert_within("seconds lost", lost, ..if signal == Signal::SIGKILL { MOST_SECONDS_LOST } else { 0.25 });
            let main = trace.all_samples().filter(|sample| sample.tid == sample.pid);
            if main.len() >= 100 {
                main.assert_share(&["__libc_start_main", "<Main>$"], 95.0..);
            }
        }
    });
}

/// A copy is what a kill at that moment would leave, so this tries many more moments than kills could.
#[test]
fn the_file_is_valid_whenever_the_writer_is_stopped() {
    isolated(|| {
        let busy = busy();
        let mut recording = Recording::start(args!["-p", busy.pid(), "--frequency", 5000]);
        let status = procfs::process::Process::new(recording.pid() as i32).unwrap();
        let is_stopped = || status.tasks().unwrap().flatten().all(|task| task.stat().is_ok_and(|s| s.state == 'T'));
        let mut copies = BTreeSet::new();
        while copies.len() < 6 {
            // Stopping just as the file grows aims at the gap between a batch and its commit.
            let size = fs::metadata("out.nettrace").unwrap().len();
            while fs::metadata("out.nettrace").unwrap().len() == size {
                assert!(recording.is_running());
            }
            recording.signal(Signal::SIGSTOP);
            wait_until("ucollect has stopped", is_stopped);
            copies.insert(fs::read("out.nettrace").unwrap());
            recording.signal(Signal::SIGCONT);
        }

        let paths: Vec<_> = (0..copies.len()).map(|number| format!("{number}.nettrace")).collect();
        paths.iter().zip(copies).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        let traces = Trace::read_all(&paths);
        let sampled: Vec<_> = traces.iter().filter(|trace| !trace.all_samples().is_empty()).collect();
        assert_within("copies with samples", sampled.len(), 3..);
        sampled.iter().for_each(|trace| assert_busy_recorded(trace, busy.pid(), 0.0));
    });
}

#[test]
fn a_target_that_aborts_keeps_its_names() {
    isolated(|| {
        let mut shop = shop();
        let mut recording = Recording::start(args!["-p", shop.pid(), "--transport", "socket"]);
        shop.run_for(1.5);
        // The runtime handles the first, and counts on a second, as abort(3) sends.
        wait_until("the target has aborted", || {
            shop.signal(Signal::SIGABRT);
            !shop.is_running()
        });
        let trace = recording.finish(0);

        let main = trace.samples(shop.pid()).on_thread(shop.pid());
        assert_within("samples", main.len(), 800..);
        main.assert_share(&["__libc_start_main", "<Main>$"], 97.0..);
        main.assert_share(&["<Main>$", "Quote"], 35.0..65.0);
    });
}

#[test]
fn a_disk_that_fills_ends_the_recording_with_a_valid_file() {
    isolated(|| {
        sh("mkdir small; mount -t tmpfs -o size=8m none small");
        let busy = busy();
        let mut recording = Recording::to("small/out.nettrace", ALL_CPU);
        busy.run_for(2.5);
        run(cmd!["dd", "if=/dev/zero", "of=small/filler", "bs=4k"]).expect_status(1);

        assert_busy_recorded(&recording.finish(1), busy.pid(), 0.5);
        assert_contains(&recording.output(), "space");
    });
}

#[test]
fn the_last_free_space_is_left_to_others() {
    isolated(|| {
        sh("mkdir small; mount -t tmpfs -o size=40m none small");
        let busy = busy();
        let mut recording = Recording::to("small/out.nettrace", ALL_CPU);
        busy.run_for(0.5);
        sh("fallocate -l 39M small/filler");

        assert_busy_recorded(&recording.finish(1), busy.pid(), 0.4);
        assert_contains(&recording.output(), "space");
        sh("fallocate -l 512K small/more");
    });
}

#[test]
fn a_file_size_limit_ends_the_recording_with_a_valid_file() {
    isolated(|| {
        let busy = busy();
        let limited = cmd!["prlimit", "--fsize=20000", ucollect_path(), "-p", busy.pid(), "-o", "out.nettrace"];
        let mut recording = Recording::adopt(Process::spawn(limited), "out.nettrace");

        assert_busy_recorded(&recording.finish(1), busy.pid(), 0.3);
        assert_contains(&recording.output(), "fix:");
    });
}

#[test]
fn an_io_error_ends_the_recording_with_a_valid_file() {
    isolated(|| {
        let break_disk = cmd![native("fail_loop_mount.c"), "disk"];
        sh("truncate -s 64M image; mkfs.ext4 -q image; mkdir disk; mount -o loop image disk");
        let busy = busy();
        let mut recording = Recording::to("disk/out.nettrace", ALL_CPU);
        busy.run_for(2.5);
        run(break_disk).success();
        assert_eq!(recording.wait(), 1);
        assert_contains(&recording.output(), "Input/output error");

        sh("umount disk; mount -o loop image disk");
        assert_busy_recorded(&Trace::read("disk/out.nettrace"), busy.pid(), 0.5);
    });
}

fn bpf_programs_of(pid: u32) -> Vec<u32> {
    let ids = sh(&format!("cat /proc/{pid}/fdinfo/* 2>/dev/null | sed -n 's/^prog_id://p'"));
    ids.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

/// A session shows in the runtime as a descriptor whose name contains `session_descriptor`.
fn nothing_stays_behind(transport: &str, session_descriptor: &str) {
    let mut shop = shop();
    let state = |shop: &Process| {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", shop.pid())).unwrap();
        let names = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        let sessions = names.filter(|name| name.to_string_lossy().contains(session_descriptor)).count();
        (fs::read_to_string("/proc/self/mountinfo").unwrap(), sh("ls -A /tmp"), sessions)
    };
    let before = state(&shop);
    for signal in [Signal::SIGKILL, Signal::SIGINT] {
        // Shop allocates all the time, so a streaming session soon has an event with which to find its reader gone.
        let flags = ["--all", "--force", "--transport", transport, "--profile", "gc-verbose,cpu-sampling"];
        let mut recording = Recording::start(flags);
        wait_until("the session has begun", || state(&shop) != before);
        sleep(0.5);
        let programs = bpf_programs_of(recording.pid());
        assert!(!programs.is_empty());
        recording.signal(signal);
        recording.wait();

        let is_loaded = |&id: &u32| libbpf_rs::Program::fd_from_id(id).is_ok();
        wait_until("the BPF programs are gone", || !programs.iter().any(is_loaded));
        wait_until("mounts, files and sessions are as they were", || state(&shop) == before);
        assert!(shop.is_running());
    }
    assert_eq!(listing("."), ["out.nettrace"]);
}

#[test]
fn no_program_mount_file_or_stream_stays_behind() {
    isolated(|| nothing_stays_behind("socket", "socket"));
}

#[test]
fn no_tracepoint_stays_behind() {
    in_guest(|| {
        nothing_stays_behind("user-events", "user_events_data");
        sh("mount -t tracefs none /sys/kernel/tracing");
        let status = || fs::read_to_string("/sys/kernel/tracing/user_events_status").unwrap();
        wait_until("the tracepoints are gone", || status().contains("Active: 0"));
    });
}

#[test]
fn two_recordings_run_at_once_and_end_apart() {
    isolated_alone(|| {
        let mut shop = Process::ready(managed("Shop", 10).command(["600", "go"]));
        let flags = ["--all", "--providers", "Shop-Orders", "--profile", "dotnet-common,cpu-sampling"];
        let (mut first, mut second) = (Recording::to("1.nettrace", flags), Recording::to("2.nettrace", flags));
        sh("touch go");
        shop.wait_for("burst done");
        shop.run_for(1.0);
        let first = first.stop();
        shop.run_for(1.0);
        let second = second.stop();

        for trace in [&first, &second] {
            assert_eq!(trace.named("Shop-Orders/OrderPlaced").len(), 1000);
            trace.samples(shop.pid()).on_thread(shop.pid()).assert_share(&["<Main>$", "Quote"], 30.0..65.0);
        }
        assert_within("the second's lead", second.samples(shop.pid()).len() - first.samples(shop.pid()).len(), 700..);
    });
}
