//! What a recording costs ASP.NET services, and what they cost the collector.

use std::fs;
use std::path::Path;
use std::time::Instant;

use super::{Spread, counters, heap_mib, releases, rounds, row_of, stop};
use crate::support::*;

const BUCKET_MS: f64 = 0.01;
const WARM_UP: f64 = 2.0;
const MEASURED: f64 = 3.0;

/// Requests a second, and their 99th percentile in milliseconds.
type Figures = [f64; 2];

/// `Service.cs`, and the client that keeps it busy.
struct Service {
    server: Process,
    _client: Process,
    latencies: String,
}

impl Service {
    fn start(offers: u32, connections: u32, pause_us: u32) -> Service {
        let app = Managed::new("../../bench/collectors/Service", 10).aspnet().build();
        let mut server = Process::spawn(app.command(args![offers]));
        let port = server.wait_for("ready");
        let latencies = format!("latencies-{port}");
        let client = cmd![native("../../bench/collectors/client.c"), port, connections, pause_us, latencies];
        Service { server, _client: Process::ready(client), latencies }
    }

    fn measure(&self, seconds: f64) -> Figures {
        let before = counters(&self.latencies);
        let start = Instant::now();
        sleep(seconds);
        let replies: Vec<f64> =
            counters(&self.latencies).iter().zip(before).map(|(after, before)| after - before).collect();
        let total: f64 = replies.iter().sum();
        let mut faster = 0.0;
        let p99 = replies.iter().position(|count| {
            faster += count;
            faster >= 0.99 * total
        });
        [total / start.elapsed().as_secs_f64(), BUCKET_MS * p99.unwrap() as f64]
    }

    fn under_ucollect(&self, options: &[&str], warm_up: f64, seconds: f64) -> Figures {
        let recording = record(&ucollect_path(), &[&["-p", &self.server.pid().to_string()], options].concat());
        sleep(warm_up);
        let figures = self.measure(seconds);
        stop(recording);
        figures
    }

    /// Requests a second from the moment that ucollect is started, and after that.
    fn rates_under_requests_profile(&self) -> [f64; 2] {
        let options = ["-p", &self.server.pid().to_string(), "--profile", "requests"];
        let process = Process::spawn(cmd![ucollect_path(), "--force", "-o", "out"].args(options));
        let rates = [WARM_UP, 1.5].map(|seconds| self.measure(seconds)[0]);
        stop(Recording::adopt(process, "out"));
        rates
    }

    /// Returns the unobserved figures, and each collector's as ratios. The machine's speed drifts, so a turn is compared
    /// with the unobserved `seconds` on either side of it.
    fn take_turns<const N: usize>(
        &self,
        rounds: usize,
        seconds: f64,
        collectors: [&dyn Fn() -> Figures; N],
    ) -> (Vec<Figures>, [Vec<Figures>; N]) {
        let mut unobserved = vec![self.measure(seconds)];
        let mut ratios = collectors.map(|_| Vec::new());
        for _ in 0..rounds {
            for (observe, ratios) in collectors.iter().zip(&mut ratios) {
                let before = unobserved[unobserved.len() - 1];
                let observed = observe();
                let after = self.measure(seconds);
                ratios.push([0, 1].map(|column| observed[column] / before[column].midpoint(after[column])));
                unobserved.push(after);
            }
        }
        (unobserved, ratios)
    }
}

fn record(program: &Path, options: &[&str]) -> Recording {
    Recording::adopt(Process::spawn(cmd![program, "--force", "-o", "out"].args(options)), "out")
}

/// Until tiered compilation has settled.
fn warm_up_services() {
    sleep(20.0);
}

#[test]
fn what_a_service_with_tiny_requests_loses() {
    measure_losses(300);
}

#[test]
fn what_a_service_with_small_requests_loses() {
    measure_losses(3000);
}

