//! A trace that a release wrote opens, whole, in every later one.

use serde_json::Value;

use crate::support::*;

#[test]
fn the_first_format_is_read_whole() {
    isolated(|| {
        sh(&format!("gunzip < {} > old.nettrace", project_path("tests/traces/shop-0.1.nettrace.gz").display()));
        let view = |name: &str| run(ucollect(["report", "old.nettrace", name, "--json", "--top", "1000"])).success();
        let events: Value = serde_json::from_str(&view("events")).unwrap();
        let count = |name: &str| {
            events["events"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["count"].clone()
        };

        let trace = Trace::read("old.nettrace");
        assert_eq!(events["count"], trace.events.len());
        assert_eq!([count("OrderPlaced"), count("ExceptionThrown")], [1000, 40]);
        let folded = run(ucollect(["convert", "old.nettrace", "--format", "folded", "-o", "-"])).success();
        let under_quote = folded.lines().filter(|line| line.contains("Pricing.Quote"));
        let samples: usize = under_quote.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum();
        assert_eq!(samples, trace.all_samples().through(&["Pricing.Quote"]).len());
        assert!(samples > 50);
        assert_contains(&view("exceptions"), "out of stock");
        assert_contains(&view("blocked"), "Idle.Sleep");
    });
}
