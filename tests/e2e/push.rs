//! Profiles sent to a server: the real OpenTelemetry Collector, and for Pyroscope a server that keeps the requests.

use std::fs;

use serde_json::Value;

use crate::support::*;

const SECRET: &str = "s3cr3t-t0ken";

const COLLECTOR_CONFIG: &str = "
receivers: { otlp: { protocols: { http: { endpoint: 127.0.0.1:4318 } } } }
exporters: { file: { path: received.json, flush_interval: 100ms } }
service: { pipelines: { profiles: { receivers: [otlp], exporters: [file] } } }
";

fn start_collector() -> Process {
    fs::write("collector.yaml", COLLECTOR_CONFIG).unwrap();
    let options = ["--config=file:collector.yaml", "--feature-gates=service.profilesSupport"];
    let collector = Process::spawn(cmd![cache().join("otelcol")].args(options));
    wait_for_port(4318);
    collector
}

/// One sample, as the Collector decoded it.
struct Received {
    /// `key=value`, each between spaces.
    labels: String,
    measure: String,
    /// From the root down, with `;` between.
    stack: String,
    value: u64,
}

fn received() -> Vec<Received> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut all = Vec::new();
    let text = fs::read_to_string("received.json").unwrap_or_default();
    for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let request: Value = serde_json::from_str(line).unwrap();
        let row = |table: &str, index: &Value| &request["dictionary"][table][index.as_u64().unwrap_or(0) as usize];
        let string = |index: &Value| row("stringTable", index).as_str().unwrap().to_owned();
        let function = |location: &Value| {
            string(&row("functionTable", &row("locationTable", location)["lines"][0]["functionIndex"])["nameStrindex"])
        };
        for resource in list(&request["resourceProfiles"]) {
            let label = |pair: &Value| {
                let value = &pair["value"];
                let value =
                    value["intValue"].as_str().map_or_else(|| string(&value["stringValueStrindex"]), String::from);
                format!(" {}={value} ", string(&pair["keyStrindex"]))
            };
            let labels: String = list(&resource["resource"]["attributes"]).iter().map(label).collect();
            for profile in list(&resource["scopeProfiles"][0]["profiles"]) {
                for sample in list(&profile["samples"]) {
                    let locations = list(&row("stackTable", &sample["stackIndex"])["locationIndices"]);
                    all.push(Received {
                        labels: labels.clone(),
                        measure: string(&profile["sampleType"]["typeStrindex"]),
                        stack: locations.iter().rev().map(function).collect::<Vec<_>>().join(";"),
                        value: sample["values"][0].as_str().unwrap().parse().unwrap(),
                    });
                }
            }
        }
    }
    all
}

fn total(label: &str, measure: &str, frames: &str) -> u64 {
    let fits = |row: &&Received| row.labels.contains(label) && row.measure == measure && row.stack.contains(frames);
    received().iter().filter(fits).map(|row| row.value).sum()
}

#[test]
fn the_opentelemetry_collector_gets_every_sample_even_those_from_before_it_started() {
    isolated(|| {
        own_network();
        let early = Process::ready(cmd![native("busy.c")].env("OTEL_SERVICE_NAME", "checkout"));
        let early_pid = early.pid();
        let shop = shop();
        let push = ["--push", "otlp=http://127.0.0.1:4318", "--push-interval", "1s", "--label", "zone=west-7"];
        let targets = args!["-p", early_pid, "-p", shop.pid(), "--profile", "cpu-sampling,gc-verbose,thread-time"];
        let mut recording = Recording::start(targets.into_iter().chain(push.map(Into::into)));
        wait_until("the failure is told", || recording.output().contains("cannot be pushed"));
        drop(early);

        let _collector = start_collector();
        wait_until("allocations arrive", || total(" service.name=Shop ", "alloc_space", "Catalog.Search") > 0);
        let trace = recording.stop();
        assert_contains(&recording.output(), "none dropped");

        let period = 1_000_000_000 / 999;
        let in_file = trace.samples(shop.pid()).len() as u64;
        let pid_label = format!(" process.pid={} ", shop.pid());
        wait_until("the last profile is written", || total(&pid_label, "cpu", "") / period >= in_file);
        assert_eq!(total(&pid_label, "cpu", "") / period, in_file);
        let spinning = trace.samples(early_pid).through(&["!main", "!spin"]).len() as u64;
        assert_eq!(total(" service.name=checkout ", "cpu", ";main;spin") / period, spinning);
        // Eight threads sleep throughout, and so never end a wait.
        let seconds = total(&pid_label, "cpu", "") as f64 / 1e9;
        assert_within("seconds asleep", total(&pid_label, "off_cpu", "Idle.Sleep") as f64 / 1e9, 7.0 * seconds..);
        let host = format!(" host.name={} ", sh("hostname").trim());
        assert!(received().iter().all(|row| row.labels.contains(" zone=west-7 ") && row.labels.contains(&host)));
    });
}

