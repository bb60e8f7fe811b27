//! `ps`, `list-profiles`, `counters`, and mistakes in the flags that choose events.

use super::*;

fn wait_for_value(counters: &Process, wanted: &str) {
    wait_until(&format!("a line ends in {wanted:?}"), || counters.output().lines().any(|line| line.ends_with(wanted)));
}

#[test]
fn ps_lists_each_runtime_with_its_version_user_and_container() {
    isolated(|| {
        let nothing = run(ucollect(["ps"])).expect_status(0);
        assert_eq!((nothing.stdout.as_str(), ps().len()), ("", 0));
        assert_contains(&nothing.stderr, "No .NET process");

        let (old, new, _native) = (emitter(8), emitter(10), Process::spawn(cmd!["sleep", 600]));
        let id = "0123456789abcdef".repeat(4);
        let container = Cgroup::new(&format!("docker-{id}.scope"));
        container.add(new.pid());
        let table = run(ucollect(["ps"])).success();
        let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();

        assert_eq!(rows.len(), 3, "{table}");
        assert_eq!(rows[0], ["PID", "NAME", "RUNTIME", "USER", "CONTAINER", "EVENTS"]);
        assert_eq!(
            [rows[1][0], rows[1][1], rows[1][3], rows[1][5]],
            [&old.pid().to_string(), "Emitter", "root", "socket"]
        );
        assert!(rows[1][2].starts_with("8.0.") && rows[2][2].starts_with("10.0."), "{table}");
        assert_eq!((rows[2][4], &ps()[1]["container"]), (&id[..12], &id.as_str().into()));
        assert_eq!(open_sessions(old.pid()) + open_sessions(new.pid()), 0);
    });
}

#[test]
fn every_listed_profile_and_keyword_is_accepted_and_a_typo_gets_the_nearest() {
    isolated(|| {
        let listing = run(ucollect(["list-profiles"])).success();
        let (profiles, keywords) = listing.split_once("\n\n").unwrap();
        let profiles: Vec<_> =
            profiles.lines().filter_map(|line| line.split(' ').next()).filter(|it| !it.is_empty()).collect();
        assert_eq!(
            profiles,
            [
                "dotnet-common",
                "cpu-sampling",
                "thread-time",
                "gc-verbose",
                "gc-collect",
                "database",
                "requests",
                "dotnet-sampled-thread-time"
            ]
        );
        let keywords = keywords.split_once('\n').unwrap().1.split_whitespace().collect::<Vec<_>>().join("+");
        run(ucollect(["--all", "--duration", "10ms", "--profile", &profiles.join(","), "--clrevents", &keywords]))
            .success();

        for (flag, typo, nearest) in
            [("--profile", "gc-verbos", "gc-verbose"), ("--clrevents", "gc+exeption", "exception")]
        {
            assert_contains(
                &run(ucollect(["--all", flag, typo])).expect_status(2).stderr,
                &format!("did you mean '{nearest}'?"),
            );
        }
    });
}

#[test]
fn counters_show_levels_live_to_the_processs_own_user() {
    isolated(|| {
        sh(&format!("cp {} /tmp/own-ucollect; chmod 755 /tmp/own-ucollect", ucollect_path().display()));
        let as_user = || cmd!["setpriv", "--reuid", 4242, "--regid", 4242, "--clear-groups"];
        let apps = [managed("Emitter", 8), managed("Emitter", 10)];
        let mut emitters = apps.map(|app| Process::ready(as_user().args(args![app.dotnet, app.dll, 0])));
        let watch = |emitter: &Process, flags: &[&str]| {
            Process::spawn(as_user().args(args!["/tmp/own-ucollect", "counters", "-p", emitter.pid()]).args(flags))
        };
        let mut watchers =
            emitters.each_ref().map(|it| watch(it, &["--counters", "System.Runtime,Emitter,Emitter.Meter"]));
        watchers.iter_mut().for_each(|watcher| drop(watcher.wait_for("Counters of Emitter")));
        perform("count", &mut emitters);
        for wanted in ["\tEmitter.Meter\tqueue\t12\t", "\tEmitter.Meter\theat\t21.5\tCel", "\tEmitter\tstock\t77\t"] {
            watchers.iter().for_each(|watcher| wait_for_value(watcher, wanted));
        }
        sh("touch shrink");
        watchers.iter().for_each(|watcher| wait_for_value(watcher, "\tqueue\t4\t"));
        let [old, new] = watchers.each_ref().map(Process::output);
        assert_contains(&old, "\tSystem.Runtime\tworking-set\t");
        assert_contains(&new, "\tSystem.Runtime\tdotnet.process.memory.working_set\t");
        assert!(!new.contains("\tworking-set\t"));

        watchers[1].signal(Signal::SIGINT);
        assert_eq!(watchers[1].wait(), 0);
        wait_until("its session has ended", || open_sessions(emitters[1].pid()) == 0);
        let picky = watch(&emitters[1], &["--counters", "Emitter.Meter[heat]"]);
        wait_for_value(&picky, "\theat\t21.5\tCel");
        assert!(!picky.output().contains("queue"));

        sh("touch do-exit");
        assert_eq!(watchers[0].wait(), 0);
        assert_contains(&watchers[0].output(), "has ended");
    });
}

