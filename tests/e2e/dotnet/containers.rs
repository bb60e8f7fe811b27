//! Runtimes whose files, ids and clocks are not ours.

use std::collections::BTreeSet;

use super::*;

/// Starts an emitter as PID 1 of a new namespace, after `set_up` has run there. Returns its PID as we see it.
fn contained(major: u32, namespaces: &[&str], set_up: &str) -> (Process, u32) {
    let app = managed("Emitter", major);
    let script = format!(r#"{set_up}; exec $AS "$0" "$1" 0"#);
    let mut command = cmd!["unshare", "-pfm", "--kill-child"];
    let outer = Process::ready(command.args(namespaces).args(args![
        "sh",
        "-euc",
        format!("AS=; {script}"),
        app.dotnet,
        app.dll
    ]));
    let pid = outer.child_pid();
    (outer, pid)
}

#[test]
fn every_kind_of_container_gives_its_events_under_the_hosts_ids_and_clock() {
    isolated_alone(|| {
        let own_tmp = "mount -t tmpfs none /tmp";
        let long = format!("/mnt/{}", "d".repeat(55));
        let (mut outers, pids): (Vec<_>, Vec<_>) = [
            contained(10, &["--mount-proc"], own_tmp),
            contained(
                8,
                &["--mount-proc"],
                &format!("{own_tmp}; AS='setpriv --reuid 4242 --regid 4242 --clear-groups'"),
            ),
            contained(10, &["--mount-proc"], &format!("mount -t tmpfs none /mnt; mkdir {long}; export TMPDIR={long}")),
            contained(8, &["--mount-proc", "--user", "--map-root-user"], own_tmp),
            contained(10, &["--mount-proc"], &format!("{own_tmp}; mount -o remount,bind,ro /")),
            contained(8, &["--mount-proc", "--time", "--monotonic", "86400", "--boottime", "5000"], own_tmp),
            // These two put sockets for PID 1 into our /tmp, and read another process's start time from our /proc.
            contained(10, &["--time", "--boottime", "1000"], ":"),
            contained(10, &["--time", "--monotonic=-5"], ":"),
            contained(10, &["--mount-proc"], "mkdir here; export TMPDIR=here"),
        ]
        .into_iter()
        .unzip();
        let rows = ps();
        let mut recording = record_all(&EVENTS);
        ["spin", "burst", "late"].into_iter().for_each(|action| perform(action, &mut outers));
        let trace = recording.stop();

        for &pid in &pids {
            assert_burst(&trace, pid);
            assert_earlier_code_is_named(&trace, pid);
            let (samples, event) = (trace.samples(pid), trace.named("Emitter/Typed").of(pid)[0]);
            let (before, after) = (samples.through(&["CompiledEarly"]), samples.through(&["CompiledLate"]));
            assert_within("the time of its first event", event.ms, before.last().unwrap().ms..after[0].ms);
        }
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row["pid"].as_u64().unwrap() as u32)), pids);
        assert!(rows.iter().all(|row| row["transport"].is_string() && row["name"] == "Emitter"), "{rows:?}");
        assert_eq!((&rows[0]["user"], &rows[1]["uid"]), (&"root".into(), &4242.into()));
    });
}

#[test]
fn threads_that_have_ended_keep_their_ids_on_the_host() {
    isolated_alone(|| {
        let (mut outer, pid) = contained(10, &["--mount-proc"], "mount -t tmpfs none /tmp");
        let mut recording = record_all(&["--providers", "Emitter", "--transport", "socket"]);
        let before: u32 = sh("echo $$").trim().parse().unwrap();
        perform("threads", [&mut outer]);
        let after: u32 = sh("echo $$").trim().parse().unwrap();
        let trace = recording.stop();

        let tids: BTreeSet<_> = trace.named("Emitter/FromThread").of(pid).iter().map(|event| event.tid).collect();
        assert_eq!(tids.len(), 20);
        // A stalled recorder may miss a thread. It then makes up an id, and never gives a wrong one.
        let (real, made_up): (Vec<u32>, Vec<u32>) = tids.iter().partition(|tid| (before..after).contains(tid));
        assert!(real.len() >= 15 && made_up.iter().all(|&tid| tid > 1_000_000_000), "{tids:?}");
    });
}

#[test]
fn a_sidecar_reaches_the_process_that_shares_its_pid_namespace() {
    isolated(|| {
        let (mut outer, pid) = contained(8, &["--mount-proc"], "mount -t tmpfs none /tmp");
        let mut sidecar = cmd!["nsenter", "-t", pid, "-p", "unshare", "-m", "--mount-proc", ucollect_path()];
        let mut recording =
            Recording::adopt(Process::spawn(sidecar.args(["-p", "1", "-o", "out"]).args(EVENTS)), "out");
        ["spin", "burst"].into_iter().for_each(|action| perform(action, [&mut outer]));
        run(cmd!["kill", "-INT", recording.child_pid()]).success();
        let trace = recording.finish(0);

        assert_earlier_code_is_named(&trace, 1);
        assert_eq!(trace.named("Emitter/Typed").of(1).on_thread(1).through(&["Actions.Burst"]).len(), 100);
    });
}
