//! `--profile thread-time`, as TraceEvent sees it.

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
        let sleeper = Process::spawn(cmd!["sleep", 600]);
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
fn waits_are_recorded_on_the_guest_s_older_kernel() {
    in_guest(|| {
        let workload = Process::ready(cmd![native("ping_pong.c"), 3_000_000].current_dir("/tmp"));
        let sleeper = Process::spawn(cmd!["sleep", 600]);
        let trace = Recording::start(args!["--all", "--profile", "thread-time", "--duration", "2s"]).finish(0);
        assert_within(
            "naps",
            trace.named(CSWITCH).of(workload.pid()).through(&["napper", "nanosleep"]).len() as f64,
            10.0..,
        );
        assert_eq!(trace.named(CSWITCH).of(sleeper.pid()).through(&["__libc_start_main", "nanosleep"]).len(), 1);
    });
}
