//! What a recording costs, beside the peer's engine and perf. `scripts/bench` runs it: see `docs/performance.md`.

mod always_on;
mod limits;
mod services;
mod side_by_side;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

use support::*;

fn rounds() -> usize {
    std::env::var("ROUNDS").map_or(3, |rounds| rounds.parse().unwrap())
}

/// The binary under test, and that of the latest release.
fn releases() -> [(&'static str, std::path::PathBuf); 2] {
    [("ucollect", ucollect_path()), ("latest release", std::env::var_os("LATEST_RELEASE").unwrap().into())]
}

/// Returns the summary.
fn stop(mut recording: Recording) -> String {
    recording.signal(Signal::SIGINT);
    assert_eq!(recording.wait(), 0);
    recording.output()
}

fn row_of<'a>(summary: &'a str, label: &str) -> &'a str {
    summary.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap().trim()
}

/// 0 once the process has ended.
fn heap_mib(pid: u32) -> f64 {
    let status = procfs::process::Process::new(pid as i32).and_then(|process| process.status());
    status.ok().and_then(|status| status.rssanon).unwrap_or(0) as f64 / 1024.0
}

/// Waits for its end.
fn peak_heap_mib(process: &mut Process) -> f64 {
    let mut peak = 0.0_f64;
    while process.is_running() {
        peak = peak.max(heap_mib(process.pid()));
        sleep(0.005);
    }
    peak
}

fn load_program() -> std::path::PathBuf {
    native("../../bench/collectors/load.c")
}

/// The numbers that a workload keeps in a mapped file.
fn counters(file: &str) -> Vec<f64> {
    std::fs::read(file).unwrap().as_chunks::<8>().0.iter().map(|word| u64::from_ne_bytes(*word) as f64).collect()
}

/// One figure, over the rounds.
struct Spread(Vec<f64>);

impl Spread {
    fn of(values: impl IntoIterator<Item = f64>) -> Spread {
        // An empty sum is -0.0, which would be printed with its sign.
        let mut values: Vec<f64> = values.into_iter().map(|value| value + 0.0).collect();
        values.sort_by(f64::total_cmp);
        Spread(values)
    }

    fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = out.precision().unwrap_or(2);
        match (self.median(), self.0[0], self.0[self.0.len() - 1]) {
            (median, ..) if median.is_nan() => write!(out, "-"),
            (median, least, most) => write!(out, "{median:.digits$} ({least:.digits$} to {most:.digits$})"),
        }
    }
}
