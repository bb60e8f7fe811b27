//! `report` and `convert` read the files of all three writers as TraceEvent does, in any wrapping.

use std::collections::BTreeMap;
use std::fs;

use crate::report_support::*;
use crate::support::*;

const SHOP_METHODS: [&str; 4] = ["Pricing.Quote", "Catalog.Search", "Export.Compress", "Storage.Read"];

/// Events have the same counts, and the samples have the same depths and pass through the same names.
fn assert_agrees(path: &str, trace: &Trace, samples: &Events<'_>, names: &[&str]) {
    let stacks = folded(path, &["--raw"]);
    for name in names {
        assert!(!samples.through(&[name]).is_empty(), "TraceEvent has no sample in {name}");
        assert_eq!(weight_through(&stacks, name), samples.through(&[name]).len() as u64, "{name}");
    }
    let (mut ours, mut theirs) = (BTreeMap::new(), BTreeMap::new());
    stacks.iter().for_each(|(stack, count)| *ours.entry(stack.len() - 1).or_insert(0) += count);
    samples.iter().for_each(|sample| *theirs.entry(sample.stack.len()).or_insert(0) += 1);
    assert_eq!(ours, theirs, "samples by depth");

    let counts = report_json(&[path, "events"]);
    for provider in ["Shop-Orders", "Universal.Events", "UCollect", "Microsoft-DotNETCore-SampleProfiler"] {
        let ours: f64 = rows(&counts["events"])
            .iter()
            .filter(|row| row["provider"] == provider)
            .map(|row| number(&row["count"]))
            .sum();
        let theirs = trace.all().filter(|event| event.name.starts_with(&format!("{provider}/")));
        assert_eq!(ours, theirs.len() as f64, "events of {provider}");
    }
}

/// Shop's burst is 1,000 numbered events, 25 induced GCs and 40 exceptions.
fn assert_shows_the_burst(path: &str) {
    let orders = report_json(&[path, "events", "--list", "--event", "shop-orders/OrderPlaced"]);
    let ids: Vec<_> = rows(&orders["events"]).iter().map(|event| number(&event["fields"]["id"])).collect();
    assert_eq!(ids, Vec::from_iter((0..1000).map(f64::from)));
    assert_contains(&report(&[path, "--list", "--event", "OrderPlaced", "--top", "1"]), "id=0 title=\"Zoë's book\"");
    assert_contains(&report(&[path, "--list", "--event", "GCStart"]), "Depth=2 Reason=1");

    let exceptions = report_json(&[path, "exceptions"]);
    assert_eq!(row(&exceptions["methods"], "method", "Burst.Emit")["count"], 40);
    assert_eq!(row(&exceptions["messages"], "message", "out of stock")["type"], "System.InvalidOperationException");
    assert_eq!(row(&report_json(&[path, "gc"])["processes"][0]["reasons"], "reason", "Induced")["collections"], 25);
}

fn burst(shop: &mut Process) {
    shop.run_for(1.0);
    fs::write("trigger", "").unwrap();
    shop.wait_for("burst done");
    shop.run_for(0.3);
}

