//! Names from symbol servers: Debian's debuginfod, and a web server laid out as a .NET symbol server.

use std::fs;
use std::process::Command;

use crate::support::*;

/// Makes `stripped` and `symbols/busy.debug` from `busy.c`, and returns their build id.
fn split_program() -> String {
    let program = Native::new("busy.c", &["gcc", "-O2", "-g", "-Wl,--build-id=md5"]).build();
    fs::create_dir("symbols").unwrap();
    run(cmd!["objcopy", "--only-keep-debug", program, "symbols/busy.debug"]).success();
    run(cmd!["strip", "-o", "stripped", program]).success();
    sh("readelf -n stripped | awk '/Build ID/ { printf $3 }'")
}

/// Records the stripped program, and removes it, as if the trace came from another machine.
fn record_stripped() {
    let workload = Process::ready(cmd!["./stripped"]);
    let mut recording = Recording::start(args!["-p", workload.pid(), "--profile", "cpu-sampling"]);
    workload.run_for(0.3);
    recording.signal(Signal::SIGINT);
    assert_eq!(recording.wait(), 0);
    fs::remove_file("stripped").unwrap();
}

fn report(cache: &str, options: &[&str]) -> Command {
    let mut command = ucollect(["report", "out.nettrace", "cpu", "--json"]);
    command.args(options).env("XDG_CACHE_HOME", format!("/tmp/{cache}"));
    command
}

/// Whether the hottest function has its name, and what was said on the way.
fn is_named(report: &mut Command) -> (bool, String) {
    let finished = run(report).expect_status(0);
    let view: serde_json::Value = serde_json::from_str(&finished.stdout).unwrap();
    (view["exclusive"][0]["name"] == "spin", finished.stderr)
}

fn start_debuginfod() -> (Process, &'static str) {
    let server = Process::spawn(cmd!["debuginfod", "-p", 8002, "-d", ":memory:", "-F", "symbols"].env("HOME", "/tmp"));
    wait_for_port(8002);
    let metrics = "busybox wget -qO- http://127.0.0.1:8002/metrics";
    wait_until("debuginfod has read the file", || sh(metrics).contains("found_debuginfo_total"));
    (server, "http://127.0.0.1:8002")
}

#[test]
fn debuginfod_names_a_trace_afterwards_and_the_cache_serves_once_it_is_gone() {
    isolated(|| {
        own_network();
        split_program();
        record_stripped();
        assert!(!is_named(&mut report("first", &[])).0);

        let (server, url) = start_debuginfod();
        let (has_name, said) = is_named(&mut report("first", &["--symbol-server", url]));
        assert!(has_name, "{said}");
        assert_contains(&said, "Fetched the symbols of stripped");
        assert!(is_named(report("second", &[]).env("DEBUGINFOD_URLS", format!("{url}/ "))).0);
        let convert = ["convert", "out.nettrace", "--format", "folded", "-o", "-", "--symbol-server", url];
        assert_contains(&run(ucollect(convert)).success(), ";main;spin ");

        drop(server);
        assert!(is_named(&mut report("first", &[])).0);
        let (has_name, said) = is_named(&mut report("third", &["--symbol-server", url]));
        assert!(!has_name);
        assert_eq!(said.matches("is not asked again").count(), 1, "{said}");
    });
}

#[test]
fn a_dotnet_symbol_server_is_reached_over_https_and_a_proxy_and_only_the_right_file_is_taken() {
    isolated(|| {
        own_network();
        let build_id = split_program();
        record_stripped();
        let server = WebServer::with_tls("store");
        let proxy = WebServer::start("proxy");
        // A key holds 20 bytes, and this id has 16.
        let key = format!("store/_.debug/elf-buildid-sym-{build_id}00000000");
        fs::create_dir_all(&key).unwrap();
        let served = format!("{key}/_.debug");
        let ask = |authorities: &str| {
            let mut command = report("cache", &["--symbol-server", &server.url]);
            is_named(
                command
                    .env("SSL_CERT_FILE", authorities)
                    .env("HTTPS_PROXY", &proxy.url)
                    .env_remove("NO_PROXY")
                    .env_remove("no_proxy"),
            )
        };
        let assert_refused = |authorities: &str, reason: &str| {
            let (has_name, said) = ask(authorities);
            assert!(!has_name);
            assert_contains(&said, reason);
            assert_eq!(sh("find /tmp -path '/tmp/cache/*' -type f"), "");
        };

        fs::copy(native("split.c"), &served).unwrap();
        assert_refused("ca.pem", "is not the debug file of build");
        fs::File::create(&served).unwrap().set_len(3 << 30).unwrap();
        assert_refused("ca.pem", "over 2 GiB");
        fs::copy("symbols/busy.debug", &served).unwrap();
        assert_refused("/etc/ssl/certs/ca-certificates.crt", "certificate");
        assert!(ask("ca.pem").0);
        assert_contains(&proxy.process.output(), "CONNECT 127.0.0.1");
    });
}

#[test]
fn a_recording_takes_names_as_they_arrive_and_waits_for_no_server() {
    isolated(|| {
        own_network();
        split_program();
        let workload = Process::ready(cmd!["./stripped"]);
        let record = |path: &str, url: &str| {
            Recording::to(path, args!["-p", workload.pid(), "--profile", "cpu-sampling", "--symbol-server", url])
        };

        let mut silent = WebServer::start("silent");
        silent.answer("hang");
        let mut recording = record("silent.nettrace", &silent.url);
        silent.process.wait_for("hanging");
        workload.run_for(0.5);
        let trace = recording.stop();
        assert_within("samples while the server hangs", trace.samples(workload.pid()).len(), 400..);
        assert!(!recording.output().contains("is not asked again"), "it waited for the time-out");

        let (_server, url) = start_debuginfod();
        let mut recording = record("out.nettrace", url);
        wait_until("the file is in the cache", || !sh("find /tmp -name '*.debug'").is_empty());
        workload.run_for(2.0);
        let named = recording.stop().samples(workload.pid()).through(&["!main", "!spin"]).len();
        assert_within("samples that TraceEvent names", named, 400..);
    });
}
