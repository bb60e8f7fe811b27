//! Events and names over the diagnostic socket.

use std::collections::BTreeSet;

use super::*;

#[test]
fn dotnet_8_and_10_stream_their_events_and_names_into_one_file() {
    isolated(|| {
        let mut emitters = [emitter(8), emitter(10)];
        let mut recording = record_all(&[&EVENTS[..], &["--transport", "socket", "--rundown", "true"]].concat());
        ["spin", "late", "burst"].into_iter().for_each(|action| perform(action, &mut emitters));
        // Stopping at once shows that what the runtimes still hold is fetched.
        let trace = recording.stop();

        for pid in emitters.iter().map(Process::pid) {
            assert_burst(&trace, pid);
            assert_earlier_code_is_named(&trace, pid);
            let late = trace.samples(pid).through(&["emitter!Actions.CompiledLate(int32)["]);
            assert_within("samples in a method compiled during the recording", late.len(), 20..);
            let first_event = trace.named("Emitter/Typed").of(pid)[0];
            assert!(late.iter().all(|sample| sample.ms < first_event.ms), "events and samples share a clock");
            wait_until("its sessions have ended", || open_sessions(pid) == 0);
        }
        assert_eq!(trace.events_lost, 0);
        assert!(!trace.events.iter().any(|event| event.name.contains("Rundown") || event.name.contains("EventPipe")));
        assert_contains(&recording.output(), "2 processes over their sockets");
        assert_contains(&recording.output(), "2 rundowns; the longest, of Emitter");
    });
}

#[test]
fn a_process_that_starts_later_is_attached_and_read_to_its_end() {
    isolated(|| {
        let mut recording = record_all(&EVENTS);
        let mut emitters = [emitter(8), emitter(10)];
        wait_until("both are attached", || emitters.iter().all(|emitter| open_sessions(emitter.pid()) >= 2));
        sleep(0.2);
        ["spin", "burst"].into_iter().for_each(|action| perform(action, &mut emitters));
        sh("touch do-exit");
        assert_eq!(emitters.each_mut().map(Process::wait), [42, 42]);
        let trace = recording.stop();

        for pid in emitters.iter().map(Process::pid) {
            assert_earlier_code_is_named(&trace, pid);
            assert_eq!(trace.named("Emitter/Typed").of(pid).len(), 100);
        }
        assert!(!trace.notes().contains("missing"), "{}", trace.notes());
    });
}

#[test]
fn a_thread_that_runs_while_its_runtime_exits_keeps_its_names() {
    isolated_alone(|| {
        let mut emitter = emitter(10);
        let mut recording = Recording::start(args!["-p", emitter.pid()]);
        perform("linger", [&mut emitter]);
        emitter.run_for(0.1);
        sh("touch do-exit");
        let trace = recording.finish(0);

        let unloaded = trace.named(&format!("{CLR}/Loader/ModuleUnload")).last().unwrap().ms;
        let late = trace.samples(emitter.pid()).filter(|it| it.ms > unloaded && it.tid != emitter.pid());
        late.assert_share(&["Actions.CompiledEarly"], 50.0..);
    });
}

#[test]
fn a_killed_target_is_said_to_have_taken_events_with_it() {
    isolated(|| {
        let mut emitter = emitter(10);
        let mut recording = record_all(&["--providers", "Emitter,Emiter", "--transport", "socket"]);
        perform("burst", [&mut emitter]);
        sleep(1.0);
        emitter.signal(Signal::SIGKILL);
        emitter.wait();
        let notes = recording.stop().notes();
        assert_contains(&notes, &format!("Emitter ({}): its last 100 ms of events may be missing", emitter.pid()));
        assert_contains(&notes, "no events came from Emiter:");
    });
}

#[test]
fn in_a_flood_received_and_lost_add_up_and_names_survive() {
    const SENT: u64 = 300_000;
    isolated_alone(|| {
        let mut emitter = Process::ready(managed("Emitter", 10).command(args![SENT]));
        let mut recording = record_all(&[
            "--profile",
            "cpu-sampling",
            "--providers",
            "Emitter",
            "--transport",
            "socket",
            "--runtime-buffer",
            "4MiB",
        ]);
        let freezer = Cgroup::new("recorder");
        freezer.add(recording.pid());
        // While the recorder is frozen the runtime's buffer must overflow, and the target must not wait.
        freezer.while_frozen(|| perform("flood", [&mut emitter]));
        perform("late", [&mut emitter]);
        let trace = recording.stop();

        let numbers: BTreeSet<_> = trace.named("Emitter/Numbered").iter().map(|event| event.number("number")).collect();
        assert_within("lost in the runtime", trace.count("lost.events.runtime_buffer_full"), 1..SENT);
        // TraceEvent's count of lost events takes in the samples.
        let lost = trace.events_lost - trace.count("lost.samples.ring_full") - trace.count("lost.samples.shed");
        assert_eq!(numbers.len() as u64 + lost, SENT);
        assert_within("named samples", trace.samples(emitter.pid()).through(&["CompiledLate"]).len(), 20..);
        assert_contains(&recording.output(), "runtime's buffer full");
    });
}

#[test]
fn profiles_and_keywords_choose_the_events() {
    isolated(|| {
        let mut emitter = emitter(10);
        let mut recordings = [
            Recording::to("verbose", ["--all", "--profile", " GC-Verbose, database"]),
            Recording::to("collect", ["--all", "--profile", "gc-collect"]),
            Recording::to("keyword", ["--all", "--clrevents", "Exception", "--clreventlevel", "error"]),
        ];
        ["burst", "allocate", "query"].into_iter().for_each(|action| perform(action, [&mut emitter]));
        let [verbose, collect, keyword] = recordings.each_mut().map(Recording::stop);

        let ticks = |trace: &Trace| {
            trace
                .all()
                .filter(|event| event.name.starts_with(CLR) && !event.name.contains("GC/Triggered"))
                .through(&["Actions.Allocate"])
                .len()
        };
        let thrown = |trace: &Trace| trace.named(&format!("{CLR}/Exception/Start")).len();
        let induced = |trace: &Trace| trace.gcs.iter().filter(|gc| gc.reason == "Induced").count();
        assert_eq!([&verbose, &collect, &keyword].map(|it| (thrown(it), induced(it))), [(5, 3), (0, 3), (5, 0)]);
        // .NET 10 samples at random, and takes each of the 20 arrays with a chance of 96%.
        assert_within("allocation ticks", ticks(&verbose), 12..);
        assert_eq!((ticks(&collect), keyword.all_samples().len()), (0, 0));
        assert!(keyword.named(&format!("{CLR}/ExceptionCatch/Start")).is_empty());

        let commands =
            verbose.all().filter(|event| event.name.starts_with("Microsoft-Diagnostics-DiagnosticSource/Activity1"));
        assert_contains(commands[0].field("Arguments"), &format!("SELECT {}", "7".repeat(10_000)));
    });
}

#[test]
fn four_hundred_threads_lose_no_event() {
    isolated(|| {
        for major in [8, 10] {
            sh("rm -f go");
            let mut workload = Process::ready(managed("ManyWriters", major).command([""; 0]));
            let mut recording = Recording::start(args!["-p", workload.pid(), "--force", "--providers", "ManyWriters"]);
            sh("touch go");
            workload.wait_for("done");
            assert_eq!(recording.stop().named("ManyWriters/Tick").len(), 4000);
        }
    });
}
