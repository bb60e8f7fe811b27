//! What attaching, events and heap snapshots cost a .NET process. `docs/performance.md` has the figures.

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

use std::time::Instant;

use support::*;

const ROUNDS: usize = 3;

/// A workload that prints a line of numbers whenever it is asked.
struct Probe {
    process: Process,
    reports: usize,
}

impl Probe {
    fn start(mut command: std::process::Command) -> Probe {
        Probe { process: Process::ready(&mut command), reports: 0 }
    }

    fn report(&mut self) -> Vec<f64> {
        sh("touch report");
        let line = self.process.wait_for(&format!("report {}:", self.reports));
        self.reports += 1;
        line.split(' ').map(|number| number.parse().unwrap()).collect()
    }

    /// The longest waits to compile and to compute in milliseconds, and the memory added in MiB.
    fn cost_of(&mut self, action: impl FnOnce(&Probe)) -> Vec<f64> {
        // The first report restarts the peak, so the second gives the memory in use.
        self.report();
        let before_kib = self.report()[2];
        action(self);
        let mut row = self.report();
        row[2] = (row[2] - before_kib) / 1024.0;
        row
    }

    fn record(&self, flags: &[&str]) -> Recording {
        Recording::start(args!["--force", "-p", self.process.pid()].into_iter().chain(flags.iter().map(Into::into)))
    }
}

fn stop(mut recording: Recording) -> String {
    recording.signal(Signal::SIGINT);
    assert_eq!(recording.wait(), 0);
    recording.output()
}

/// The median and the range of one column.
fn spread(rows: &[Vec<f64>], column: usize) -> String {
    let mut values: Vec<_> = rows.iter().map(|row| row[column]).collect();
    values.sort_by(f64::total_cmp);
    format!("{:.0} ({:.0} to {:.0})", values[values.len() / 2], values[0], values[values.len() - 1])
}

fn pause_of_attaching(major: u32, methods: &str) {
    let mut probe = Probe::start(managed("../../bench/dotnet/Crowded", major).command([methods]));
    let mut rows = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (is_recorded, rows) in [false, true].into_iter().zip(&mut rows) {
            rows.push(probe.cost_of(|probe| {
                let recording = is_recorded.then(|| probe.record(&[]));
                sleep(2.0);
                assert!(!recording.map(stop).unwrap_or_default().contains("rundown"));
            }));
        }
    }
    for (name, rows) in ["unobserved", "recorded"].into_iter().zip(&rows) {
        let [compiling, computing, memory] = [0, 1, 2].map(|column| spread(rows, column));
        println!(".NET {major}, {name}: compiling {compiling} ms, computing {computing} ms, {memory} MiB more");
    }
}

fn cost_of_a_snapshot(objects: u32) {
    let mut probe = Probe::start(managed("../../bench/dotnet/Crowded", 10).command(args![0, objects]));
    let pid = probe.process.pid();
    let ours = ucollect(args!["heap", "-p", pid, "--force", "-o", "ours.gcdump"]);
    let tool = cache().join("diagnostics/dotnet-gcdump.dll");
    let mut theirs = cmd![dotnet(10), "--roll-forward", "Major", tool, "collect", "-p", pid, "-t", 120];
    theirs.args(["-o", "theirs.gcdump"]);
    for (name, mut command) in [("ucollect heap", ours), ("dotnet-gcdump", theirs)] {
        let start = Instant::now();
        let [_, pause, memory] = probe.cost_of(|_| drop(run(&mut command)))[..] else { unreachable!() };
        let seconds = start.elapsed().as_secs_f64();
        println!("{objects} objects, {name}: longest pause {pause:.0} ms, {memory:.0} MiB more, {seconds:.1} s");
    }
    let mut report = Process::spawn(ucollect(["report", "ours.gcdump"]));
    let mut peak_kib = 0;
    while report.is_running() {
        let status = procfs::process::Process::new(report.pid() as i32).and_then(|process| process.status());
        peak_kib = peak_kib.max(status.ok().and_then(|status| status.vmhwm).unwrap_or(0));
        sleep(0.005);
    }
    println!("{objects} objects, report: {} bytes an object", 1024 * peak_kib / u64::from(objects));
}

fn cost_of_an_event(major: u32, transports: &[&str]) {
    let mut probe = Probe::start(managed("../../bench/dotnet/EventCost", major).command([""; 0]));
    let mut rows = vec![Vec::new(); transports.len()];
    // The first two rounds let the JIT settle.
    for round in 0..2 + ROUNDS {
        for (transport, rows) in transports.iter().zip(&mut rows) {
            let recording = probe.record(&["--providers", "Cost", "--rundown", "false", "--transport", transport]);
            sleep(0.5);
            rows.extend(Some(probe.report()).filter(|_| round >= 2));
            let summary = stop(recording);
            assert!(!summary.contains("no events came"), "{summary}");
        }
    }
    for (transport, rows) in transports.iter().zip(&rows) {
        println!(".NET {major}, {transport}: {} ns on the thread, {} ns in all", spread(rows, 0), spread(rows, 1));
    }
}

#[test]
fn pause_on_dotnet_8() {
    isolated_alone(|| pause_of_attaching(8, "200000"));
}

#[test]
fn pause_on_dotnet_10() {
    isolated_alone(|| pause_of_attaching(10, "200000"));
}

#[test]
fn heap_snapshot() {
    isolated_alone(|| [2_000_000, 20_000_000].into_iter().for_each(cost_of_a_snapshot));
}

#[test]
fn event_over_the_socket() {
    isolated_alone(|| [8, 10].into_iter().for_each(|major| cost_of_an_event(major, &["socket"])));
}

/// Under emulation, set `GUEST_ICOUNT=1`, and read instructions for nanoseconds.
#[test]
fn event_over_both_transports() {
    with_user_events(|| cost_of_an_event(10, &["socket", "user-events"]));
}
