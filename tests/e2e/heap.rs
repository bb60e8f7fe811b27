//! `ucollect heap`, and the report on a snapshot.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// The counts that the source of `Hoard.cs` gives.
const HELD: [(&str, u64); 9] = [
    ("Held.ByDependentHandle", 1),
    ("Held.ByGenericStatic", 2),
    ("Held.ByHandle", 1),
    ("Held.ByLocal", 1),
    ("Held.ByThreadStatic", 1),
    ("Held.InLargeArray", 20_000),
    ("Held.InStruct", 70),
    ("Held.Link", 10_000),
    ("Held.Session", 3000),
];

/// A running `Hoard.cs`.
struct Hoard {
    process: Process,
    pings: usize,
}

impl Hoard {
    fn start(major: u32, arguments: &[&str], environment: &[(&str, &str)]) -> Hoard {
        let mut command = managed("Hoard", major).command(arguments);
        Hoard { process: Process::ready(command.envs(environment.iter().copied())), pings: 0 }
    }

    /// Shows that it runs, and returns how many full collections it has had.
    fn ping(&mut self) -> u32 {
        fs::write("ping", "").unwrap();
        self.pings += 1;
        self.process.wait_for(&format!("pong {}:", self.pings - 1)).parse().unwrap()
    }

    fn heap(&self, file: &str) -> Command {
        ucollect(args!["heap", "-p", self.process.pid(), "--force", "-o", file])
    }
}

fn report(words: &[&str]) -> Value {
    serde_json::from_str(&run(ucollect(["report", "--json", "--top", "100000"]).args(words)).success()).unwrap()
}

fn counts(file: &str) -> BTreeMap<String, u64> {
    let count = |row: &Value| (row["name"].as_str().unwrap().to_owned(), row["count"].as_u64().unwrap());
    report(&[file])["types"].as_array().unwrap().iter().map(count).collect()
}

#[track_caller]
pub fn assert_holds_the_hoard(file: &str) {
    let mut own = counts(file);
    own.retain(|name, _| (name.starts_with("Held.") || name.starts_with("Dropped.")) && !name.ends_with(']'));
    assert_eq!(own, HELD.map(|(name, count)| (name.to_owned(), count)).into());
}

fn first_path(file: &str, type_name: &str) -> String {
    let names: Vec<String> =
        serde_json::from_value(report(&[file, "--type", type_name])["paths"][0]["path"].take()).unwrap();
    names.join(" > ")
}

fn dotnet_gcdump(words: impl IntoIterator<Item: AsRef<std::ffi::OsStr>>) -> String {
    let mut tool = cmd![dotnet(10), cache().join("diagnostics/dotnet-gcdump.dll")];
    run(tool.env("DOTNET_ROLL_FORWARD", "Major").args(words)).success()
}

fn finds_each_object_and_its_holder(major: u32) {
    let mut hoard = Hoard::start(major, &[], &[("DOTNET_EnableDiagnostics", "0")]);
    let finished = run(hoard.heap("a.gcdump")).expect_status(0);
    assert_contains(&finished.stderr, "was paused for");
    assert_contains(&finished.stdout, "Roots.Sessions");
    assert!(!finished.stdout.contains("warning"), "{}", finished.stdout);
    assert_eq!(hoard.ping(), 0, "a collection was forced");

    assert_holds_the_hoard("a.gcdump");
    let list = "System.Collections.Generic.List<Held.Session>";
    assert_eq!(
        first_path("a.gcdump", "session"),
        format!("[static var Roots.Sessions] > {list} > Held.Session[] > Held.Session")
    );
    assert_eq!(first_path("a.gcdump", "Link"), "[static var Roots.Chain] > Held.Link (a chain of them)");
    for (type_name, root) in [
        ("InLargeArray", "[static var Roots.Large]"),
        ("ByGenericStatic", "[static var Cache<System.String>.Entries]"),
        ("ByHandle", "[strong Handles]"),
        ("ByLocal", "[local vars]"),
    ] {
        assert_contains(&first_path("a.gcdump", type_name), root);
    }
    // A session is 32 bytes, its cart 1,024, and its token 36 to 42.
    let retained = report(&["a.gcdump", "--type", "Held.Session"])["types"][0]["retained_bytes"].as_u64().unwrap();
    assert_within("bytes that the sessions retain", retained, 3000 * 1092..=3000 * 1098);

    let bytes = fs::read("a.gcdump").unwrap();
    for secret in [&b"hunter"[..], b"h\0u\0n\0t\0e\0r\0"] {
        assert!(!bytes.windows(secret.len()).any(|window| window == secret));
    }
    assert_eq!(fs::metadata("a.gcdump").unwrap().permissions().mode() & 0o777, 0o600);
    let theirs = dotnet_gcdump(["report", "a.gcdump"]);
    assert!(theirs.lines().any(|line| line.contains(" 3,000 ") && line.contains("Held.Session ")), "{theirs}");
}

