//! Four collectors in turn on the same workload, at 999 Hz.

use std::fs;
use std::time::Instant;

use super::{Spread, counters, heap_mib, load_program, releases, rounds};
use crate::support::*;

const WARM_UP: f64 = 2.0;
const MEASURED: f64 = 3.0;

#[derive(Clone, Copy, PartialEq)]
enum Collector {
    /// By its index in [`releases`].
    Ours(usize),
    Peer,
    Perf,
}

const COLLECTORS: [(&str, Collector); 4] = [
    ("ucollect", Collector::Ours(0)),
    ("peer, 32 KB", Collector::Peer),
    ("latest release", Collector::Ours(1)),
    ("perf, frame pointers", Collector::Perf),
];

impl Collector {
    fn start(self, pid: u32) -> Process {
        let _ = fs::remove_file("out");
        // ucollect raises its own priority. Without the same, the others starve among 200 threads, and look cheap.
        let mut command = cmd!["nice", "-n", if matches!(self, Collector::Ours(_)) { 0 } else { -20 }];
        match self {
            // The sandbox holds the workload and its children, and nothing else that runs.
            Collector::Ours(release) => command.arg(&releases()[release].1).args(ALL_CPU).args(["-o", "out"]),
            Collector::Peer => command.args(args![std::env::var("PEER_ENGINE").unwrap(), "out", 32 << 10, pid]),
            Collector::Perf => command
                .args(args!["perf", "record", "-e", "cpu-clock", "-F", 999, "--call-graph", "fp"])
                .args(args!["--no-buildid-cache", "-o", "out", "-p", pid]),
        };
        let mut process = Process::spawn(command);
        if self != Collector::Perf {
            process.wait_for("Recording");
        }
        process
    }

    /// Each stack as text, with its count.
    fn stacks(self) -> Vec<(String, f64)> {
        if self == Collector::Perf {
            let script = run(cmd!["perf", "script", "-i", "out", "-F", "comm,ip,sym", "--no-inline"]).success();
            return script.split_terminator("\n\n").map(|stack| (stack.to_owned(), 1.0)).collect();
        }
        run(ucollect(["convert", "out", "--format", "folded", "--raw", "-o", "folded"])).success();
        let folded = fs::read_to_string("folded").unwrap();
        let rows = folded.lines().filter(|line| !line.starts_with("ucollect")).filter_map(|line| line.rsplit_once(' '));
        rows.map(|(stack, count)| (stack.to_owned(), count.parse().unwrap())).collect()
    }
}

/// Whether a stack is whole; `None` for one that says nothing either way.
type Verdict = dyn Fn(&str) -> Option<bool>;

struct Workload {
    process: Process,
    is_whole: Box<Verdict>,
}

impl Workload {
    fn load(arguments: &[&str]) -> Workload {
        let depth: usize = arguments.last().unwrap().parse().unwrap();
        let is_whole = move |stack: &str| {
            let is_spinning = ["spin", "clock_gettime", "vdso"].iter().any(|name| stack.contains(name));
            is_spinning.then(|| stack.contains("load_root") && stack.matches("descend").count() == depth)
        };
        Workload { process: Process::ready(cmd![load_program()].args(arguments)), is_whole: Box::new(is_whole) }
    }

    /// The share of its running time that interrupts take over `MEASURED`, in percent. NaN if it does not count.
    fn time_taken(&self) -> f64 {
        let read = || if fs::exists("gaps").unwrap() { counters("gaps") } else { vec![0.0; 2] };
        let before = read();
        sleep(MEASURED);
        let after = read();
        100.0 * (after[0] - before[0]) / (after[1] - before[1])
    }
}

const COLUMNS: [(&str, usize); 7] = [
    ("taken from the target, %", 2),
    ("collector CPU, µs a sample", 1),
    ("all overhead, % of a CPU", 2),
    ("peak heap, MiB", 0),
    ("stop, s", 2),
    ("bytes a sample", 0),
    ("whole stacks, %", 1),
];