#[test]
fn our_own_file_reads_as_in_trace_event() {
    isolated(|| {
        let mut shop = Process::ready(managed("Shop", 10).command(args![600, "trigger"]));
        record(
            "our.nettrace",
            shop.pid(),
            &["--profile", "dotnet-common,cpu-sampling", "--providers", "Shop-Orders"],
            || burst(&mut shop),
        );
        let pid = shop.pid();
        drop(shop);
        let trace = Trace::read("our.nettrace");
        assert_agrees("our.nettrace", &trace, &trace.all_samples(), &SHOP_METHODS);
        assert_shows_the_burst("our.nettrace");

        let summary = report_json(&["our.nettrace", "-n", "shop"]);
        let process = &summary["processes"][0];
        assert_eq!((&process["pids"][0], &process["own_code"][0]["name"]), (&pid.into(), &"Pricing.Discount".into()));
        for (kind, range) in [("managed", 50.0..85.0), ("native", 7.0..30.0), ("kernel", 3.0..25.0)] {
            assert_within(kind, number(&process["split_percent"][kind]), range);
        }
        assert_within("lines", report(&["our.nettrace"]).lines().count(), 8..=24);

        let samples =
            |filter: &[&str]| number(&report_json(&[&["our.nettrace", "topN"], filter].concat())["samples"]) as usize;
        let all = trace.samples(pid);
        assert_eq!(
            samples(&["--from", "0.5", "--to", "900ms"]),
            all.filter(|it| (500.0..900.0).contains(&it.ms)).len()
        );
        assert_eq!(samples(&["-p", &pid.to_string(), "--thread", &pid.to_string()]), all.on_thread(pid).len());
        let callers = report_json(&["our.nettrace", "cpu", "--callers", "discount"]);
        assert_eq!(callers["tree"][1]["name"], "Pricing.Quote");
        let callees = report_json(&["our.nettrace", "cpu", "--callees", "Pricing.Quote"]);
        assert_eq!(callees["tree"][0]["inclusive_samples"], all.through(&["Pricing.Quote"]).len());
    });
}

#[test]
fn a_file_from_dotnet_trace_reads_as_in_trace_event_and_is_not_cpu_time() {
    isolated(|| {
        let mut shop = Process::ready(managed("Shop", 8).command(args![600, "trigger"]));
        let mut tool = cmd![dotnet(10), cache().join("diagnostics/dotnet-trace.dll"), "collect", "-p", shop.pid()];
        tool.args([
            "-o",
            "v4.nettrace",
            "--profile",
            "dotnet-common,dotnet-sampled-thread-time",
            "--providers",
            "Shop-Orders",
        ]);
        let mut tool = Process::spawn(tool.env("DOTNET_ROLL_FORWARD", "Major"));
        wait_until("the session has started", || fs::metadata("v4.nettrace").is_ok_and(|file| file.len() > 0));
        burst(&mut shop);
        tool.signal(Signal::SIGINT);
        tool.wait();
        drop(shop);

        let trace = Trace::read("v4.nettrace");
        let samples = trace.named("Microsoft-DotNETCore-SampleProfiler/Thread/Sample");
        assert_agrees("v4.nettrace", &trace, &samples, &[&SHOP_METHODS[..], &["Idle.Sleep"]].concat());
        assert_shows_the_burst("v4.nettrace");
        assert_contains(&report(&["v4.nettrace", "-n", "Shop"]), "not CPU time");
        assert_eq!(report_json(&["v4.nettrace"])["sample_kind"], "thread-time");
    });
}

#[test]
fn a_file_from_collect_linux_reads_as_in_trace_event() {
    isolated(|| {
        let split = Process::spawn(cmd![native("split.c"), 600]);
        split.run_for(0.1);
        sh("[ -e /sys/kernel/tracing/events ] || mount -t tracefs nodev /sys/kernel/tracing");
        let engine = cache().join("diagnostics/runtimes/linux-x64/native/librecordtrace.so");
        let options = format!("--out peer.nettrace --on-cpu --pid {}", split.pid());
        let mut tool = Process::spawn(cmd![native("collect_linux.c"), engine, options]);
        tool.wait_for("Recording");
        split.run_for(1.0);
        tool.signal(Signal::SIGINT);
        assert_eq!(tool.wait(), 0);

        let trace = Trace::read("peer.nettrace");
        assert_agrees("peer.nettrace", &trace, &trace.all_samples(), &["alpha", "beta"]);
        assert_eq!(report_json(&["peer.nettrace"])["processes"][0]["own_code"][0]["name"], "alpha");
    });
}

fn record_split() {
    let split = Process::spawn(cmd![native("split.c"), 600]);
    record("a.nettrace", split.pid(), &[], || split.run_for(1.5));
}

