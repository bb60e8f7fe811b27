//! The cost of the options that the unit and the DaemonSet record with.

use super::{Spread, heap_mib, rounds, row_of, stop};
use crate::support::*;

pub const OPTIONS: [&str; 4] = ["--frequency", "19", "--profile", "cpu-sampling,gc-collect"];

fn start_pushing(server: &WebServer) -> Process {
    let mut recording = Process::spawn(ucollect(["--all", "--push", &format!("otlp={}", server.url)]).args(OPTIONS));
    recording.wait_for("Recording");
    recording
}

#[test]
fn cpu_beside_the_default_recording() {
    isolated_alone(|| {
        let _shop = shop();
        // Until tiered compilation has settled.
        sleep(10.0);
        let percent_of_a_cpu = |options: &[&str]| {
            let recording = Recording::start(["--all", "--force"].iter().chain(options));
            sleep(3.0);
            let before = recording.cpu_seconds();
            sleep(5.0);
            let percent = 20.0 * (recording.cpu_seconds() - before);
            stop(recording);
            percent
        };
        let rows: Vec<_> = (0..rounds()).map(|_| [percent_of_a_cpu(&[]), percent_of_a_cpu(&OPTIONS)]).collect();
        let [default, always_on] = [0, 1].map(|column| Spread::of(rows.iter().map(|row| row[column])));
        let ratio = always_on.median() / default.median();
        println!("\nAlways on takes {always_on}% of a CPU, and the default {default}%: {ratio:.2} times");
    });
}

#[test]
fn heap_with_the_server_down_every_other_minute() {
    isolated_alone(|| {
        let server = WebServer::start("server");
        let _shop = Process::ready(managed("Shop", 10).command(args![900]));
        let mut recording = start_pushing(&server);
        let mut heap = Vec::new();
        for minute in 0..10 {
            server.answer(if minute % 2 == 0 { "503" } else { "" });
            sleep(60.0);
            heap.push(heap_mib(recording.pid()));
        }
        recording.signal(Signal::SIGINT);
        assert_eq!(recording.wait(), 0);
        println!("\nHeap by minute, MiB: {heap:.1?}; pushed {}", row_of(&recording.output(), "pushed"));
    });
}
