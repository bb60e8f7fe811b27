//! The runs that take too long for every change. `scripts/soak` runs them, and they print what they measure.

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;

use std::time::Instant;

use support::*;

fn soak_seconds() -> f64 {
    60.0 * std::env::var("UCOLLECT_SOAK_MINUTES").expect("run scripts/soak").parse::<f64>().unwrap()
}

fn seconds_to_stop(recording: &mut Recording) -> f64 {
    let start = Instant::now();
    recording.signal(Signal::SIGINT);
    assert_eq!(recording.wait(), 0);
    start.elapsed().as_secs_f64()
}

#[derive(Debug, Clone, Copy)]
struct Usage {
    heap_mib: u64,
    descriptors: usize,
    threads: u64,
}

impl Usage {
    fn of(pid: u32) -> Usage {
        let process = procfs::process::Process::new(pid as i32).unwrap();
        let status = process.status().unwrap();
        let heap_mib = (status.rssanon.unwrap() + status.vmswap.unwrap()) / 1024;
        Usage { heap_mib, descriptors: process.fd_count().unwrap(), threads: status.threads }
    }

    fn median(readings: &[Usage]) -> Usage {
        fn middle<T: Ord>(values: impl Iterator<Item = T>) -> T {
            let mut values: Vec<_> = values.collect();
            values.sort();
            values.swap_remove(values.len() / 2)
        }
        Usage {
            heap_mib: middle(readings.iter().map(|usage| usage.heap_mib)),
            descriptors: middle(readings.iter().map(|usage| usage.descriptors)),
            threads: middle(readings.iter().map(|usage| usage.threads)),
        }
    }
}

/// In whichever version of cgroups has the memory controller.
fn memory_limit(name: &str, mib: u64) -> Cgroup {
    let own = procfs::process::Process::myself().unwrap().cgroups().unwrap().0;
    let in_v1 = own.iter().find(|group| group.controllers.iter().any(|controller| controller == "memory"));
    let (group, file) = match in_v1.map(|own| format!("/sys/fs/cgroup/memory{}", own.pathname)) {
        Some(parent) => (Cgroup::below(parent.as_ref(), name), "memory.limit_in_bytes"),
        None => (Cgroup::new(name), "memory.max"),
    };
    group.set(file, &(mib << 20).to_string());
    group
}