fn measure_losses(offers: u32) {
    isolated_alone(|| {
        let service = Service::start(offers, 8, 0);
        let pid = service.server.pid().to_string();
        let under_ucollect = |options: &[&str]| service.under_ucollect(options, WARM_UP, MEASURED);
        let under_dotnet_trace = || {
            let _ = fs::remove_file("out");
            let tool = cache().join("diagnostics/dotnet-trace.dll");
            let mut command = cmd![dotnet(10), "--roll-forward", "Major", tool, "collect", "-p", pid, "-o", "out"];
            let mut tool = Process::spawn(command.args(["--duration", "00:00:00:06"]));
            wait_until("dotnet-trace records", || Path::new("out").exists());
            sleep(WARM_UP);
            let figures = service.measure(MEASURED);
            assert_eq!(tool.wait(), 0);
            figures
        };
        let collectors: [(&str, &dyn Fn() -> Figures); 3] = [
            ("ucollect", &|| under_ucollect(&[])),
            ("ucollect, always on", &|| under_ucollect(&super::always_on::OPTIONS)),
            ("dotnet-trace collect", &under_dotnet_trace),
        ];
        warm_up_services();

        let (unobserved, ratios) = service.take_turns(rounds(), MEASURED, collectors.map(|(_, measure)| measure));
        let spreads = |rows: &[Figures]| [0, 1].map(|column| Spread::of(rows.iter().map(|row| row[column])));
        let [rate, p99] = spreads(&unobserved);
        println!("\n| A saturated ASP.NET service | requests a second | p99, ms |\n|---|---|---|");
        println!("| unobserved | {rate:.0} | {p99} |");
        for ((name, _), ratios) in collectors.iter().zip(&ratios) {
            let [rate, p99] = spreads(ratios);
            println!("| {name} / unobserved | {rate} | {p99} |");
        }
    });
}

/// Single turns vary by more than this profile may cost, so it takes many short ones. A recording's start, with its
/// attach and its first spell of following, is timed apart.
#[test]
fn what_the_requests_profile_costs() {
    isolated_alone(|| {
        println!("\n| Requests a second | --profile requests / unobserved: first {WARM_UP} s | then |\n|---|---|---|");
        for offers in [6000, 3000, 300] {
            let service = Service::start(offers, 8, 0);
            // The code that writes events has to leave its first tier too.
            service.under_ucollect(&["--profile", "requests"], 8.0, 1.0);

            let mut unobserved = vec![service.measure(1.0)[0]];
            let mut ratios = [Vec::new(), Vec::new()];
            for turn in 0..10 * rounds() {
                let observed = service.rates_under_requests_profile();
                unobserved.push(service.measure(1.5)[0]);
                for (rate, ratios) in observed.into_iter().zip(&mut ratios) {
                    ratios.push(rate / unobserved[turn].midpoint(unobserved[turn + 1]));
                }
            }
            let [first, then] = ratios.map(|ratios| mean_and_error(&ratios));
            println!("| {:.0} | {first} | {then} |", Spread::of(unobserved));
        }
    });
}

#[test]
fn reading_requests() {
    isolated_alone(|| {
        let service = Service::start(300, 8, 0);
        sleep(WARM_UP);
        let recording = record(&ucollect_path(), &["-p", &service.server.pid().to_string(), "--profile", "requests"]);
        sleep(20.0);
        let summary = stop(recording);
        drop(service);
        super::limits::compare_reading("out", row_of(&summary, "events"));
    });
}

fn mean_and_error(values: &[f64]) -> String {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    format!("{mean:.3} ± {:.3}", (variance / count).sqrt())
}

#[test]
fn four_services_with_every_profile() {
    isolated_alone(|| {
        let services = [(); 4].map(|()| Service::start(300, 1, 1000));
        let pids = services.each_ref().map(|service| service.server.pid().to_string()).join(",");
        let profiles = "cpu-sampling,dotnet-common,gc-verbose,thread-time,database";
        let providers =
            "Microsoft.AspNetCore.Hosting,Microsoft-AspNetCore-Server-Kestrel,System.Threading.Tasks.TplEventSource";
        let options = ["-p", &pids, "--profile", profiles, "--providers", providers, "--counters", "System.Runtime"];
        warm_up_services();

        let mut rows = releases().map(|_| Vec::new());
        let mut summary = String::new();
        for _ in 0..rounds() {
            for ((_, program), rows) in releases().iter().zip(&mut rows) {
                let recording = record(program, &options);
                sleep(WARM_UP);
                let cpu_before = recording.cpu_seconds();
                sleep(MEASURED);
                rows.push([100.0 * (recording.cpu_seconds() - cpu_before) / MEASURED, heap_mib(recording.pid())]);
                summary = stop(recording);
            }
        }
        println!(
            "\nFour services, in {} s: {}; {}",
            WARM_UP + MEASURED,
            row_of(&summary, "events"),
            row_of(&summary, "waits")
        );
        for ((name, _), rows) in releases().iter().zip(rows) {
            let [cpu, heap] = [0, 1].map(|column| Spread::of(rows.iter().map(|row| row[column])));
            println!("  {name}: {cpu:.1}% of a CPU, {heap:.0} MiB");
        }
    });
}
