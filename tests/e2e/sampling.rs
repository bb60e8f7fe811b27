//! Who gets samples, how many, and in which code.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};

use crate::support::*;

fn native_shares_are_right(sampler: &str) {
    let split = Process::spawn(cmd![native("split.c"), 600, 10, 64]);
    let mut recording = Recording::start(ALL_CPU.into_iter().chain(["--sampler", sampler]));
    let before = split.cpu_seconds();
    split.run_for(3.0);
    split.signal(Signal::SIGSTOP);
    let cpu_ms = 1000.0 * (split.cpu_seconds() - before);
    let trace = recording.stop();

    let samples = trace.samples(split.pid());
    let descent = [&["!main"][..], &["!descend"; 11]].concat();
    let is_whole = |stack: &Stack| {
        stack.through(&["__libc_start_main"]) && stack.has_chain(&descent) && !stack.has_chain(&["!descend"; 12])
    };
    samples.assert_percent("whole", is_whole, 99.0..);
    samples.assert_share(&["alpha"], 54.0..66.0);
    samples.assert_share(&["beta", "qsort"], 23.0..35.0);
    samples.assert_share(&["gamma_", "vmlinux!", "vfs_read"], 6.0..14.0);
    assert_within("samples per CPU ms", samples.len() as f64 / cpu_ms, 0.88..1.15);
    assert_eq!(trace.process(split.pid()).name, "split");
    assert_eq!(trace.events_lost, 0);
}

#[test]
fn native_shares_are_right_with_bpf() {
    isolated_alone(|| native_shares_are_right("bpf"));
}

#[test]
fn native_shares_are_right_with_perf() {
    isolated_alone(|| native_shares_are_right("perf"));
}

fn managed_shares_are_right(sampler: &str) {
    let shop = shop();
    let mut recording = Recording::start(ALL_CPU.into_iter().chain(["--sampler", sampler]));
    shop.run_for(4.0);
    let trace = recording.stop();

    let main = trace.samples(shop.pid()).on_thread(shop.pid());
    main.assert_share(&["__libc_start_main", "<Main>$"], 98.0..);
    main.assert_share(&["<Main>$", "Quote"], 43.0..57.0);
    main.assert_share(&["<Main>$", "Search", "Sort"], 19.0..31.0);
    main.assert_share(&["<Main>$", "Compress", "CompressionNative_Deflate"], 10.0..20.0);
    main.assert_share(&["<Main>$", "Storage", "SystemNative_", "vfs_read"], 6.0..15.0);
    main.assert_share(&["?!?"], ..1.0);
    trace.samples(shop.pid()).assert_share(&["Idle"], ..0.1);
}

#[test]
fn managed_shares_are_right_with_bpf() {
    isolated_alone(|| managed_shares_are_right("bpf"));
}

#[test]
fn managed_shares_are_right_with_perf() {
    isolated_alone(|| managed_shares_are_right("perf"));
}

#[test]
fn a_sleeping_process_gets_no_samples() {
    isolated(|| {
        let (sleeper, busy) = (Process::ready(cmd![native("crowd.c"), 1, 0]), busy());
        let mut recording = Recording::start(ALL_CPU);
        busy.run_for(0.5);
        let trace = recording.stop();

        assert_busy_recorded(&trace, busy.pid(), 0.5);
        assert_eq!(trace.samples(sleeper.pid()).len(), 0);
        assert_eq!(trace.samples(0).len(), 0);
    });
}

#[test]
fn processes_that_live_for_a_tenth_of_a_second_have_names() {
    isolated(|| {
        let program = native("busy.c");
        let mut recording = Recording::start(ALL_CPU);
        let mut children: Vec<_> = (0..10).map(|_| Process::spawn(cmd![program, 0.1])).collect();
        children.iter_mut().for_each(|child| assert_eq!(child.wait(), 0));
        let trace = recording.stop();

        for child in &children {
            assert_busy_recorded(&trace, child.pid(), 0.1);
            assert_eq!(trace.process(child.pid()).name, "busy");
        }
    });
}

fn all_means_this_namespace_and_those_inside(sampler: &str) {
    let program = native("busy.c");
    let _outsider = Process::spawn(cmd![native("split.c"), 600]);
    let script = format!(
        "unshare -pf {} & exec {} --all --sampler {sampler} --duration 1500ms -o out.nettrace",
        program.display(),
        ucollect_path().display()
    );
    let inside = Process::spawn(cmd!["unshare", "-pfm", "--mount-proc", "sh", "-c", script]);
    let trace = Recording::adopt(inside, "out.nettrace").finish(0);

    // ucollect is PID 1 there, and unshare is 2. The nested process calls itself 1 as well.
    let nested = trace.processes.iter().find(|process| process.name == "busy").unwrap().pid;
    assert_within("the nested process's PID", nested, 3..30);
    assert_busy_recorded(&trace, nested, 0.1);
    let sampled: BTreeSet<_> = trace.all_samples().iter().map(|sample| sample.pid).collect();
    assert!(sampled.is_subset(&[1, 2, nested].into()), "{sampled:?}");
    assert!(!std::fs::read("out.nettrace").unwrap().windows(6).any(|bytes| bytes == b"/split"));
}

