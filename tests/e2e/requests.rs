//! `--profile requests`, and the view and the finding that it gives.

use serde_json::{Value, json};

use crate::report_support::*;
use crate::support::*;

/// `Storefront.cs`, warmed up.
pub struct Storefront {
    pub process: Process,
    url: String,
}

impl Storefront {
    pub fn start(major: u32) -> Storefront {
        let mut process = Process::spawn(Managed::new("Storefront", major).aspnet().build().command([""; 0]));
        let url = format!("http://127.0.0.1:{}", process.wait_for("ready"));
        let site = Storefront { process, url };
        for path in ["orders/1", "quotes/1", "parcels/1", "customers/a", "sweep", "refunds/1", "files/a", "rates/0"] {
            site.get(path);
        }
        site
    }

    fn curl(&self, path: &str) -> std::process::Command {
        cmd![
            "curl",
            "--silent",
            "--noproxy",
            "*",
            "--header",
            "Authorization: hushhush",
            format!("{}/{path}", self.url)
        ]
    }

    /// `path` may hold curl's ranges, such as `[1-5]`.
    pub fn get(&self, path: &str) {
        run(self.curl(path)).success();
    }
}

#[track_caller]
fn assert_mostly(view: &Value, route: &str, kind: &str, method: &str, least_ms: f64) -> Value {
    let route = row(&view["routes"], "route", route);
    let part = rows(&route["where"]).iter().find(|part| part["kind"] == kind).unwrap_or_else(|| panic!("{route:#}"));
    assert_eq!(part["method"], method, "{route:#}");
    assert_within(&format!("{route:#}"), number(&part["ms"]), least_ms..=number(&route["mean_ms"]));
    part.clone()
}

fn each_route_is_charged_to_its_own_method(major: u32) {
    let mut site = Storefront::start(major);
    let mut stuck = None;
    record("out.nettrace", site.process.pid(), &["--profile", "requests"], || {
        stuck = Some(Process::spawn(site.curl("stuck")));
        site.process.wait_for("stuck");
        for path in ["orders/[1-6]?token=hushhush", "quotes/[1-9]", "parcels/[1-3]", "customers/{ann,bo}", "thumbnails"]
        {
            site.get(path);
        }
        for path in ["sweep", "refunds/[1-4]", "files/{a/b.txt,c}", "nowhere/{a,b}", "{ping,ping,PING}"] {
            site.get(path);
        }
        run(site.curl("ledger").args(["--request", "POST"])).success();
        sleep(1.2);
    });

    let view = report_json(&["out.nettrace", "requests", "--top", "100"]);
    let counts = |route| ["count", "failed"].map(|key| number(&row(&view["routes"], "route", route)[key]));
    assert_eq!(counts("/orders/{id:int}"), [6.0, 0.0]);
    assert_eq!(counts("/refunds/{id}"), [4.0, 2.0]);
    assert_eq!(counts("/files/{*path}"), [2.0, 0.0]);
    assert_eq!(counts("/ping"), [3.0, 0.0]);
    assert_eq!(counts("(not found)"), [2.0, 0.0]);
    assert_mostly(&view, "/orders/{id:int}", "awaiting", "Warehouse.AskStockAsync", 250.0);
    assert_mostly(&view, "/quotes/{id}", "cpu", "Pricing.Quote", 22.0);
    assert_mostly(&view, "/ledger", "blocked", "Ledger.Append", 90.0);
    assert_mostly(&view, "/thumbnails", "queued", "Thumbnails.RenderAsync", 150.0);
    assert_mostly(&view, "/sweep", "gc", "Janitor.Sweep", 1.0);
    let call = &assert_mostly(&view, "/parcels/{id}", "awaiting", "Courier.TrackAsync", 120.0)["call"];
    assert_eq!(*call, format!("an HTTP call to {}", site.url));
    let call = &assert_mostly(&view, "/customers/{name}", "awaiting", "Customers.QueryAsync", 80.0)["call"];
    assert_eq!(call, "a command to the database crm");
    assert_eq!(view["slowest"][0]["trace_id"].as_str().unwrap().len(), 32);
    assert_eq!(rows(&view["unfinished"]).len(), 1);
    assert_eq!(view["unfinished"][0]["method"], "Gateway.AwaitReplyAsync");

    let summary = report_json(&["out.nettrace"]);
    assert_eq!(row(&summary["findings"], "route", "/orders/{id:int}")["method"], "Warehouse.AskStockAsync");
    assert_eq!(row(&summary["findings"], "route", "/stuck")["method"], "Gateway.AwaitReplyAsync");
    assert_contains(&report(&["out.nettrace", "requests"]), "GET /orders/{id:int}");

    Trace::read("out.nettrace");
    let without_zeros: Vec<u8> = std::fs::read("out.nettrace").unwrap().into_iter().filter(|&byte| byte != 0).collect();
    assert!(!String::from_utf8_lossy(&without_zeros).contains("hushhush"));
}

#[test]
fn each_route_is_charged_to_its_own_method_on_dotnet_10() {
    isolated_alone(|| each_route_is_charged_to_its_own_method(10));
}

