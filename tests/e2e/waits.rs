//! `--profile thread-time`, as TraceEvent sees it.

use crate::report_support::{number, report_json};
use crate::support::*;

const CSWITCH: &str = "Universal.Events/cswitch";

/// A row's nanoseconds off the CPU, those of them spent runnable, and the waits that it stands for.
fn figures(row: &Event) -> [f64; 3] {
    let raw = row.raw.as_deref().unwrap();
    let mut bytes = (0..raw.len()).step_by(2).map(|at| u8::from_str_radix(&raw[at..at + 2], 16).unwrap());
    std::array::from_fn(|_| {
        let (mut value, mut scale) = (0.0, 1.0);
        for byte in bytes.by_ref() {
            (value, scale) = (value + f64::from(byte & 0x7f) * scale, scale * 128.0);
            if byte < 0x80 {
                break;
            }
        }
        value
    })
}

fn total(rows: &Events, column: usize) -> f64 {
    rows.iter().map(|row| figures(row)[column]).sum()
}

fn rounds() -> f64 {
    u64::from_ne_bytes(std::fs::read("rounds").unwrap().try_into().unwrap()) as f64
}

#[test]
fn many_short_waits_are_thinned_and_keep_their_weight() {
    isolated_alone(|| {
        let workload = Process::ready(cmd!["taskset", "-c", 0, native("ping_pong.c"), 5000]);
        let mut recording = Recording::start(args!["-p", workload.pid(), "--profile", "thread-time"]);
        let before = rounds();
        workload.run_for(2.0);
        let rounds = rounds() - before;
        let trace = recording.stop();

        let pong = trace.named(CSWITCH).through(&["!pong"]);
        assert_within("rows for each wait", pong.len() as f64 / rounds, ..0.25);
        assert_within("weighed waits for each round", total(&pong, 2) / rounds, 0.85..1.6);
        // A quiet thread beside them loses nothing.
        let naps = trace.named(CSWITCH).through(&["napper", "nanosleep"]);
        assert!(naps.iter().all(|row| figures(row)[2] == 1.0));
        assert_within("ms of a nap", total(&naps, 0) / naps.len() as f64 / 1e6, 19.0..40.0);
        assert_within("naps", naps.len() as f64, 50.0..);
        trace.named(CSWITCH).assert_percent("whole", |stack| !is_cut(stack), 97.0..);
        assert_eq!(trace.all_samples().len(), 0);
    });
}

#[test]
fn waiting_for_a_cpu_is_told_from_being_blocked() {
    isolated(|| {
        let rivals = [0, 1].map(|_| Process::ready(cmd!["taskset", "-c", 0, native("busy.c")]));
        let sleeper = sleeper();
        let mut recording = Recording::start(args!["--all", "--profile", "thread-time,cpu-sampling"]);
        rivals[0].run_for(0.7);
        let trace = recording.stop();

        let queued = trace.named(CSWITCH).of(rivals[0].pid());
        assert_within("seconds in the run queue", total(&queued, 1) / 1e9, 0.4..);
        assert_within("share of the wait that is runnable", total(&queued, 1) / total(&queued, 0), 0.95..);
        let asleep = trace.named(CSWITCH).of(sleeper.pid());
        assert_eq!((asleep.len(), total(&asleep, 1)), (1, 0.0));
        assert_within("seconds asleep", total(&asleep, 0) / 1e9, 1.0..);
        asleep.assert_share(&["__libc_start_main", "nanosleep", "do_syscall_64"], 100.0..);
        assert_eq!(trace.samples(sleeper.pid()).len(), 0);
        trace.named(CSWITCH).assert_percent("our own hook", |stack| stack.through(&["bpf_trace_run"]), ..0.5);
    });
}

#[test]
fn managed_threads_that_never_wake_are_in_every_rotated_file() {
    isolated(|| {
        let workload = shop();
        let mut recording = Recording::start(args!["-p", workload.pid(), "--profile", "thread-time", "--rotate", "1s"]);
        sleep(1.6);
        recording.signal(Signal::SIGINT);
        assert_eq!(recording.wait(), 0);
        let files: Vec<String> = listing(".").into_iter().filter(|name| name.ends_with(".nettrace")).collect();
        assert!(files.len() >= 2, "{files:?}");
        for trace in Trace::read_all(&files) {
            let idle = trace.named(CSWITCH).through(&["Idle.Sleep", "futex"]);
            assert_eq!(idle.len(), 8);
            idle.assert_percent("whole", |stack| !is_cut(stack), 100.0..);
        }
    });
}

#[test]
fn a_wait_across_rotations_counts_once_in_each_file_and_in_all() {
    isolated(|| {
        let sleeper = sleeper();
        let options = args!["-p", sleeper.pid(), "--profile", "thread-time", "--rotate", "1s", "--duration", "3s"];
        assert_eq!(Recording::start(options).wait(), 0);
        let files = Vec::from_iter(listing(".").into_iter().filter(|name| name.ends_with(".nettrace")));
        assert_within("files", files.len(), 3..);
        let share_asleep = |path: &str| {
            let view = report_json(&[path, "blocked"]);
            (number(&view["waiting_seconds"]) + number(&view["idle_seconds"])) / number(&view["seconds"])
        };
        assert_within("all files", share_asleep("."), 0.9..1.01);
        // The first and the last also hold the start and the stop.
        assert_within("a file in the middle", share_asleep(&files[1]), 0.99..1.01);
    });
}