/// A JIT that never rests, short .NET processes, and short native ones that are each a new binary.
fn start_churn() -> [Process; 3] {
    let jit = managed("JitChurn", 10);
    let short_managed = cmd!["sh", "-c", r#"while "$0" "$1" 100 >/dev/null; do sleep 0.5; done"#, jit.dotnet, jit.dll];
    let new_binaries = r#"while n=$((n + 1)); cp "$0" /tmp/p$n && /tmp/p$n 0.01 >/dev/null; do rm /tmp/p$n; done"#;
    let without_build_id = Native::new("busy.c", &["gcc", "-O2", "-Wl,--build-id=none"]).build();
    [
        Process::ready(jit.command(args![i32::MAX])),
        Process::spawn(short_managed),
        Process::spawn(cmd!["sh", "-c", new_binaries, without_build_id]),
    ]
}

#[test]
fn memory_and_descriptors_stay_flat_under_process_and_jit_churn() {
    isolated_alone(|| {
        sh("mkdir ring");
        let mut churn = start_churn();
        let limits = ["one", "ring"].map(|name| memory_limit(name, 128));
        let mut recordings = [
            Recording::to("one.nettrace", ["--all", "--max-size", "0"]),
            Recording::to("ring/t.nettrace", ["--all", "--rotate", "20s", "--keep", "3"]),
        ];
        limits.iter().zip(&recordings).for_each(|(limit, recording)| limit.add(recording.pid()));
        let mut readings = [Vec::new(), Vec::new()];
        for _ in 0..200 {
            sleep(soak_seconds() / 200.0);
            readings.iter_mut().zip(&recordings).for_each(|(all, recording)| all.push(Usage::of(recording.pid())));
        }
        assert!(churn.iter_mut().all(Process::is_running));
        println!("{} processes and threads started", sh("echo $$").trim());

        let mut tenths = Vec::new();
        for (recording, readings) in recordings.iter_mut().zip(readings) {
            let stop = seconds_to_stop(recording);
            let usage: Vec<_> = readings.chunks(20).map(Usage::median).collect();
            println!("{}stopped in {stop:.2} s; by tenths of the run:", recording.output());
            usage.iter().for_each(|usage| println!("  {usage:?}"));
            tenths.push((usage[4], usage[9], stop));
        }
        for (middle, last, stop) in tenths {
            assert_within("heap MiB at the end", last.heap_mib, ..=middle.heap_mib * 11 / 10 + 4);
            assert_within("heap MiB at the end", last.heap_mib, ..=64);
            assert_within("descriptors at the end", last.descriptors, ..=middle.descriptors + 32);
            assert_within("threads at the end", last.threads, ..=middle.threads + 4);
            assert_within("seconds to stop", stop, ..5.0);
        }

        let oldest_kept = Trace::read(format!("ring/{}", listing("ring")[0]));
        let main = oldest_kept.samples(churn[0].pid()).on_thread(churn[0].pid());
        main.assert_share(&["__libc_start_main", "<Main>$"], 95.0..);
        main.assert_share(&["<Main>$", "Churned"], 20.0..);
    });
}

#[test]
fn a_crowded_machine_starts_and_stops_in_seconds() {
    isolated_alone(|| {
        let crowd = native("crowd.c");
        let _crowds = [Process::ready(cmd![crowd, 3000, 0]), Process::ready(cmd![crowd, 5, 50_000])];
        let busy = busy();
        let start = Instant::now();
        let mut recording = Recording::start(["--all"]);
        let started = start.elapsed().as_secs_f64();
        busy.run_for(3.0);
        let peak = peak_mib(recording.pid());
        let stopped = seconds_to_stop(&mut recording);

        println!("started in {started:.2} s, stopped in {stopped:.2} s, peak {peak} MiB");
        assert_within("seconds to start and stop", started + stopped, ..10.0);
        assert_busy_recorded(&Trace::read("out.nettrace"), busy.pid(), 3.0);
    });
}

#[test]
fn a_trace_of_two_gigabytes_is_read_in_little_memory() {
    isolated_alone(|| {
        let chatter = Process::ready(managed("Chatter", 10).command([""; 0]));
        let flags = ["--all", "--profile", "cpu-sampling", "--providers", "Chatter", "--max-size", "2GiB"];
        let mut recording = Recording::start(flags);
        while recording.is_running() {
            sleep(1.0);
        }
        assert_eq!(recording.wait(), 0);
        drop(chatter);
        assert_within("bytes", std::fs::metadata("out.nettrace").unwrap().len(), 2_000_000_000..=2 << 30);

        for command in [&["report"][..], &["convert", "--format", "folded", "-o", "/dev/stdout"]] {
            let start = Instant::now();
            let mut capped = cmd!["prlimit", "--as=268435456", ucollect_path(), command[0], "out.nettrace"];
            assert_contains(&run(capped.args(&command[1..])).success(), "Chatter");
            println!("{} took {:.1} s within 256 MiB of address space", command[0], start.elapsed().as_secs_f64());
        }
    });
}

#[test]
fn a_busy_service_survives_200_attaches() {
    isolated_alone(|| {
        let mut services = [8, 10].map(|major| Process::ready(managed("Restless", major).command(args![i32::MAX])));
        let mut descriptors = Vec::new();
        for turn in 0..200 {
            let mut recorder = Process::spawn(ucollect(["--all", "--force", "-o", "t", "--providers", "Restless::5"]));
            // Every other recorder is killed, at another moment of its attach each time.
            if turn % 2 == 0 {
                recorder.wait_for("Recording");
                recorder.signal(Signal::SIGINT);
                assert_eq!(recorder.wait(), 0);
                assert_contains(&recorder.output(), "2 processes");
            } else {
                sleep(f64::from(turn) * 0.002);
            }
            descriptors.push(Usage::of(services[1].pid()).descriptors);
        }
        assert_within("descriptors at the end", descriptors[198], ..descriptors[0] + 8);
        sh("touch do-exit");
        assert_eq!(services.each_mut().map(Process::wait), [42, 42]);
    });
}

#[test]
fn a_process_that_keeps_unloading_assemblies_survives_300_attaches() {
    isolated_alone(|| {
        let mut workloads = [8, 10].map(|major| Process::ready(managed("Turnover", major).command(["assembly"])));
        for workload in &workloads {
            sh(&format!("touch go-{}", workload.pid()));
        }
        for _ in 0..300 {
            let summary = run(ucollect(["--all", "--force", "-o", "t", "--duration", "20ms"])).expect_status(0).stderr;
            assert_contains(&summary, "2 processes");
        }
        assert!(workloads.iter_mut().all(Process::is_running));
    });
}