#[test]
fn each_route_is_charged_to_its_own_method_on_dotnet_8() {
    isolated_alone(|| each_route_is_charged_to_its_own_method(8));
}

#[test]
fn a_busy_service_has_every_request_counted_and_no_finding() {
    isolated(|| {
        let site = Storefront::start(10);
        site.get("ping?[1-3000]");
        record("out.nettrace", site.process.pid(), &["--profile", "requests"], || site.get("ping?[1-20000]"));
        assert_eq!(row(&report_json(&["out.nettrace", "requests"])["routes"], "route", "/ping")["count"], 20_000);
        assert!(
            rows(&report_json(&["out.nettrace"])["findings"]).iter().all(|finding| finding["kind"] != "slow-requests")
        );
    });
}

#[test]
fn a_slow_request_among_many_quick_ones_is_followed() {
    isolated_alone(|| {
        let site = Storefront::start(10);
        site.get("ping?[1-3000]");
        // The longer one outlasts any spell.
        for (seconds, words) in [(3, "of their time awaiting in"), (7, "one of the slowest spent long in")] {
            let path = format!("{seconds}.nettrace");
            record(&path, site.process.pid(), &["--profile", "requests"], || {
                let mut slow = Process::spawn(site.curl(&format!("rates/{seconds}")));
                site.get("rates/0?[1-9]");
                site.get("ping?[1-5000]");
                let _steady = Process::spawn(site.curl("ping?[1-100000]").args(["--rate", "300/s"]));
                assert_eq!(slow.wait(), 0);
            });
            let found = row(&report_json(&[&path])["findings"], "route", "/rates/{page}").clone();
            assert_eq!(found["method"], "Rates.RefreshAsync", "{found:#}");
            assert_contains(found["text"].as_str().unwrap(), words);
        }
    });
}

#[test]
fn slow_requests_that_begin_between_spells_bring_the_next_one_forward() {
    isolated_alone(|| {
        let site = Storefront::start(10);
        site.get("ping?[1-3000]");
        record("out.nettrace", site.process.pid(), &["--profile", "requests"], || {
            site.get("ping?[1-8000]");
            let _steady = Process::spawn(site.curl("ping?[1-100000]").args(["--rate", "1000/s"]));
            site.get("rates/1?[1-4]");
        });
        let found = row(&report_json(&["out.nettrace"])["findings"], "route", "/rates/{page}").clone();
        assert_eq!(found["method"], "Rates.RefreshAsync", "{found:#}");
    });
}

#[test]
fn a_middleware_is_not_blamed_for_what_follows_it() {
    isolated_alone(|| {
        for major in [8, 10] {
            let (site, path) = (Storefront::start(major), format!("{major}.nettrace"));
            let fetch = |path| run(site.curl(path).args(["--output", "/dev/null"])).success();
            fetch("catalogue");
            let mut feed = None;
            record(&path, site.process.pid(), &["--profile", "requests"], || {
                feed = Some(Process::spawn(site.curl("feed")));
                sleep(0.5);
                fetch("catalogue?[1-3]");
            });
            let unfinished = &report_json(&[&path, "requests"])["unfinished"];
            assert_eq!(json!([unfinished[0]["path"], unfinished[0]["method"]]), json!(["/feed", null]));
            let route =
                row(&report_json(&[&path, "requests", "--top", "100"])["routes"], "route", "/catalogue").clone();
            let ms_of = |key: &str, value: &str| -> f64 {
                rows(&route["where"]).iter().filter(|part| part[key] == value).map(|part| number(&part["ms"])).sum()
            };
            let mean = number(&route["mean_ms"]);
            assert_within(&format!("{route:#}"), ms_of("method", "Audit.PassOnAsync") / mean, ..0.1);
            assert_within(&format!("{route:#}"), ms_of("library", "System.Text.Json") / mean, 0.3..);
        }
    });
}

#[test]
fn a_route_that_keeps_failing_is_named() {
    isolated(|| {
        let site = Storefront::start(10);
        record("out.nettrace", site.process.pid(), &["--profile", "requests"], || site.get("refunds/[1-20]"));
        let found = row(&report_json(&["out.nettrace"])["findings"], "kind", "failed-requests").clone();
        assert_eq!(json!([found["route"], found["count"], found["failed"]]), json!(["/refunds/{id}", 20, 10]));
    });
}

#[test]
fn requests_alone_take_fewer_samples_unless_more_are_asked_for() {
    isolated(|| {
        let site = Storefront::start(10);
        let frequency = |file: &str, options: &[&str]| {
            record(file, site.process.pid(), options, || site.get("quotes/[1-9]"));
            let cpu = report_json(&[file, "cpu"]);
            number(&cpu["samples"]) / number(&cpu["sampled_seconds"])
        };
        assert_within("alone", frequency("a.nettrace", &["--profile", "requests"]), 195.0..203.0);
        assert_within("beside", frequency("b.nettrace", &["--profile", "requests,cpu-sampling"]), 980.0..1020.0);
        assert_within("given", frequency("c.nettrace", &["--profile", "requests", "--frequency", "500"]), 490.0..510.0);
    });
}