fn measure(collector: Collector, workload: &Workload, unobserved: f64, busy_cpus: f64) -> [f64; COLUMNS.len()] {
    let mut process = collector.start(workload.process.pid());
    sleep(WARM_UP);
    let cpu_before = process.cpu_seconds();
    let taken = workload.time_taken() - unobserved;
    let cpu_share = (process.cpu_seconds() - cpu_before) / MEASURED / busy_cpus;

    let stopping = Instant::now();
    let mut heap = heap_mib(process.pid());
    process.signal(Signal::SIGINT);
    while process.is_running() {
        heap = heap.max(heap_mib(process.pid()));
        sleep(0.002);
    }
    let stop = stopping.elapsed().as_secs_f64();

    let stacks = collector.stacks();
    let samples_where = |wanted: &dyn Fn(Option<bool>) -> bool| -> f64 {
        stacks.iter().filter(|(stack, _)| wanted((workload.is_whole)(stack))).map(|(_, count)| count).sum()
    };
    let whole = 100.0 * samples_where(&|it| it == Some(true)) / samples_where(&|it| it.is_some());
    let bytes = fs::metadata("out").unwrap().len() as f64 / samples_where(&|_| true);
    [taken, cpu_share * 1e6 / 999.0, taken + 100.0 * cpu_share, heap, stop, bytes, whole]
}

fn compare(title: &str, workload: Workload, busy_cpus: f64) {
    let mut rows = COLLECTORS.map(|_| Vec::new());
    for round in 0..rounds() {
        let unobserved = workload.time_taken();
        // Each round starts with another collector, so that drift favours none.
        for index in (0..COLLECTORS.len()).map(|index| (index + round) % COLLECTORS.len()) {
            rows[index].push(measure(COLLECTORS[index].1, &workload, unobserved, busy_cpus));
        }
    }
    let spread = |row: usize, column: usize| Spread::of(rows[row].iter().map(|figures| figures[column]));
    println!("\n| {title} | {} |", COLUMNS.map(|(name, _)| name).join(" | "));
    println!("|{}", "---|".repeat(COLUMNS.len() + 1));
    for (row, (name, _)) in COLLECTORS.iter().enumerate() {
        let cells = COLUMNS.iter().enumerate().map(|(column, (_, digits))| format!("{:.digits$}", spread(row, column)));
        println!("| {name} | {} |", cells.collect::<Vec<_>>().join(" | "));
    }
    for other in [1, 2] {
        let ratio = |column| format!("{:.2}", spread(0, column).median() / spread(other, column).median());
        let ratios = (0..COLUMNS.len() - 1).map(ratio).collect::<Vec<_>>().join(" | ");
        println!("| ucollect / {} | {} | |", COLLECTORS[other].0, ratios.replace("NaN", "-"));
    }
}

fn cpus() -> f64 {
    std::thread::available_parallelism().unwrap().get() as f64
}

#[test]
fn one_thread() {
    isolated_alone(|| compare("One thread, 40 frames", Workload::load(&["threads", "1", "40"]), 1.0));
}

#[test]
fn deep_stack() {
    isolated_alone(|| compare("One thread, 1,000 frames", Workload::load(&["threads", "1", "1000"]), 1.0));
}

#[test]
fn many_threads() {
    isolated_alone(|| compare("200 busy threads", Workload::load(&["threads", "200", "40"]), cpus().min(200.0)));
}

#[test]
fn short_processes() {
    isolated_alone(|| compare("100 ms processes", Workload::load(&["processes", "40"]), 1.0));
}

#[test]
fn dotnet_service() {
    isolated_alone(|| {
        // perf has no managed names here, so a stack counts as whole if it reaches the runtime's entry point.
        let is_whole = |stack: &str| Some(stack.contains("coreclr_execute_assembly"));
        let workload = Workload { process: shop(), is_whole: Box::new(is_whole) };
        // Until tiered compilation settles.
        sleep(10.0);
        compare(".NET service", workload, 1.0);
    });
}
