//! Processes that give no names or events. Each is explained, and costs the others nothing.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use super::*;

#[test]
fn each_unreachable_process_is_explained_and_the_healthy_one_is_recorded() {
    isolated(|| {
        let mut off = Process::ready(managed("Emitter", 10).command(["0"]).env("DOTNET_EnableDiagnostics", "0"));
        let (unlinked, replaced, mut healthy) = (emitter(8), emitter(10), emitter(10));
        let foreign_path = socket_of(replaced.pid());
        sh(&format!("rm {foreign_path} {}", socket_of(unlinked.pid())));
        let foreign = UnixListener::bind(foreign_path).unwrap();
        // A dead socket, as a killed runtime with the same PID would have left.
        drop(UnixListener::bind(format!("/tmp/dotnet-diagnostic-{}-0-socket", healthy.pid())).unwrap());
        let [http, drip, refuse, garbage] =
            ["http", "drip", "refuse", "garbage"].map(|mode| Process::ready(cmd![native("impostor.c"), mode]));

        let rows = ps();
        let mut recording = record_all(&EVENTS);
        ["spin", "burst"].into_iter().for_each(|action| perform(action, [&mut healthy]));
        off.wait_for("did spin");
        let trace = recording.stop();

        assert_burst(&trace, healthy.pid());
        assert_earlier_code_is_named(&trace, healthy.pid());
        assert_within(
            "native frames without diagnostics",
            trace.samples(off.pid()).through(&["coreclr_execute_assembly"]).len(),
            20..,
        );
        let notes = trace.notes();
        for (process, reason, is_listed_as_reachable) in [
            (&off, "switched off by DOTNET_EnableDiagnostics=0", false),
            (&unlinked, "has no diagnostic socket", false),
            (&replaced, "belongs to another process", false),
            (&http, "does not speak the .NET protocol", false),
            (&drip, "is not answering", false),
            (&refuse, "refused a request with error 0x80004005", true),
            (&garbage, "sent a damaged stream", true),
        ] {
            let label = format!("({})", process.pid());
            assert!(
                notes.lines().any(|note| note.contains(&label) && note.contains(reason)),
                "{label} {reason}: {notes}"
            );
            let row = rows.iter().find(|row| row["pid"] == process.pid()).unwrap();
            assert_eq!(row["transport"].is_string(), is_listed_as_reachable, "{row}");
            assert!(is_listed_as_reachable || row["reason"].as_str().unwrap().contains(reason), "{row}");
        }
        assert_contains(rows[0]["runtime"].as_str().unwrap(), "10.0.");

        foreign.set_nonblocking(true).unwrap();
        let received: Vec<_> =
            foreign.incoming().map_while(Result::ok).map(|mut peer| peer.read(&mut [0]).unwrap()).collect();
        assert!(!received.is_empty() && received.iter().all(|&bytes| bytes == 0), "a stranger was sent {received:?}");
    });
}

#[test]
fn frozen_processes_delay_nobody_and_one_that_thaws_is_attached_late() {
    isolated(|| {
        let (mut live, mut thawing, stopped_later) = (emitter(10), emitter(8), emitter(10));
        let frozen: Vec<_> = (0..6).map(|_| emitter(10)).collect();
        let freezer = Cgroup::new("frozen");
        frozen[..3].iter().for_each(|process| freezer.add(process.pid()));
        freezer.set("cgroup.freeze", "1");
        frozen[3..].iter().chain([&thawing]).for_each(|process| process.signal(Signal::SIGSTOP));

        let silent =
            ps().iter().filter(|row| row["reason"].as_str().is_some_and(|it| it.contains("not answering"))).count();
        let mut recording = record_all(&[&EVENTS[..], &["--transport", "socket"]].concat());
        stopped_later.signal(Signal::SIGSTOP);
        thawing.signal(Signal::SIGCONT);
        wait_until("the thawed process is attached", || open_sessions(thawing.pid()) >= 2);
        ["spin", "burst"].into_iter().for_each(|action| perform(action, [&mut live, &mut thawing]));
        let trace = recording.stop();

        assert_eq!(silent, 7);
        for pid in [live.pid(), thawing.pid()] {
            assert_burst(&trace, pid);
            assert_earlier_code_is_named(&trace, pid);
        }
        assert_contains(&trace.notes(), "3 more processes: no .NET events, as it is not answering");
        assert_contains(&trace.notes(), &format!("({}): its last events may be missing", stopped_later.pid()));

        // What was left in their sockets does them no harm.
        freezer.set("cgroup.freeze", "0");
        sh("touch do-exit");
        for mut process in frozen.into_iter().chain([stopped_later]) {
            process.signal(Signal::SIGCONT);
            assert_eq!(process.wait(), 42);
        }
    });
}

#[test]
fn a_second_interrupt_gives_up_on_a_runtime_that_is_slow_to_stop() {
    isolated(|| {
        let mut emitter = emitter(10);
        let mut recording = record_all(&[&EVENTS[..], &["--transport", "socket"]].concat());
        perform("spin", [&mut emitter]);
        // One thread serves every client, and this one sends half a header. The runtime's streams go on.
        let mut other_tool = UnixStream::connect(socket_of(emitter.pid())).unwrap();
        other_tool.write_all(b"DOTNET").unwrap();
        recording.signal(Signal::SIGINT);
        // Two of a kind could merge into one.
        recording.signal(Signal::SIGTERM);
        let trace = recording.finish(0);

        assert_earlier_code_is_named(&trace, emitter.pid());
        assert_contains(&trace.notes(), "a second signal cut the wait for the runtimes short");
    });
}