#[test]
fn each_live_object_and_its_holder_is_found_in_dotnet_10() {
    isolated(|| finds_each_object_and_its_holder(10));
}

#[test]
fn each_live_object_and_its_holder_is_found_in_dotnet_8() {
    isolated(|| finds_each_object_and_its_holder(8));
}

#[test]
fn every_kind_of_collector_gives_the_same_counts_while_it_works() {
    isolated(|| {
        let server = ("DOTNET_gcServer", "1");
        let segments = ("DOTNET_GCName", "libclrgc.so");
        for (major, settings) in [(8, &[][..]), (10, &[]), (8, &[server]), (10, &[server]), (10, &[segments])] {
            let mut hoard = Hoard::start(major, &["churn"], settings);
            wait_until("the garbage has been collected", || hoard.ping() > 1);
            let finished = run(hoard.heap("a.gcdump").args(["--source", "memory"])).expect_status(0);
            assert!(!finished.stdout.contains("warning"), "{major} {settings:?}: {}", finished.stdout);
            assert_holds_the_hoard("a.gcdump");
        }
    });
}

#[track_caller]
fn assert_counts_equal_dotnet_gcdumps(process: &Process, namespace: &str) {
    dotnet_gcdump(args!["collect", "-p", process.pid(), "-o", "theirs.gcdump"]);
    run(ucollect(args!["heap", "-p", process.pid(), "-o", "ours.gcdump"])).success();

    // Their events name a nested type without the type around it, and their session makes objects of its own.
    let in_the_namespace = |file| {
        let mut counts = counts(file);
        counts.retain(|name, _| name.starts_with(namespace) && !name.contains(['+', '<']));
        counts
    };
    let theirs = in_the_namespace("theirs.gcdump");
    assert_within("types", theirs.len(), 200..);
    assert_eq!(in_the_namespace("ours.gcdump"), theirs);
}

#[test]
fn a_quiet_web_service_has_the_counts_that_dotnet_gcdump_finds() {
    isolated(|| {
        let site = Process::ready(Managed::new("QuietSite", 10).aspnet().build().command([""; 0]));
        assert_counts_equal_dotnet_gcdumps(&site, "Microsoft.");
    });
}

#[test]
fn a_quiet_powershell_has_the_counts_that_dotnet_gcdump_finds() {
    isolated(|| {
        let script = "1..300 | ConvertTo-Json | Out-Null; [GC]::Collect(); [GC]::WaitForPendingFinalizers(); \
                      [Console]::WriteLine('ready'); [Threading.Thread]::Sleep(-1)";
        let mut command = cmd![cache().join("pwsh"), "-NoProfile", "-Command", script];
        command.env("DOTNET_ROOT", cache().join("dotnet10")).env("HOME", "/tmp");
        command.env("POWERSHELL_TELEMETRY_OPTOUT", "1").env("POWERSHELL_UPDATECHECK", "Off");
        assert_counts_equal_dotnet_gcdumps(&Process::ready(command), "System.Management.");
    });
}

#[test]
fn a_heap_that_cannot_be_paused_comes_from_events() {
    isolated(|| {
        let mut hoard = Hoard::start(10, &[], &[]);
        let mut tracer = Process::spawn(cmd!["strace", "-e", "trace=none", "-p", hoard.process.pid()]);
        tracer.wait_for("strace: Process");
        let refused = run(hoard.heap("a.gcdump").args(["--source", "memory"])).expect_status(1);
        assert_contains(&refused.stderr, &format!("process {} is tracing it", tracer.pid()));

        assert_contains(&run(hoard.heap("a.gcdump")).expect_status(0).stderr, "forces a full collection");
        assert_holds_the_hoard("a.gcdump");
        assert_contains(&first_path("a.gcdump", "Session"), "Sessions");
        assert_eq!(hoard.ping(), 1);
    });
}

