//! Several traces read as one. The cases that need made-up clocks and hosts are unit tests of `analysis::timeline`.

use std::fs;

use serde_json::Value;

use crate::report_support::*;
use crate::support::*;

const ZONE: &str = "IST-5:30";

fn report_in_zone(arguments: &[&str]) -> String {
    run(ucollect(["report"]).args(arguments).env("TZ", ZONE)).success()
}

fn json_in_zone(arguments: &[&str]) -> Value {
    serde_json::from_str(&report_in_zone(&[arguments, &["--json"]].concat())).unwrap()
}

fn samples(arguments: &[&str]) -> usize {
    number(&json_in_zone(arguments)["samples"]) as usize
}

#[test]
fn a_flight_recording_reads_as_one_while_it_runs_and_in_every_wrapping() {
    isolated(|| {
        sh("mkdir flight");
        let busy = busy();
        record("flight/f.nettrace", busy.pid(), &["--rotate", "1s"], || {
            wait_until("there are four files", || listing("flight").len() >= 4);
            let running = json_in_zone(&["flight"]);
            assert_within("files, with the one being written", rows(&running["timeline"]["files"]).len(), 3..);
            assert!(!running["warnings"].to_string().contains("part of the file"), "{running:#}");
        });
        drop(busy);
        let names: Vec<_> = listing("flight").iter().map(|name| format!("flight/{name}")).collect();
        let counts: Vec<_> = Trace::read_all(&names).iter().map(|trace| trace.all_samples().len()).collect();
        let total: usize = counts.iter().sum();

        sh("zip -qr a.zip flight; tar czf a.tgz flight; cat $(ls -r flight/*) > joined.nettrace");
        let backwards: Vec<_> = names.iter().rev().map(String::as_str).chain(["cpu"]).collect();
        for paths in [&["flight/"][..], &["a.zip"], &["a.tgz"], &["joined.nettrace"], &["flight", "a.zip"], &backwards]
        {
            assert_eq!(samples(paths), total, "{paths:?}");
        }
        run(ucollect(["convert", "flight/", "--format", "Folded"])).success();
        let lines = fs::read_to_string("flight.folded").unwrap();
        let weights = lines.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<usize>().unwrap());
        assert_eq!(weights.sum::<usize>(), total);

        // A header's clock is rounded to the millisecond, which is one sample.
        let timeline = &json_in_zone(&["flight"])["timeline"];
        let [since, until] = ["since", "until"].map(|edge| timeline["files"][1][edge].as_str().unwrap());
        for period in [[since, until], [&since[11..23], &until[11..23]]] {
            let chosen = json_in_zone(&["flight", "--since", period[0], "--until", period[1]]);
            assert_within("samples", number(&chosen["samples"]) - counts[1] as f64, -3.0..=3.0);
            assert_within("files read", rows(&chosen["timeline"]["files"]).len(), 1..=3);
        }
        assert_eq!(samples(&["flight", "--since", "10m ago"]), total);
        let too_early = run(ucollect(["report", "flight", "--until", "1h ago"])).expect_status(1).stderr;
        assert_contains(&too_early, "fix: give a time between");

        fs::remove_file(&names[1]).unwrap();
        let text = report_in_zone(&["flight"]);
        assert_contains(&text, "Gap: nothing was recorded for 1.0 s, from ");
        let chart = text.lines().find(|line| line.starts_with("CPU ")).expect(&text);
        assert!(chart.contains('█') && chart.contains("      ") && chart.ends_with(" IST"), "{chart}");
    });
}
