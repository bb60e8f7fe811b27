//! When ucollect falls behind, targets run on, the loss is counted, and names survive it.

use crate::support::*;

fn every_sample_is_written_or_counted(sampler: &str) {
    let split = Process::spawn(cmd![native("split.c"), 600]);
    split.run_for(0.05);
    split.signal(Signal::SIGSTOP);
    let flags = args!["-p", split.pid(), "--profile", "cpu-sampling", "--sampler", sampler, "--buffer-size", "1MiB"];
    let mut recording = Recording::start(flags.into_iter().chain(args!["--frequency", 4000]));
    let (before, began) = (split.cpu_seconds(), std::time::Instant::now());
    split.signal(Signal::SIGCONT);
    split.run_for(0.3);
    recording.signal(Signal::SIGSTOP);
    split.run_for(2.0);
    recording.signal(Signal::SIGCONT);
    split.run_for(1.0);
    split.signal(Signal::SIGSTOP);
    let trace = recording.stop();

    let samples = trace.samples(split.pid());
    let lost = trace.count("lost.samples.ring_full") + trace.count("lost.samples.shed");
    let taken = 4000.0 * (split.cpu_seconds() - before);
    assert_within("lost", lost, 1000..);
    assert_eq!(trace.events_lost, lost);
    // perf cannot say whose samples it dropped, and other processes may run on the machine.
    let cpus = std::thread::available_parallelism().unwrap().get() as f64;
    let most = if sampler == "perf" { 4000.0 * cpus * began.elapsed().as_secs_f64() } else { 1.15 * taken };
    assert_within("written and lost", (samples.len() as u64 + lost) as f64, 0.85 * taken..most);
    assert_contains(&recording.output().replace(',', ""), &lost.to_string());
    assert_contains(&recording.output(), "--buffer-size");

    // A stale mirror would show as a leaf under the wrong caller.
    samples.assert_share(&["__libc_start_main", "!main", "!descend"], 99.0..);
    samples.through(&["compare"]).assert_share(&["beta", "qsort", "compare"], 100.0..);
    samples.through(&["vfs_read"]).assert_share(&["gamma_", "vfs_read"], 100.0..);
}

#[test]
fn a_stalled_recorder_counts_what_bpf_dropped() {
    isolated_alone(|| every_sample_is_written_or_counted("bpf"));
}

#[test]
fn a_stalled_recorder_counts_what_perf_dropped() {
    isolated_alone(|| every_sample_is_written_or_counted("perf"));
}

#[test]
fn a_lost_mapping_record_is_made_up_for() {
    isolated_alone(|| {
        let mut host = Process::ready(cmd![native("plugin_host.c"), "flood", plugin("latecomer")]);
        let mut recording = Recording::start(ALL_CPU);
        recording.signal(Signal::SIGSTOP);
        host.signal(Signal::SIGUSR1);
        host.wait_for("loaded");
        recording.signal(Signal::SIGCONT);
        host.run_for(3.0);
        let trace = recording.stop();

        assert_within("mapping records lost", trace.count("lost.mappings.ring_full"), 1..);
        assert_within("lost, says TraceEvent", trace.events_lost, 1..);
        assert_contains(&recording.output(), "mapping records");
        let samples = trace.samples(host.pid());
        let last_second = samples.filter(|sample| sample.ms > samples.last().unwrap().ms - 1000.0);
        last_second.assert_share(&["!main", "call_first", "!latecomer"], 98.0..);
    });
}