#[test]
fn the_target_runs_on_whenever_ucollect_is_killed() {
    isolated(|| {
        let mut hoard = Hoard::start(10, &["churn"], &[]);
        let pid = hoard.process.pid();
        let is_traced = || procfs::process::Process::new(pid as i32).unwrap().status().unwrap().tracerpid != 0;
        let mut random = 1_u64;
        let mut kills_in_a_pause = 0;
        for round in 0.. {
            assert!(round < 500, "only {kills_in_a_pause} kills fell into a pause");
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let mut snapshot = Process::spawn(hoard.heap("a.gcdump"));
            // Every other delay counts from the start of the pause, which is too short to be hit by chance.
            while round % 2 == 0 && !is_traced() && snapshot.is_running() {}
            sleep((random >> 40) as f64 % 1000.0 * if round % 2 == 0 { 5e-6 } else { 1e-4 });
            if snapshot.is_running() {
                kills_in_a_pause += u32::from(is_traced());
                snapshot.signal([Signal::SIGKILL, Signal::SIGINT, Signal::SIGTERM][round % 3]);
            }
            snapshot.wait();
            hoard.ping();
            if kills_in_a_pause == 12 {
                break;
            }
        }
        assert!(!sh(&format!("ps -L -o state= -p {pid}")).contains(['t', 'T']));
        run(hoard.heap("a.gcdump")).success();
        assert_holds_the_hoard("a.gcdump");
    });
}

#[test]
fn a_local_is_a_root_whatever_its_method_calls() {
    isolated(|| {
        for major in [8, 10] {
            let process = Process::ready(managed("Locals", major).command([""; 0]));
            run(ucollect(args!["heap", "-p", process.pid(), "--force", "-o", "a.gcdump"])).success();
            let held: Vec<_> = counts("a.gcdump").into_keys().filter(|name| name.starts_with("Held.")).collect();
            assert_eq!(held, ["Held.ByMain", "Held.ByNativeCaller", "Held.BySpinner", "Held.ByTaskWaiter"]);
        }
    });
}

#[test]
fn each_failure_names_its_cause() {
    isolated(|| {
        let fails = |command: &mut Command, status: i32, cause: &str| {
            let stderr = run(command).expect_status(status).stderr;
            assert_contains(&stderr, cause);
            assert_contains(&stderr, "fix: ");
        };
        let native = Process::spawn(cmd!["sleep", "60"]);
        for command in ["heap", "dump"] {
            fails(&mut ucollect(args![command, "-p", native.pid()]), 1, "is not a .NET process");
            fails(&mut ucollect([command, "-n", "Nobody"]), 1, "no process is named Nobody");
            fails(&mut ucollect([command]), 2, "-p PID");
        }
        let old = Process::ready(managed("Deadlock", 8).command([""; 0]).env("DOTNET_EnableDiagnostics", "0"));
        fails(&mut ucollect(args!["dump", "-p", old.pid()]), 1, "switched off");
        drop(old);

        let hoard = Hoard::start(8, &[], &[]);
        sh("mkdir small; mount -t tmpfs -o size=256k none small");
        fails(&mut hoard.heap("small/a.gcdump"), 1, "of disk");
        assert_eq!(listing("small"), [""; 0]);
        run(hoard.heap("a.gcdump")).success();
        sh("head -c 200000 a.gcdump >cut.gcdump; echo text >text.gcdump; gzip -k a.gcdump; zip -q a.zip a.gcdump");
        fails(&mut ucollect(["report", "cut.gcdump"]), 1, "cut short");
        fails(&mut ucollect(["report", "text.gcdump"]), 1, "not a .gcdump");
        fails(&mut ucollect(["report", "a.gcdump", "--type", "Sesion"]), 1, "Held.Session");
        fails(&mut ucollect(["heap", "--core", "a.gcdump"]), 1, "it is a heap snapshot");
        assert_holds_the_hoard("a.gcdump.gz");
        assert_holds_the_hoard("a.zip");
    });
}
