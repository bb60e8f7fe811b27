//! What `convert` writes is checked by the tools that take it: speedscope's schema and pprof.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::report_support::*;
use crate::support::*;

const ODD: &str = "</script><img src=x onerror=alert(1)>;&amp;";

/// Returns the PID, and how many samples there are in all and in the function with the odd name.
fn record_odd_names() -> (u32, u64, u64) {
    let program = Process::ready(cmd![native("odd_names.c")]);
    record("a.nettrace", program.pid(), &[], || program.run_for(1.0));
    let stacks = folded("a.nettrace", &[]);
    let counts = (stacks.values().sum(), weight_through(&stacks, &ODD.replace(';', ":")));
    assert_within("share of the odd name", counts.1 as f64 / counts.0 as f64, 0.1..0.4);
    (program.pid(), counts.0, counts.1)
}

fn convert(format: &str) {
    run(ucollect(["convert", "a.nettrace", "--format", format])).success();
}

#[test]
fn speedscope_and_pprof_get_every_sample_and_names_stay_text() {
    isolated(|| {
        let (pid, all, odd) = record_odd_names();
        for view in [&[][..], &["--tree"], &["--list"], &["--json"]] {
            let text = report(&[&["a.nettrace"], view].concat());
            assert!(text.contains("[2J") && !text.contains('\x1b'), "{text}");
        }

        convert("speedscope");
        run(cmd![
            "/usr/bin/python3",
            "-m",
            "jsonschema",
            "-i",
            "a.speedscope.json",
            cache().join("speedscope-schema.json")
        ])
        .success();
        let file: Value = serde_json::from_slice(&fs::read("a.speedscope.json").unwrap()).unwrap();
        let (profile, frames) = (&file["profiles"][0], rows(&file["shared"]["frames"]));
        let samples = rows(&profile["samples"]).iter().zip(rows(&profile["weights"]));
        let in_odd =
            samples.filter(|(stack, _)| rows(stack).iter().any(|frame| frames[number(frame) as usize]["name"] == ODD));
        let milliseconds: f64 = in_odd.map(|(_, weight)| number(weight)).sum();
        assert_eq!((milliseconds * 0.999).round(), odd as f64);
        assert_eq!(fs::metadata("a.speedscope.json").unwrap().permissions().mode() & 0o777, 0o600);

        convert("pprof");
        let pprof = |option| {
            run(cmd!["go", "tool", "pprof", "-sample_index=samples", option, "a.pb.gz"].env("HOME", "/tmp")).success()
        };
        let top = pprof("-top");
        assert_contains(&top, &format!("of {all} total"));
        let odd_row = top.lines().find(|line| line.contains("onerror")).unwrap();
        assert_eq!(odd_row.split_whitespace().nth(3), Some(odd.to_string().as_str()), "{top}");
        let tags = pprof("-tags");
        for label in ["process: Total", "thread: Total", "tid: Total", &format!("(  100%): {pid}\n")] {
            assert_contains(&tags, label);
        }
    });
}