#[test]
fn counters_redraw_a_table_on_a_terminal() {
    isolated(|| {
        let mut emitter = emitter(10);
        perform("count", [&mut emitter]);
        let command = format!(
            "stty rows 6 cols 60; {} counters -p {} --counters Emitter.Meter,System.Runtime",
            ucollect_path().display(),
            emitter.pid()
        );
        let terminal = Process::spawn(cmd!["script", "-qfc", command, "/dev/null"]);
        wait_until("the table has been drawn twice", || terminal.output().matches("\x1b[H\x1b[J").count() > 2);

        let output = terminal.output();
        let screen: Vec<_> = output.split("\x1b[H\x1b[J").nth(2).unwrap().lines().collect();
        assert!(screen.len() == 5 && screen.iter().all(|line| line.trim_end().chars().count() <= 60), "{screen:#?}");
        assert_eq!(Vec::from_iter(screen[2].split_whitespace().take(5)), ["21.5", "21.5", "21.5", "21.5", "Cel"]);
        assert_contains(screen[4], "more rows");
    });
}

#[test]
fn counters_say_why_a_process_cannot_be_watched() {
    isolated(|| {
        let (native, frozen) = (Process::spawn(cmd!["sleep", 600]), emitter(10));
        frozen.signal(Signal::SIGSTOP);
        for (pid, cause) in [
            (99_999, "there is no process 99999"),
            (native.pid(), "does not run .NET"),
            (frozen.pid(), "not answering"),
        ] {
            let message = run(ucollect(args!["counters", "-p", pid])).expect_status(1).stderr;
            assert!(message.contains(cause) && message.contains("\nfix: "), "{message}");
        }
        run(ucollect(["counters", "-p", "1", "--counters", "A[b"])).expect_status(2);
    });
}

#[test]
fn counters_are_recorded_beside_the_default_profiles() {
    isolated(|| {
        let mut emitters = [emitter(8), emitter(10)];
        let mut recording = record_all(&["--counters", "Emitter,Emitter.Meter"]);
        // A second tool shares the runtime's one metrics session, and shows when values have been sent.
        let watchers = emitters.each_ref().map(|it| {
            Process::spawn(ucollect(args!["counters", "-p", it.pid(), "--counters", "Emitter,Emitter.Meter"]))
        });
        ["count", "spin", "burst"].into_iter().for_each(|action| perform(action, &mut emitters));
        watchers.iter().for_each(|watcher| {
            ["\tqueue\t12\t", "\tstock\t77\t"].into_iter().for_each(|it| wait_for_value(watcher, it))
        });
        let trace = recording.stop();

        for pid in emitters.iter().map(Process::pid) {
            assert_earlier_code_is_named(&trace, pid);
            let level = trace.named("System.Diagnostics.Metrics/UpDownCounterRateValuePublished").of(pid)[0];
            assert_eq!((level.field("instrumentName"), level.field("value")), ("queue", "12"));
            assert_contains(&format!("{:?}", trace.named("Emitter/EventCounters").of(pid)[0].fields), "stock");
            assert!(trace.named("Emitter/Typed").is_empty(), "a source's other events stay out");
        }
    });
}

/// It needs a terminal for `monitor`.
fn dotnet_counters(verb: &str, pid: u32) -> Process {
    let tool = cache().join("diagnostics/dotnet-counters.dll");
    let line = format!("stty rows 50 cols 120; {} {} {verb} -p {pid}", dotnet(10).display(), tool.display());
    // It asks its terminal where the cursor is. Unanswered it waits for seconds, and can take an end of input for a key.
    let answers = r"while sleep 0.2; do printf '\033[1;1R'; done";
    let mut terminal = cmd!["sh", "-c", format!("{answers} | script -qfc '{line} --counters Emitter.Meter' /dev/null")];
    Process::spawn(terminal.env("DOTNET_ROLL_FORWARD", "Major").env("TERM", "dumb"))
}

#[test]
fn counters_work_beside_dotnet_counters_whichever_starts_first() {
    isolated(|| {
        let mut emitters = [emitter(10), emitter(10)];
        perform("count", &mut emitters);
        let ours = |pid| Process::spawn(ucollect(args!["counters", "-p", pid, "--counters", "Emitter.Meter"]));
        let theirs = |pid| dotnet_counters("monitor", pid);
        let wait_for_heat = |tool: &Process| wait_until("it shows a value", || tool.output().contains("21.5"));

        let [early, late] = emitters.each_ref().map(Process::pid);
        let first = [ours(early), theirs(late)];
        first.iter().for_each(wait_for_heat);
        let second = [theirs(early), ours(late)];
        second.iter().for_each(wait_for_heat);
        assert!(!first[0].output().contains("missing") && !second[1].output().contains("missing"));
    });
}

#[test]
fn counters_fall_back_to_event_counters_when_another_tool_keeps_the_meters() {
    isolated(|| {
        let emitter = emitter(10);
        let _collecting = dotnet_counters("collect", emitter.pid());
        wait_until("its session is open", || open_sessions(emitter.pid()) == 1);
        sleep(1.0);
        let watcher = Process::spawn(ucollect(args!["counters", "-p", emitter.pid(), "--counter-interval", "100ms"]));
        wait_until("it shows values", || watcher.output().matches("\tSystem.Runtime\tworking-set\t").count() >= 5);
        assert_contains(&watcher.output(), "its Meters are missing");
    });
}
