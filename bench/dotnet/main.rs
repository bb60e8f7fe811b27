//! What attaching and events cost a .NET process. `docs/dotnet.md` has the command and the figures.

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

use support::*;

const ROUNDS: usize = 5;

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
        for (rundown, rows) in ["true", "false"].into_iter().zip(&mut rows) {
            // The first report restarts the peak, so the second gives the memory in use.
            probe.report();
            let before_kib = probe.report()[2];
            let recording = probe.record(&["--rundown", rundown]);
            // A long rundown outlasts the recorder's wait for it.
            sleep(4.0);
            let summary = stop(recording);
            assert_eq!(summary.contains("the rundown of"), rundown == "true", "{summary}");
            let mut row = probe.report();
            row[2] = (row[2] - before_kib) / 1024.0;
            rows.push(row);
        }
    }
    for (rundown, rows) in ["true", "false"].into_iter().zip(&rows) {
        let [compiling, computing, memory] = [0, 1, 2].map(|column| spread(rows, column));
        println!(
            ".NET {major}, --rundown {rundown}: compiling {compiling} ms, computing {computing} ms, {memory} MiB more"
        );
    }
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
    isolated_alone(|| pause_of_attaching(8, "50000"));
}

#[test]
fn pause_on_dotnet_10() {
    isolated_alone(|| pause_of_attaching(10, "200000"));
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
