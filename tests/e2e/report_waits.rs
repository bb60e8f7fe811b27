//! A process that is slow without being busy: the blocked and counters views name the cause.

use std::fs;

use crate::report_support::*;
use crate::support::*;

fn record_stalls(fault: &str, major: u32, options: &[&str], seconds: f64) {
    // With two workers at first, the pool starves alike on a machine of any size.
    let stalls = Process::ready(managed("Stalls", major).command([fault]).env("DOTNET_PROCESSOR_COUNT", "2"));
    record("out.nettrace", stalls.pid(), options, || sleep(seconds));
}

fn assert_convoy_leads(major: u32) {
    record_stalls("convoy", major, &["--profile", "thread-time"], 2.0);
    let view = report_json(&["out.nettrace", "blocked"]);
    let (first, seconds) = (&view["methods"][0], number(&view["seconds"]));
    assert_eq!((&first["method"], &first["kind"]), (&"Ledger.Post".into(), &"lock".into()), "{view:#}");
    assert_within("threads at the lock, on average", number(&first["seconds"]) / seconds, 3.0..5.5);
    assert_eq!(row(&view["methods"], "method", "Mailbox.Read")["kind"], "io");
    assert_eq!(row(&view["methods"], "kind", "sleep")["method"], "Ledger.Flush");
    assert_eq!(view["contention"][0]["method"], "Ledger.Post");
    assert_eq!(rows(&view["starved_pools"]).len(), 0);

    // The main thread, the pool's workers and the runtime's own threads are all parked.
    assert_within("idle threads", number(&view["idle_seconds"]) / seconds, 4.0..);
    let is_planted = |method: &str| method.starts_with("Ledger.") || method == "Mailbox.Read";
    let others = rows(&view["methods"])
        .iter()
        .filter(|row| !is_planted(row["method"].as_str().unwrap()) && row["kind"] != "run-queue");
    assert_within("other waits", others.map(|row| number(&row["percent"])).sum::<f64>(), ..2.0);

    let microseconds = weight_through(&folded("out.nettrace", &["--view", "blocked"]), "[lock]");
    assert_within(
        "flame graph / table",
        microseconds as f64 / 1e6 / number(&row(&view["kinds"], "kind", "lock")["seconds"]),
        0.999..1.001,
    );
    assert_contains(&report(&["out.nettrace"]), "Ledger.Post");
}

#[test]
fn a_lock_convoy_leads_the_blocked_view() {
    isolated(|| assert_convoy_leads(10));
}

#[test]
fn a_lock_convoy_leads_the_blocked_view_on_dotnet_8() {
    isolated(|| assert_convoy_leads(8));
}

#[test]
fn the_holder_of_a_lock_is_named_in_a_container_too() {
    isolated(|| {
        for major in [8, 10] {
            let app = managed("Stalls", major);
            let container =
                Process::ready(cmd!["unshare", "-pfm", "--kill-child", "--mount-proc", app.dotnet, app.dll, "reload"]);
            let path = format!("{major}.nettrace");
            record(&path, container.child_pid(), &["--profile", "thread-time"], || sleep(2.5));
            let found = row(&report_json(&[&path])["findings"], "kind", "contention").clone();
            assert!(found["method"] == "Tariffs.Find" && found["holder"] == "Tariffs.Download", "{found:#}");
        }
    });
}

#[test]
fn a_deadlock_from_before_the_recording_is_named() {
    isolated(|| {
        for major in [8, 10] {
            record_stalls("deadlock", major, &["--profile", "thread-time", "--force"], 1.0);
            let view = report_json(&["out.nettrace", "blocked"]);
            let first = &view["methods"][0];
            assert!(
                first["method"] == "Accounts.Transfer" && first["kind"] == "lock" && first["threads"] == 2,
                "{view:#}"
            );
        }
    });
}

#[test]
fn sync_over_async_and_the_starved_pool_are_named() {
    isolated(|| {
        record_stalls("starve", 10, &["--profile", "thread-time"], 3.0);
        let view = report_json(&["out.nettrace", "blocked"]);
        for row in [&view["methods"][0], &view["starved_pools"][0]] {
            assert_eq!(row["method"], "Quotes.GetPrice", "{view:#}");
        }
        assert_eq!(view["methods"][0]["kind"], "sync-over-async");
        assert_within("forced growths", number(&view["starved_pools"][0]["forced_growths"]), 1.0..);
        assert_contains(&report(&["out.nettrace", "blocked"]), "starvation");
        assert_contains(&report(&["out.nettrace"]), "starvation");
    });
}

fn values(view: &serde_json::Value, provider: &str, name: &str) -> Vec<f64> {
    let series = rows(&view["counters"]).iter().find(|row| row["provider"] == provider && row["name"] == name);
    let series = series.unwrap_or_else(|| panic!("no {provider} {name} in {view:#}"));
    rows(&series["points"]).iter().map(|point| number(&point[1])).collect()
}

#[test]
fn a_growing_queue_is_shown_as_its_level() {
    isolated(|| {
        record_stalls("queue", 8, &["--counters", "Stalls.Queue,Stalls-Legacy"], 5.5);
        let view = report_json(&["out.nettrace", "counters"]);
        for provider in ["Stalls.Queue", "Stalls-Legacy"] {
            let levels = values(&view, provider, "growing");
            assert!(
                levels.len() >= 4 && levels.is_sorted() && levels[levels.len() - 1] >= levels[0] + 30.0,
                "{levels:?}"
            );
            let rates = values(&view, provider, "arrivals");
            assert_within("arrivals a second", rates[rates.len() - 2], 5.0..30.0);
        }
        assert_eq!(values(&view, "Stalls.Queue", "swinging")[..4], [12.0, 26.0, 4.0, 15.0]);
        assert_eq!(values(&view, "Stalls.Queue", "size")[1], 64.0);

        let text = report(&["out.nettrace", "counters"]);
        let line = text.lines().find(|line| line.ends_with("swinging")).unwrap();
        assert!(line.trim_start().starts_with("4 ") && line.contains(" 26 ") && line.contains("▄█▂▅"), "{line}");
        assert_contains(&report(&["out.nettrace", "counters", "--csv"]), ",Stalls,Stalls.Queue,swinging,,,26\n");
        run(ucollect(["convert", "out.nettrace", "--format", "html"])).success();
        assert_contains(&fs::read_to_string("out.html").unwrap(), r#"{"name":"swinging","unit":"","points":[["#);
    });
}

#[test]
fn the_thread_pools_queue_is_shown_as_its_level() {
    isolated(|| {
        record_stalls("starve", 10, &["--counters", "System.Runtime"], 3.5);
        let view = report_json(&["out.nettrace", "counters"]);
        let name = "dotnet.thread_pool.queue.length";
        assert_eq!(row(&view["counters"], "name", name)["kind"], "level");
        assert_within(name, values(&view, "System.Runtime", name).into_iter().fold(0.0, f64::max), 20.0..);
        assert!(!view.to_string().contains("threadpool-queue-length"), "the EventSource's interval is left alone");
    });
}
