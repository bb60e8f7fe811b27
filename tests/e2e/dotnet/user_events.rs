//! Events through the kernel. Under emulation each process is slow to start, so each test asks several things.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

/// Attaching can outlast the recorder's wait for it when the CPU is emulated.
fn wait_for_sessions(emitter: &Process, count: usize) {
    let mut steady = 0;
    wait_until("the sessions run and the rundowns are over", || {
        steady = if open_sessions(emitter.pid()) == count { steady + 1 } else { 0 };
        steady > 100
    });
}

/// The emitter's own events, and the CLR's for what its burst does, with all but their times and stacks.
fn burst_of(trace: &Trace, pid: u32) -> Vec<String> {
    let kinds = ["Emitter", "/Exception", "/GC/Start", "/GC/Stop", "/GC/Triggered", "/GC/HeapStats"];
    let events =
        trace.all().of(pid).filter(|it| kinds.iter().any(|kind| it.name.contains(kind)) && !it.name.ends_with("Sized"));
    let show = |it: &&Event| {
        format!(
            "{:?}",
            (&it.name, it.version, it.tid, &it.activity, &it.related_activity, &it.fields, it.stack.is_empty())
        )
    };
    let mut shown: Vec<_> = events.iter().map(show).collect();
    shown.sort();
    shown
}

#[test]
fn both_transports_give_the_same_events_and_each_process_gets_the_best_it_can() {
    with_user_events(|| {
        let (mut old, mut new) = (emitter(8), emitter(10));
        let record = |transport| {
            let flags = ["--all", "--transport", transport, "--profile", "dotnet-common,database"];
            Recording::to(transport, flags.iter().chain(&EVENTS[2..]))
        };
        let mut recordings = ["user-events", "socket", "auto"].map(record);
        wait_for_sessions(&old, 1 + 2 + 2);
        wait_for_sessions(&new, 2 + 2 + 3);
        let rows = ps();
        ["burst", "sizes", "query"].into_iter().for_each(|action| perform(action, [&mut old, &mut new]));
        let [kernel, socket, auto] = recordings.each_mut().map(Recording::stop);

        for (trace, pid) in [(&kernel, new.pid()), (&socket, new.pid()), (&auto, new.pid()), (&auto, old.pid())] {
            assert_burst(trace, pid);
            assert_eq!(trace.events_lost, 0);
        }
        assert_eq!(burst_of(&kernel, new.pid()), burst_of(&socket, new.pid()));
        kernel.named("Emitter/Typed").assert_share(&["__libc_start_", "<Main>$", "Log.Typed", "libcoreclr"], 100.0..);
        let method_versions = |trace: &Trace| -> BTreeMap<_, _> {
            let loads = trace.named(&format!("{CLR}/Method/LoadVerbose")).of(new.pid());
            loads.iter().map(|load| (load.field("MethodStartAddress").to_owned(), load.version)).collect()
        };
        let (by_kernel, by_socket) = (method_versions(&kernel), method_versions(&socket));
        let in_both: Vec<_> = by_kernel.iter().filter_map(|(start, it)| Some((it, by_socket.get(start)?))).collect();
        assert!(!in_both.is_empty() && in_both.iter().all(|(ours, theirs)| ours == theirs), "{in_both:?}");

        let sizes = |trace: &Trace| {
            Vec::from_iter(trace.named("Emitter/Sized").of(new.pid()).iter().map(|it| it.number("kilobytes")))
        };
        assert_eq!((sizes(&kernel), sizes(&socket)), (vec![1, 7], vec![1, 7, 9, 60]));
        assert_contains(&kernel.notes(), "drops any event over 8 KB, uncounted");
        let queries = |trace: &Trace| trace.all().of(new.pid()).filter(|it| it.name.contains("/Activity1")).len();
        assert_eq!([&kernel, &socket, &auto].map(queries), [0, 1, 1]);

        assert!(kernel.named("Emitter/Typed").of(old.pid()).is_empty());
        assert_contains(&kernel.notes(), "--transport user-events cannot serve it (.NET 8)");
        assert_contains(&recordings[2].output(), "1 process over user_events, 1 over its socket (.NET 8)");
        assert_eq!((&rows[0]["transport"], &rows[0]["reason"]), (&"socket".into(), &".NET 8".into()));
        assert_eq!(rows[1]["transport"], "user-events");
    });
}

#[test]
fn a_full_ring_is_counted_and_events_outlive_their_lost_descriptions() {
    const SENT: u64 = 5000;
    in_guest(|| {
        // One CPU, so that the ring that fills is the ring that the first novelty goes to.
        let app = managed("Emitter", 10);
        let mut outer = Process::ready(cmd!["taskset", "-c", 0, "unshare", "-pf", app.dotnet, app.dll, SENT]);
        let pid = outer.child_pid();
        let flags = ["--providers", "Emitter", "--clrevents", "exception", "--clreventlevel", "error"];
        let mut recording = record_all(&[&flags[..], &["--buffer-size", "256KiB", "--rundown", "false"]].concat());
        wait_until("the sessions run", || open_sessions(pid) == 2);
        let freezer = Cgroup::new("recorder");
        freezer.add(recording.pid());
        freezer.while_frozen(|| ["flood", "first"].into_iter().for_each(|action| perform(action, [&mut outer])));
        sleep(1.0);
        perform("second", [&mut outer]);
        // No record follows this last loss, so no ring can tell of it.
        freezer.while_frozen(|| {
            perform("refill", [&mut outer]);
            recording.signal(Signal::SIGINT);
        });
        let trace = recording.finish(0);

        let numbered = trace.named("Emitter/Numbered").of(pid).on_thread(pid);
        assert_within("events received", numbered.len() as u64, 100..SENT);
        assert_eq!(numbered.len() as u64 + trace.events_lost, 2 * SENT + 2, "the two are the first novelty's");
        let messages: BTreeSet<_> =
            trace.named(&format!("{CLR}/Exception/Start")).iter().map(|it| it.field("ExceptionMessage")).collect();
        assert_eq!(messages, BTreeSet::from(["novelty 2"]));
        assert_eq!(trace.all().filter(|event| event.name.starts_with("Emitter/") && event.id == 6).len(), 1);
        assert_contains(&trace.notes(), "the description of 1 kind(s) of event was lost");

        sh("sysctl -q kernel.panic_on_warn=1");
        assert_contains(ps()[0]["reason"].as_str().unwrap(), "would halt this kernel");
        let refused = run(ucollect(["--all", "--transport", "user-events", "-o", "refused"])).expect_status(1);
        assert_contains(&refused.stderr, "fix: set kernel.panic_on_warn");
    });
}
