//! How far ucollect goes: high rates, replay, many context switches and large files.

use std::time::Instant;

use super::{Spread, counters, heap_mib, load_program, peak_heap_mib, releases, rounds, row_of, stop};
use crate::support::*;

/// Records the sandbox for a while, and returns the summary.
fn record(flags: &str) -> String {
    sh(&format!("{} --all --force -o out.nettrace {flags} 2>&1", ucollect_path().display()))
}

fn two_busy_processes() -> [Process; 2] {
    [shop(), Process::spawn(cmd![native("split.c"), 600, 40, 256])]
}

#[test]
fn high_frequency() {
    isolated_alone(|| {
        let _workloads = two_busy_processes();
        let summary = record("--profile cpu-sampling --frequency 10000 --duration 10s");
        println!("At 10,000 Hz: {}; {}", row_of(&summary, "samples"), row_of(&summary, "cost"));
    });
}

#[test]
fn replay_throughput() {
    isolated_alone(|| {
        let workloads = two_busy_processes();
        // A capture suits only the build that made it.
        for (index, (_, program)) in releases().iter().enumerate() {
            let mut command = cmd![program, "--all", "--force", "-o", "out.nettrace", "--profile", "cpu-sampling"];
            command
                .args(["--frequency", "10000", "--duration", "10s"])
                .env("UCOLLECT_CAPTURE", format!("capture-{index}"));
            run(command).success();
        }
        drop(workloads);
        for (index, (name, program)) in releases().iter().enumerate() {
            let replay = |round: usize| {
                let mut replay = cmd!["taskset", "-c", 0, program, "replay", format!("capture-{index}")];
                replay.args(["-o", &format!("{index}-{round}.nettrace")]);
                let figures: serde_json::Value = serde_json::from_str(&run(&mut replay).success()).unwrap();
                figures["samples"].as_f64().unwrap() / figures["cpu_seconds"].as_f64().unwrap()
            };
            println!("Replay on one core, {name}: {:.0} samples a second", Spread::of((0..rounds()).map(replay)));
        }
    });
}

#[test]
fn replay_as_256_cpus() {
    isolated_alone(|| {
        let workloads = [(); 2].map(|()| Process::spawn(cmd![native("split.c"), 600, 40, 256]));
        let mut command = ucollect(["--all", "--profile", "cpu-sampling", "--duration", "5s"]);
        run(command.env("UCOLLECT_CAPTURE", "capture")).success();
        drop(workloads);
        for copies in [1, 128] {
            let mut replay = Process::spawn(ucollect(args!["replay", "capture", "--copies", copies, "-o", copies]));
            let heap = peak_heap_mib(&mut replay);
            let figures: serde_json::Value = serde_json::from_str(&replay.output()).unwrap();
            let [samples, seconds] = ["samples", "cpu_seconds"].map(|key| figures[key].as_f64().unwrap());
            let (cpus, share) = (2 * copies, 100.0 * seconds / 5.0);
            println!("Replay as {cpus} busy CPUs: {samples} samples, {share:.1}% of a CPU, {heap:.0} MiB");
        }
    });
}

#[test]
fn crowded_machine() {
    isolated_alone(|| {
        let crowd = native("crowd.c");
        let _workloads = [Process::ready(cmd![crowd, 3000, 0]), Process::ready(cmd![crowd, 5, 50_000]), busy()];
        for (name, program) in releases() {
            let recording = Recording::adopt(Process::spawn(cmd![program, "--all", "--force", "-o", "out"]), "out");
            let mut peak = 0.0_f64;
            for _ in 0..300 {
                peak = peak.max(heap_mib(recording.pid()));
                sleep(0.01);
            }
            stop(recording);
            println!("Heap with 3,000 processes and 250,000 mappings, {name}: {peak:.0} MiB");
        }
    });
}

#[test]
fn context_switches() {
    isolated_alone(|| {
        // On one CPU, each round is two switches of 10 µs each.
        let workload = Process::ready(cmd!["taskset", "-c", 0, native("ping_pong.c"), 7000]);
        let switches_a_second = || {
            let (before, start) = (counters("rounds")[0], Instant::now());
            sleep(2.0);
            2.0 * (counters("rounds")[0] - before) / start.elapsed().as_secs_f64()
        };
        let measure = |_| {
            let unobserved = switches_a_second();
            let recording = Recording::start(args!["--force", "-p", workload.pid(), "--profile", "thread-time"]);
            sleep(1.0);
            let cpu_before = recording.cpu_seconds();
            let (observed, cpu) = (switches_a_second(), recording.cpu_seconds() - cpu_before);
            stop(recording);
            [unobserved, 100.0 * (1.0 - observed / unobserved), 1e9 / observed - 1e9 / unobserved, 50.0 * cpu]
        };
        let rows: Vec<[f64; 4]> = (0..rounds()).map(measure).collect();
        let [rate, slowdown, each, cpu] = [0, 1, 2, 3].map(|column| Spread::of(rows.iter().map(|row| row[column])));
        println!(
            "thread-time at {rate:.0} switches a second: {slowdown:.1}% slower, {each:.0} ns a switch, collector {cpu:.1}% of a CPU"
        );
    });
}

#[test]
fn reading() {
    isolated_alone(|| {
        let workloads = (shop(), Process::ready(cmd![load_program(), "threads", 4, 40]));
        let summary = record("--profile cpu-sampling --frequency 20000 --duration 30s");
        drop(workloads);
        compare_reading("out.nettrace", row_of(&summary, "samples"));
    });
}

pub fn compare_reading(path: &str, contents: &str) {
    let mut judge = Managed::new("../../bench/collectors/CountRows", 10);
    for library in ["Tracing.TraceEvent", "FastSerialization"] {
        judge = judge.reference(cache().join(format!("diagnostics/Microsoft.Diagnostics.{library}.dll")));
    }
    let judge = judge.build();
    let measure = |_| {
        let start = Instant::now();
        run(ucollect(["report", path])).success();
        let ours = start.elapsed().as_secs_f64();
        let theirs =
            |mode| run(judge.command([path, mode])).success().trim().rsplit(' ').next().unwrap().parse().unwrap();
        [ours, theirs("stream"), theirs("stacks")]
    };
    let rows: Vec<[f64; 3]> = (0..rounds()).map(measure).collect();
    let [ours, stream, stacks] = [0, 1, 2].map(|column| Spread::of(rows.iter().map(|row| row[column])));
    println!("Reading a file of {contents}");
    println!("  ucollect report {ours} s");
    println!("  TraceEvent, with stacks and names {stacks} s: {:.1} times as long", stacks.median() / ours.median());
    println!("  TraceEvent, events alone {stream} s: {:.1} times as long", stream.median() / ours.median());
}