#[test]
fn outsiders_stay_out_of_the_file_with_bpf() {
    isolated(|| all_means_this_namespace_and_those_inside("bpf"));
}

#[test]
fn outsiders_stay_out_of_the_file_with_perf() {
    isolated(|| all_means_this_namespace_and_those_inside("perf"));
}

#[test]
fn kernel_threads_get_samples_and_the_idle_task_gets_none() {
    in_guest(|| {
        let mut recording = Recording::start(ALL_CPU.into_iter().chain(["--sampler", "bpf"]));
        // A new mask makes the kernel start new workers, and one of them carries each byte across a pseudo-terminal.
        std::fs::write("/sys/devices/virtual/workqueue/cpumask", "1").unwrap();
        let pty = nix::pty::openpty(None, None).unwrap();
        let (mut near, mut far) = (File::from(pty.slave), File::from(pty.master));
        for _ in 0..20_000 {
            near.write_all(&[b'x'; 1024]).unwrap();
            far.read_exact(&mut [0; 1024]).unwrap();
        }
        sleep(0.5);
        let trace = recording.stop();

        let work = trace.all_samples().through(&["ret_from_fork", "worker_thread", "flush_to_ldisc"]);
        assert_within("samples of the worker", work.len(), 10..);
        work.iter().for_each(|sample| assert_contains(&trace.process(sample.pid).command_line, "kworker"));
        work.assert_percent("all kernel", |stack| stack.iter().all(|frame| frame.starts_with("vmlinux!")), 100.0..);
        assert_eq!(trace.samples(0).len(), 0);
    });
}

#[test]
fn a_crowded_machine_is_recorded_from_the_first_sample() {
    isolated_alone(|| {
        let crowd = native("crowd.c");
        let _crowds = [Process::ready(cmd![crowd, 1000, 0]), Process::ready(cmd![crowd, 2, 50_000])];
        let busy = busy();
        let mut recording = Recording::start(ALL_CPU);
        busy.run_for(0.5);
        let trace = recording.stop();

        assert_busy_recorded(&trace, busy.pid(), 0.5);
        assert_eq!(trace.events_lost, 0);
    });
}

#[test]
fn a_frame_larger_than_the_stack_copy_keeps_its_callers() {
    isolated(|| {
        let workload = Process::ready(cmd![native("huge_frame.c")]);
        let mut recording = Recording::start(args!["-p", workload.pid()]);
        workload.run_for(1.5);
        let trace = recording.stop();
        let samples = trace.samples(workload.pid());
        samples.assert_share(&["__libc_start_main", "!main"], 99.5..);
        samples.assert_share(&["!left", "!huge", "!spin"], 18.0..32.0);
        samples.assert_share(&["!right", "!huge", "!spin"], 42.0..58.0);
    });
}

#[test]
fn samples_taken_while_a_runtime_is_too_busy_to_answer_are_named_afterwards() {
    isolated(|| {
        // Its memory cannot be read, so its names must wait for a rundown.
        let workload = Process::ready(managed("Mill", 6).command([""; 0]).env("DOTNET_TieredCompilation", "0"));
        // One thread serves every client, and this one sends half a header.
        let socket = listing("/tmp").into_iter().find(|name| name.starts_with("dotnet-diagnostic-")).unwrap();
        let mut other_tool = std::os::unix::net::UnixStream::connect(format!("/tmp/{socket}")).unwrap();
        std::io::Write::write_all(&mut other_tool, b"DOTNET").unwrap();
        let mut recording = Recording::start(args!["-p", workload.pid(), "--profile", "cpu-sampling"]);
        workload.run_for(2.5);
        drop(other_tool);
        workload.run_for(1.0);
        let trace = recording.stop();

        let samples = trace.samples(workload.pid()).on_thread(workload.pid());
        samples.assert_share(&["(assembly unknown)!Mill.Grind"], 10.0..);
        samples.assert_share(&["<Main>$", "Mill.Grind"], 90.0..);
        let report = run(ucollect(["report", "out.nettrace", "cpu", "--callers", "Mill.Grind"])).success();
        assert_contains(&report, "Program.Main");
    });
}
