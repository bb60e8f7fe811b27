//! Attaching must leave a target as it was.

use super::*;

#[test]
fn runtimes_survive_attaches_while_they_start_compile_and_exit() {
    const RUNS: usize = 60;
    isolated_alone(|| {
        let apps = [managed("Restless", 8), managed("Restless", 10)];
        let mut held = Process::spawn(apps[1].command(["0"]).env("DOTNET_DefaultDiagnosticPortSuspend", "1"));
        let flags = ["--profile", "dotnet-common", "--providers", "Restless::verbose"];
        let mut steady = record_all(&flags);
        std::thread::scope(|scope| {
            let starters = [0, 1, 2, 3].map(|lane| {
                let app = &apps[lane % 2];
                scope.spawn(move || {
                    (0..RUNS / 4).for_each(|turn| drop(run(app.command(args![turn * 10])).expect_status(42)))
                })
            });
            // These come and go at moments of their own in each runtime's life.
            while !starters.iter().all(|starter| starter.is_finished()) {
                run(ucollect(["--all", "--duration", "50ms", "--force", "-o", "brief"]).args(flags)).success();
            }
        });
        let trace = steady.stop();

        let heard: std::collections::BTreeSet<_> =
            trace.named("Restless/Round").iter().map(|event| event.pid).collect();
        assert_within("runtimes that sent events", heard.len(), RUNS / 2..);
        assert!(held.is_running() && !held.output().contains("ready"), "a runtime that someone else holds stays held");
        assert!(!trace.notes().contains("missing"), "{}", trace.notes());
        let others: Vec<_> = listing("/tmp")
            .into_iter()
            .filter(|name| name.contains('-') && !name.contains(&format!("-{}-", held.pid())))
            .collect();
        assert_eq!(others, [""; 0]);
    });
}

#[test]
fn sessions_and_the_rundown_are_skipped_to_stay_under_a_cgroups_memory_limit() {
    in_guest(|| {
        sh("echo +memory > /sys/fs/cgroup/cgroup.subtree_control");
        // Its memory cannot be read, so only a rundown could name its code.
        let (pod, mut emitter) = (Cgroup::new("pod"), Process::ready(managed("Mill", 6).command([""; 0])));
        let container = pod.child("container");
        // What it holds already stays charged elsewhere, so the limits below are all the room that it has.
        container.add(emitter.pid());
        let mut summary_under = |limit: &str, value: &str| {
            pod.set(limit, value);
            let flags = args!["-p", emitter.pid(), "--clrevents", "gc", "--duration", "2s", "-o", limit];
            let summary = run(ucollect(flags)).expect_status(0).stderr;
            assert!(emitter.is_running());
            summary
        };

        assert_contains(&summary_under("memory.max", "12M"), "a rundown would not fit under its memory limit");
        assert_contains(&summary_under("memory.high", "3M"), "too close to its memory limit");
    });
}

#[test]
fn a_forced_rundown_warns_and_stays_within_the_free_memory() {
    isolated(|| {
        let mut emitter = emitter(10);
        perform("compile", [&mut emitter]);
        sh("echo 'MemAvailable: 20480 kB' > meminfo; mount --bind meminfo /proc/meminfo");
        let before = peak_mib(emitter.pid());
        let mut recording =
            Recording::start(args!["-p", emitter.pid(), "--profile", "cpu-sampling", "--rundown", "true"]);
        sh("umount /proc/meminfo");

        assert_contains(&recording.stop().notes(), "their rundown did not fit in its free memory");
        assert_contains(&recording.output(), "--rundown true asks although");
        assert_within("MiB that a rundown of 24 MB took", peak_mib(emitter.pid()) - before, ..20);
    });
}

#[test]
fn a_stopped_recorder_does_not_keep_a_runtime_from_exiting() {
    isolated(|| {
        let mut emitter = Process::ready(managed("Emitter", 10).command(args![50_000]));
        let mut recording = record_all(&["--providers", "Emitter", "--transport", "socket"]);
        wait_until("the sessions run", || open_sessions(emitter.pid()) >= 2);
        recording.signal(Signal::SIGSTOP);
        perform("flood", [&mut emitter]);
        sh("touch do-exit");

        assert_eq!(emitter.wait(), 42);
        assert_contains(&recording.stop().notes(), "ucollect was held up");
    });
}

/// Starts recorders until one has been stopped in the middle of its rundown.
fn stop_during_rundown(emitter: &Process) -> Process {
    // The names have one socket, and the rundown two: its stream, and the request that ends it.
    let is_in_rundown = || open_sessions(emitter.pid()) >= 3;
    loop {
        wait_until("no session runs", || open_sessions(emitter.pid()) == 0);
        let flags = args!["--force", "-o", "t", "-p", emitter.pid(), "--profile", "cpu-sampling", "--rundown", "true"];
        let mut recorder = Process::spawn(ucollect(flags));
        wait_until("the rundown has begun or ended", || is_in_rundown() || recorder.output().contains("Recording"));
        recorder.signal(Signal::SIGSTOP);
        if is_in_rundown() {
            return recorder;
        }
        recorder.signal(Signal::SIGCONT);
        recorder.signal(Signal::SIGINT);
        recorder.wait();
    }
}

#[test]
fn a_runtime_goes_on_when_the_recorder_is_stopped_or_killed_during_its_rundown() {
    isolated(|| {
        let mut emitter = emitter(10);
        perform("compile", [&mut emitter]);
        let stopped = stop_during_rundown(&emitter);
        perform("late", [&mut emitter]);
        let mut recording = Recording::adopt(stopped, "t");
        wait_until("the rundown has ended", || open_sessions(emitter.pid()) == 1);
        perform("spin", [&mut emitter]);
        assert_earlier_code_is_named(&recording.stop(), emitter.pid());

        drop(stop_during_rundown(&emitter));
        sh("touch do-exit");
        assert_eq!(emitter.wait(), 42);
    });
}

#[test]
fn a_runtime_that_keeps_unloading_assemblies_is_spared_its_rundown() {
    isolated_alone(|| {
        let [unloading, freeing] = ["assembly", "dynamic"].map(|kind| {
            let mut process = Process::ready(managed("Turnover", 6).command([kind]));
            sh(&format!("touch go-{}", process.pid()));
            process.wait_for("turning");
            process
        });
        unloading.run_for(1.0);
        let mut recording = record_all(&["--profile", "cpu-sampling"]);
        unloading.run_for(1.0);
        let trace = recording.stop();

        assert_contains(
            &trace.notes(),
            &format!("Turnover ({}): no names for the methods compiled before", unloading.pid()),
        );
        assert_contains(&trace.notes(), &format!("the rundown of Turnover ({})", freeing.pid()));
        let samples = trace.samples(unloading.pid());
        samples.assert_share(&["Turnover.Main"], ..=0.0);
        samples.assert_share(&["coreclr_execute_assembly", "Fruit.Pear"], 2.0..);
    });
}