#[test]
fn pyroscope_gets_pprof_over_https_with_the_secret_header_and_no_file_is_written() {
    isolated(|| {
        own_network();
        let mut server = WebServer::with_tls("/tmp/server");
        let before = listing(".");
        let workload = busy();
        let target = format!("pyroscope={}", server.url);
        let mut command = ucollect(args!["-p", workload.pid(), "--push", target, "--push-interval", "1s"]);
        command.args(["--label", "zone=west-7"]).env("SSL_CERT_FILE", "ca.pem");
        command.env("OTEL_EXPORTER_OTLP_HEADERS", format!("Authorization=Bearer%20{SECRET}"));
        let mut recording = Process::spawn(command);
        let request = server.process.wait_for("post-0");
        recording.signal(Signal::SIGINT);
        assert_eq!(recording.wait(), 0);

        let request = percent_encoding::percent_decode_str(&request).decode_utf8_lossy();
        let name = format!("/ingest?name=busy{{host={},process=busy,zone=west-7}}&from=", sh("hostname").trim());
        assert_contains(&request, &name);
        assert_contains(&request, &format!("&format=pprof&spyName=ucollect Bearer {SECRET}"));
        assert!(!recording.output().contains(SECRET));
        assert_eq!(listing("."), before);

        let top = run(cmd!["go", "tool", "pprof", "-top", "/tmp/server/post-0"].env("HOME", "/tmp")).success();
        assert_contains(&top, "Type: cpu");
        let mut rows = top.lines().skip_while(|line| !line.contains("flat%"));
        assert!(rows.nth(1).unwrap().ends_with(" spin"), "{top}");
    });
}

#[test]
fn a_server_that_hangs_or_refuses_costs_the_file_nothing_and_what_it_missed_is_counted() {
    isolated(|| {
        own_network();
        let workload = busy();
        let mut hanging = WebServer::start("hanging");
        hanging.answer("hang");
        let refusing = WebServer::start("refusing");
        refusing.answer("401");
        let push = |server: &WebServer| format!("--push=otlp={}", server.url);
        let mut recording =
            Recording::start(args!["-p", workload.pid(), push(&hanging), push(&refusing), "--push-interval=1s"]);
        hanging.process.wait_for("hanging");
        workload.run_for(1.0);
        assert_busy_recorded(&recording.stop(), workload.pid(), 1.0);
        let summary = recording.output();
        assert_contains(&summary, &format!("0 profiles to {}", hanging.url));
        assert_contains(&summary, "unsent at the end");
        assert_contains(&summary, "refused (it answers 401 Unauthorized)");

        // With no file, that recording is lost.
        run(ucollect(args!["-p", workload.pid(), push(&refusing), "--duration=1s"])).expect_status(1);
    });
}

#[test]
fn a_secret_on_the_command_line_or_a_bad_header_is_refused_without_being_repeated() {
    isolated(|| {
        let in_url = run(ucollect(["--all", &format!("--push=otlp=http://ci:{SECRET}@127.0.0.1:9")])).expect_status(2);
        let mut command = ucollect(["--all", "--push=otlp=http://127.0.0.1:9"]);
        let in_header = run(command.env("OTEL_EXPORTER_OTLP_HEADERS", format!("Bearer {SECRET}"))).expect_status(2);
        for said in [in_url.stderr, in_header.stderr] {
            assert_contains(&said, "OTEL_EXPORTER_OTLP_HEADERS");
            assert!(!said.contains(SECRET), "{said}");
        }
    });
}
