//! What it costs to read traces: many files against one, and a large page against a small one.
//! `docs/performance.md` has the command and the figures.

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

use std::time::Instant;

use serde_json::Value;
use support::*;

const FILES: usize = 300;
const MANY_SAMPLES: f64 = 1e6;
const FEW_SAMPLES: f64 = 1e5;

fn rounds() -> usize {
    std::env::var("ROUNDS").map_or(5, |rounds| rounds.parse().unwrap())
}

/// An ASP.NET service and its client, whose stacks are deep and keep varying, as a real service's do.
struct Service {
    server: Process,
    client: Process,
}

impl Service {
    fn start() -> Service {
        let bookstore = Managed::new("Bookstore", 10).aspnet().build();
        let mut server = Process::spawn(bookstore.command(["serve"]));
        let url = server.wait_for("ready");
        Service { server, client: Process::ready(bookstore.command(["load", &url])) }
    }

    fn record(&self, path: &str, options: &[&str]) -> Recording {
        let targets = args!["-p", self.server.pid(), "-p", self.client.pid(), "--max-size", 0];
        Recording::to(path, targets.into_iter().chain(options.iter().map(Into::into)))
    }

    fn cpu_seconds(&self) -> f64 {
        self.server.cpu_seconds() + self.client.cpu_seconds()
    }
}

fn stop(mut recording: Recording) {
    recording.signal(Signal::SIGINT);
    assert_eq!(recording.wait(), 0);
}

fn summary(path: &str) -> Value {
    serde_json::from_str(&run(ucollect(["report", path, "--json"])).success()).unwrap()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Two recordings watch the service at the same time. A second at the default rate holds about as many samples as a
/// minute at the rate for always-on use.
#[test]
fn many_files_against_one() {
    isolated_alone(|| {
        sh("mkdir rotated");
        let service = Service::start();
        let whole = service.record("whole.nettrace", &[]);
        let rotated = service.record("rotated/part.nettrace", &["--rotate", "1s"]);
        while listing("rotated").len() < FILES {
            sleep(0.2);
        }
        stop(rotated);
        stop(whole);
        drop(service);

        let paths = ["whole.nettrace", "rotated"];
        let mut seconds = [Vec::new(), Vec::new()];
        for _ in 0..rounds() {
            for (path, seconds) in paths.into_iter().zip(&mut seconds) {
                let start = Instant::now();
                summary(path);
                seconds.push(start.elapsed().as_secs_f64());
            }
        }
        let samples = paths.map(|path| summary(path)["samples"].as_f64().unwrap());
        assert_within("the ratio of their samples", samples[1] / samples[0], 0.95..1.05);
        let [one, many] = seconds.map(median);
        println!("| Files | Samples | `report`, s |\n|---|---|---|");
        println!("| 1 | {} | {one:.3} |", samples[0]);
        println!("| {} | {} | {many:.3} |", listing("rotated").len(), samples[1]);
        println!("| Ratio | | {:.2} |", many / one);
    });
}

/// The small page is the start of the large one's trace.
#[test]
fn a_large_page_against_a_small_one() {
    isolated_alone(|| {
        const FREQUENCY: f64 = 10_000.0;
        let service = Service::start();
        let recording = service.record("all.nettrace", &["--frequency", &FREQUENCY.to_string()]);
        let goal = service.cpu_seconds() + 1.02 * MANY_SAMPLES / FREQUENCY;
        while service.cpu_seconds() < goal {
            sleep(0.2);
        }
        stop(recording);
        drop(service);

        let all = summary("all.nettrace");
        let seconds_per_sample = all["seconds"].as_f64().unwrap() / all["samples"].as_f64().unwrap();
        for (page, samples) in [("small.html", FEW_SAMPLES), ("large.html", MANY_SAMPLES)] {
            let end = samples * seconds_per_sample;
            run(ucollect(args!["convert", "all.nettrace", "--format", "html", "--to", end, "-o", page])).success();
        }
        let mut node = cmd!["node", project_path("bench/page/time_pages.mjs"), rounds(), "small.html", "large.html"];
        print!("{}", run(node.env("HOME", "/tmp")).success());
    });
}
