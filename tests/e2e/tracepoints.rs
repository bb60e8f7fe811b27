//! `--perf-events`. Other work on the machine hits common tracepoints too, so these tests count rare ones.

use std::fs;

use crate::support::*;

const GETSID: &str = "Linux.syscalls/sys_enter_getsid";

fn go(workload: &mut Process) {
    fs::write("go", "").unwrap();
    assert_eq!(workload.wait(), 0);
}

#[test]
fn a_targets_events_have_their_fields_and_whole_stacks() {
    isolated_alone(|| {
        let program = native("tracepoints.c");
        let [mut target, mut bystander] = [(); 2].map(|()| Process::ready(cmd![program, "calls", 50, 1000]));
        let mut recording = Recording::start(args!["-p", target.pid(), "--perf-events", " Syscalls:sys_*_getsi? "]);
        go(&mut target);
        go(&mut bystander);
        let trace = recording.finish(0);

        let calls = trace.named(GETSID);
        let arguments: Vec<_> = calls.iter().map(|call| call.field("pid").to_owned()).collect();
        assert_eq!(arguments, (1..=50).map(|number| format!("-{number}")).collect::<Vec<_>>());
        assert_eq!(calls.on_thread(target.pid()).len(), 50);
        calls.assert_percent("exact", |stack| stack.has_chain(&["main", "ask_often", "ask_", "getsid"]), 100.0..);
        calls.assert_share(&["__libc_start_main", "main"], 100.0..);
        let returns = trace.named("Linux.syscalls/sys_exit_getsid");
        assert_eq!(returns.filter(|event| event.field("ret") == format!("-{}", libc::ESRCH)).len(), 50);
    });
}

#[test]
fn a_commands_execs_have_their_file_names_and_a_shell_has_a_whole_stack() {
    isolated_alone(|| {
        fs::copy("/bin/true", "Zoë").unwrap();
        let events = "sched:sched_process_exec,sched:sched_process_fork";
        let script = "f() { for i in 1 2 3; do ./Zoë; done; }; f";
        run(ucollect(["-o", "out.nettrace", "--perf-events", events, "--", "/bin/bash", "-c", script])).success();
        let trace = Trace::read("out.nettrace");
        let execs = trace.named("Linux.sched/sched_process_exec");
        let files: Vec<_> = execs.iter().map(|exec| exec.field("filename")).collect();
        assert_eq!(files, ["/bin/bash", "./Zoë", "./Zoë", "./Zoë"]);
        let forks = trace.named("Linux.sched/sched_process_fork");
        assert_eq!(forks.filter(|fork| fork.field("parent_comm") == "bash").len(), 3);
        forks.assert_share(&["__libc_start_main", "execute_command", "fork", "kernel_clone"], 100.0..);
    });
}

#[test]
fn a_tracepoint_that_carries_a_count_is_recorded_once_a_hit() {
    isolated_alone(|| {
        let workload = Process::spawn(cmd![native("split.c"), 600]);
        let mut recording = Recording::start(args!["-p", workload.pid(), "--perf-events", "sched:sched_stat_runtime"]);
        let before = workload.cpu_seconds();
        workload.run_for(0.5);
        recording.signal(Signal::SIGINT);
        recording.wait();
        let most = workload.cpu_seconds() - before + 0.2;
        let trace = recording.finish(0);
        let slices = trace.named("Linux.sched/sched_stat_runtime").filter(|slice| slice.field("comm") == "split");
        assert_within("seconds run", slices.iter().map(|slice| slice.number("runtime") as f64 / 1e9).sum(), 0.2..most);
    });
}

#[test]
fn a_burst_costs_stacks_before_it_costs_events_and_no_stack_is_anothers() {
    isolated_alone(|| {
        let mut workload = Process::ready(cmd![native("tracepoints.c"), "calls", 5000, 0]);
        let mut recording = Recording::start(["--all", "--perf-events", "syscalls:sys_enter_getsid"]);
        recording.signal(Signal::SIGSTOP);
        go(&mut workload);
        recording.signal(Signal::SIGCONT);
        let trace = recording.stop();

        let calls = trace.named(GETSID);
        let whole = calls.through(&["__libc_start_main"]);
        assert_eq!(calls.len(), 5000);
        assert_within("whole stacks", whole.len(), 200..5000);
        for call in whole.iter() {
            let is_even = call.field("pid").parse::<i32>().unwrap() % 2 == 0;
            assert!(call.stack.has_chain(&[if is_even { "ask_even" } else { "ask_odd" }, "getsid"]), "{call:?}");
        }
        assert_eq!(calls.through(&["[stack cut", "getsid"]).len(), 5000 - whole.len());
        assert_contains(&trace.notes(), &format!("of 4,{:03} kernel events", 1000 - whole.len()));
    });
}

#[test]
fn in_a_flood_what_is_lost_is_counted() {
    isolated_alone(|| {
        let mut workload = Process::ready(cmd![native("tracepoints.c"), "calls", 100_000, 0]);
        let options = ["--all", "--buffer-size", "256KiB", "--perf-events", "syscalls:sys_enter_getsid"];
        let mut recording = Recording::start(options);
        recording.signal(Signal::SIGSTOP);
        go(&mut workload);
        recording.signal(Signal::SIGCONT);
        let trace = recording.stop();
        let (kept, lost) = (trace.named(GETSID).len() as u64, trace.count("lost.events.ring_full"));
        assert!(kept > 0 && lost > 0, "{kept} kept, {lost} lost");
        assert_within("kept and lost", kept + lost, 100_000..100_100);
    });
}

#[test]
fn an_unknown_name_gets_near_matches_before_anything_starts() {
    isolated(|| {
        let options = ["-o", "out.nettrace", "--perf-events", "sched:sched_proces_exec", "--", "touch", "ran"];
        assert_contains(&run(ucollect(options)).expect_status(2).stderr, "did you mean sched:sched_process_exec");
        assert!(!fs::exists("ran").unwrap() && !fs::exists("out.nettrace").unwrap());
    });
}

#[test]
fn another_programs_user_events_are_decoded_and_our_own_calls_are_left_out() {
    in_guest(|| {
        sh("mount -t tracefs nodev /sys/kernel/tracing");
        let mut workload = Process::ready(cmd![native("tracepoints.c"), "user"]);
        let events = "user_events:parcel,raw_syscalls:sys_enter";
        let mut recording = Recording::start(["--all", "--profile", "cpu-sampling", "--perf-events", events]);
        go(&mut workload);
        let trace = recording.stop();

        let parcels = trace.named("Linux.user_events/parcel");
        assert_eq!(parcels.len(), 1);
        let fields = ["floor", "city", "sides", "sender", "stops"].map(|name| parcels[0].field(name));
        assert_eq!(fields, ["-3", "Oslo", "010203FF", "Zoë", "[7,9]"]);
        parcels.assert_share(&["__libc_start_main", "post", "write", "vfs_write"], 100.0..);

        let calls = trace.named("Linux.raw_syscalls/sys_enter");
        assert!(calls.of(workload.pid()).iter().any(|call| call.field("args").split(',').count() == 6));
        assert_eq!(calls.of(recording.pid()).len(), 0);
        assert!(!trace.notes().contains("are cut"), "{}", trace.notes());
    });
}