#[test]
fn wrapping_piping_and_user_change_nothing_and_a_cut_file_keeps_its_start() {
    isolated(|| {
        record_split();
        let expected = folded("a.nettrace", &[]);
        sh("gzip -k a.nettrace; echo notes > README; zip -q packed.zip README a.nettrace; zip -q0 stored.zip README a.nettrace
            zip -q - README a.nettrace | cat > piped.zip; zip -qfz large.zip README a.nettrace; zip -q nested.zip a.nettrace.gz");
        for path in ["a.nettrace.gz", "packed.zip", "stored.zip", "piped.zip", "large.zip", "nested.zip"] {
            assert_eq!(folded(path, &[]), expected, "{path}");
        }
        fs::copy(ucollect_path(), "/tmp/ucollect").unwrap();
        let as_nobody =
            sh("cat packed.zip | setpriv --reuid 65534 --regid 65534 --clear-groups env -i /tmp/ucollect report - cpu");
        assert_eq!(as_nobody, report(&["a.nettrace", "cpu"]));

        for whole in ["a.nettrace", "a.nettrace.gz"] {
            let bytes = fs::read(whole).unwrap();
            fs::write("cut", &bytes[..bytes.len() - 30]).unwrap();
            let cut = report_json(&["cut"]);
            assert_contains(&cut["warnings"].to_string(), "only part of the file");
            assert_within("samples", number(&cut["samples"]) as u64, 100..=expected.values().sum());
        }
        for command in ["report a.nettrace --list", "report a.nettrace", "convert a.nettrace --format html -o -"] {
            let (reader, writer) = std::io::pipe().unwrap();
            drop(reader);
            assert!(!run(ucollect(command.split(' ')).stdout(writer)).expect_status(0).stderr.contains("error"));
        }
    });
}

#[test]
fn each_mistake_is_named_with_its_fix() {
    isolated(|| {
        record_split();
        sh("printf 'PERFILE2h\\0\\0\\0' > perf.data; : > empty; echo '{}' > p.json; xz -k a.nettrace; mkdir none
            zip -q other.zip perf.data; head -c 30 a.nettrace > stub; printf 'Nettrace\\0\\0\\0\\0\\7\\0\\0\\0\\0\\0\\0\\0' > v7");
        for (command, status, cause) in [
            ("report perf.data", 1, "Linux perf"),
            ("report empty", 1, "empty"),
            ("report p.json", 1, "JSON"),
            ("report a.nettrace.xz", 1, "xz -dc"),
            ("report other.zip", 1, "no .nettrace file in it"),
            ("report /bin/sh", 1, "a program"),
            ("report stub", 1, "ends at byte 30"),
            ("report v7", 1, "version 7"),
            ("report none", 1, "folder"),
            ("report absent", 1, "cannot open absent"),
            ("report a.nettrace -n shop", 1, "split ("),
            ("report a.nettrace --thread 99999", 1, "no thread"),
            ("report a.nettrace --from 1h", 1, "ends before"),
            ("report a.nettrace --callers nothing", 1, "no sampled method"),
            ("report a.nettrace --from 2 --to 1", 2, "not after"),
            ("report a.nettrace gc --tree", 2, "the cpu, alloc"),
            ("convert a.nettrace --format folded -o a.nettrace", 2, "replace a trace"),
            ("convert a.nettrace --format folded --baseline a.nettrace", 2, "only a page"),
            ("convert a.nettrace --format folded -o no/folder", 1, "cannot write"),
            ("convert a.nettrace --format html --view blocked", 1, "--profile thread-time"),
        ] {
            let message = run(ucollect(command.split(' '))).expect_status(status).stderr;
            assert_contains(&message, cause);
            assert_contains(&message, "\nfix: ");
        }
        for view in ["gc", "alloc", "exceptions", "blocked", "counters"] {
            assert_contains(&report(&["a.nettrace", view]), "\nfix: ");
            assert_eq!(report_json(&["a.nettrace", view])["view"], view);
        }
    });
}