#[test]
fn waits_are_recorded_on_the_guest_s_older_kernel() {
    in_guest(|| {
        let workload = Process::ready(cmd![native("ping_pong.c"), 3_000_000].current_dir("/tmp"));
        let sleeper = sleeper();
        let trace = Recording::start(args!["--all", "--profile", "thread-time", "--duration", "2s"]).finish(0);
        assert_within(
            "naps",
            trace.named(CSWITCH).of(workload.pid()).through(&["napper", "nanosleep"]).len() as f64,
            10.0..,
        );
        assert_eq!(trace.named(CSWITCH).of(sleeper.pid()).through(&["__libc_start_main", "nanosleep"]).len(), 1);
    });
}

/// strace kills it as it is about to make its nth write, so every step of replacing a draft has its turn.
#[test]
fn a_kill_at_any_write_keeps_the_waits_that_are_going_on() {
    isolated(|| {
        let (sleeper, napper) = (sleeper(), Process::ready(cmd![native("ping_pong.c"), 5_000_000]));
        let paths = Vec::from_iter((15..19).map(|write| format!("{write}.nettrace")));
        let kill_at = |(write, path): (u32, &String)| {
            let inject = format!("inject=pwrite64:signal=KILL:when={write}");
            let mut strace = cmd!["strace", "-f", "-o", "/dev/null", "-e", "trace=pwrite64", "-e", inject];
            strace.args(args![ucollect_path(), "-p", sleeper.pid(), "-p", napper.pid()]);
            Process::spawn(strace.args(["--profile", "thread-time", "-o", path]))
        };
        for mut recorder in Vec::from_iter((15..).zip(&paths).map(kill_at)) {
            assert_eq!(recorder.wait(), 137);
        }

        for (trace, path) in Trace::read_all(&paths).iter().zip(&paths) {
            assert_one_long_sleep(trace, &sleeper, 0.3);
            assert_contains(&run(ucollect(["report", path, "blocked"])).success(), "sleep");
        }
    });
}

#[test]
fn a_recording_that_reaches_its_size_limit_keeps_the_waits_that_are_going_on() {
    isolated(|| {
        let (sleeper, _busy) = (sleeper(), Process::ready(cmd![native("ping_pong.c"), 5000]));
        let trace = Recording::start(["--all", "--profile", "thread-time", "--max-size", "128KiB"]).finish(0);
        assert_one_long_sleep(&trace, &sleeper, 0.0);
        assert_within("bytes", std::fs::metadata("out.nettrace").unwrap().len(), ..=128 << 10);
    });
}

#[test]
fn thousands_of_sleepers_do_not_make_the_file_grow() {
    isolated_alone(|| {
        let _crowd = Process::ready(cmd![native("crowd.c"), 4500, 0]);
        let _napper = Process::ready(cmd![native("ping_pong.c"), 50_000_000]);
        let mut recording = Recording::start(["--all", "--profile", "thread-time"]);
        let size = || std::fs::metadata("out.nettrace").unwrap().len();
        let has_crowd = || run(ucollect(["report", "out.nettrace", "blocked"])).stdout.contains("crowd");
        wait_until("the sleepers are in the file", has_crowd);
        sleep(2.0);
        let before = size();
        sleep(3.0);
        recording.signal(Signal::SIGKILL);
        recording.wait();
        assert_within("growth", size() as f64 / before as f64, ..1.1);
    });
}

fn sleeper() -> Process {
    let sleeper = Process::spawn(cmd!["sleep", 600]);
    let status = procfs::process::Process::new(sleeper.pid() as i32).unwrap();
    wait_until("it sleeps", || status.stat().is_ok_and(|stat| stat.comm == "sleep" && stat.state == 'S'));
    sleeper
}

#[track_caller]
fn assert_one_long_sleep(trace: &Trace, sleeper: &Process, seconds: f64) {
    let asleep = trace.named(CSWITCH).of(sleeper.pid());
    assert_eq!((asleep.len(), trace.events_lost), (1, 0));
    assert_within("seconds asleep", total(&asleep, 0) / 1e9, seconds..);
    asleep.assert_share(&["__libc_start_main", "nanosleep"], 100.0..);
}

#[test]
fn two_thousand_idle_threads_lose_no_wait() {
    isolated_alone(|| {
        let workload = Process::ready(cmd![native("many_waiters.c"), 2000]);
        let mut recording = Recording::start(args!["-p", workload.pid(), "--profile", "thread-time"]);
        sleep(1.5);
        recording.signal(Signal::SIGINT);
        assert_eq!(recording.wait(), 0);
        assert_contains(&recording.output(), "none lost");
        // A thread that wakes just as its first stack is read has none for that wait.
        Trace::read("out.nettrace").named(CSWITCH).assert_share(&["start_thread"], 99.0..);
    });
}
