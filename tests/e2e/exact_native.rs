//! Native stacks are whole and hold no wrong frame, in programs whose stacks are known by construction.

use std::fs;
use std::path::PathBuf;

use crate::support::*;

const CASES: [&str; 14] = [
    "run_cases > tiny_calls > tiny_middle > tiny_leaf",
    "run_cases > raises ... on_signal > spin",
    "run_cases > raises ... on_other_stack > spin",
    "run_cases > interrupted ... on_alarm > spin",
    "run_cases > reads_clock",
    "run_cases > calls_library",
    "run_cases > copies",
    "run_cases > locks",
    "run_cases > sorts ... compare > spin",
    "run_cases > escapes > ends_in_call > never_returns > spin",
    "run_cases > large_frame > spin",
    "run_cases > realigned_frame > spin",
    "run_cases > without_table > tiny_leaf",
    "run_cases > recurse > recurse > bottom > spin",
];

fn exact(compiler: &[&str]) -> PathBuf {
    Native::new("exact.c", &[compiler, &["-O2", "-fno-builtin", "-pthread"]].concat()).build()
}

fn record(workload: &Process, options: &[&str], cpu_seconds: f64) -> Trace {
    let mut recording = Recording::start(ALL_CPU.iter().chain(options));
    workload.run_for(cpu_seconds);
    recording.stop()
}

pub fn call_graph(root: &str) -> CallGraph {
    CallGraph::new(&[], &[&[&*format!("{root} > run_cases")], &CASES[..]].concat(), &[])
}

#[track_caller]
pub fn assert_cases(samples: &Events, root: &str) {
    let graph = call_graph(root);
    graph.assert_exact(samples);
    graph.assert_depth(samples, "recurse", "bottom", 1000);
}

fn assert_exact_with(compiler: &[&str]) -> Trace {
    let workload = Process::ready(cmd![exact(compiler)]);
    let trace = record(&workload, &["--frequency", "4000"], 1.0);
    assert_cases(&trace.samples(workload.pid()), "main");
    trace
}

#[test]
fn stacks_are_exact_with_glibc() {
    isolated(|| {
        let trace = assert_exact_with(&["gcc"]);
        let samples = trace.all_samples();
        samples.through(&["!reads_clock"]).assert_share(&["!reads_clock", "clock_gettime", "vdso"], 30.0..);
    });
}

fn is_call_or_handler(stack: &Stack) -> bool {
    let in_user = Vec::from_iter(stack.iter().filter_map(|frame| frame.split_once('!')).filter(|it| it.0 != "vmlinux"));
    let from_call = Vec::from_iter(in_user.iter().map(|it| it.1).skip_while(|&name| name != "syscall"));
    match from_call[..] {
        [] => !stack.through(&["!on_signal"]),
        [_] => true,
        // In a C library without its symbols, the trampoline has no name.
        [_, trampoline] | [_, trampoline, "on_signal"] => {
            ["__restore_rt", "__kernel_rt_sigreturn", "?"].contains(&trampoline)
        }
        _ => false,
    }
}

/// For samples of `signals.c`.
#[track_caller]
pub fn assert_signals_give_no_false_caller(samples: &Events) {
    let graph = CallGraph::new(&[], &["main > sends ... on_signal"], &[]);
    graph.assert_no_wrong_frame(samples);
    let (cut, whole) = (samples.filter(|it| is_cut(&it.stack)), samples.filter(|it| !is_cut(&it.stack)));
    whole.assert_share(&["!_start", "!main"], 100.0..);
    whole.assert_percent("with a trampoline and the handler at most above the call", is_call_or_handler, 100.0..);
    whole.assert_share(&["!sends", "!syscall", "!on_signal"], 1.0..);
    cut.assert_share(&["entering or leaving a signal handler", "vmlinux!"], 100.0..);
    samples.assert_percent("cut", is_cut, ..25.0);
}

#[test]
fn a_sample_in_the_switch_to_or_from_a_signal_handler_has_no_false_caller() {
    isolated(|| {
        // musl's trampoline has no unwind table, and no padding after it.
        for (compiler, sampler) in [("gcc", "bpf"), ("musl-gcc", "perf")] {
            let workload = Process::ready(cmd![Native::new("signals.c", &[compiler, "-O2"]).build()]);
            let trace = record(&workload, &["--sampler", sampler, "--frequency", "10000", "--force"], 2.0);
            assert_signals_give_no_false_caller(&trace.samples(workload.pid()));
        }
    });
}

#[test]
fn a_plt_entry_has_a_name_and_a_caller() {
    isolated(|| {
        let compiler = ["gcc", "-O2", "-fno-builtin", "-fcf-protection=none", "-Wl,-z,norelro"];
        let workload = Process::ready(cmd![Native::new("stuck_in_plt.c", &compiler).build()]);
        let is_in_plt = |stack: &Stack| stack.has_chain(&["!main", "!calls_library", "!labs@plt"]);
        record(&workload, &[], 0.3).samples(workload.pid()).assert_percent("in the PLT", is_in_plt, 99.0..);
    });
}

#[test]
fn stacks_are_exact_with_lld_and_only_debug_frames() {
    isolated(|| _ = assert_exact_with(&["gcc", "-fuse-ld=lld", "-g", "-gz", "-fno-asynchronous-unwind-tables"]));
}

#[test]
fn stacks_are_exact_with_musl() {
    isolated(|| _ = assert_exact_with(&["musl-gcc"]));
}

#[test]
fn stacks_are_exact_with_static_musl_and_no_tables() {
    isolated(|| _ = assert_exact_with(&["musl-gcc", "-static", "-fno-asynchronous-unwind-tables"]));
}

#[test]
fn a_process_whose_main_thread_has_exited_keeps_its_stacks() {
    isolated(|| {
        let workload = Process::ready(cmd![exact(&["gcc"]), "exit-main"]);
        assert_cases(&record(&workload, &["--frequency", "4000"], 0.7).samples(workload.pid()), "thread_main");
    });
}

#[test]
fn a_fork_without_exec_inherits_its_names() {
    isolated(|| {
        let program = exact(&["gcc"]);
        let mut recording = Recording::start(ALL_CPU.iter().chain(&["--frequency", "4000"]));
        let parent = Process::ready(cmd![program, "fork"]);
        let child = parent.child_pid();
        let cpu_ticks = || procfs::process::Process::new(child as i32).unwrap().stat().unwrap().utime;
        wait_until("the child has run", || cpu_ticks() >= 70);
        assert_cases(&recording.stop().samples(child), "main");
    });
}

#[test]
fn without_bpf_a_stack_that_is_too_deep_is_marked_as_cut() {
    isolated(|| {
        let workload = Process::ready(cmd![exact(&["gcc"])]);
        let trace = record(&workload, &["--sampler", "perf"], 1.0);
        let samples = trace.samples(workload.pid());
        samples.through(&["!bottom"]).assert_percent("cut", is_cut, 100.0..);
        samples.through(&["!tiny_middle"]).assert_share(&["!main", "!tiny_calls", "!tiny_middle"], 100.0..);
        assert!(trace.count("stacks.cut.bytes_ran_out") >= samples.through(&["!bottom"]).len() as u64);
    });
}

fn busy_program(function: &str) -> PathBuf {
    Native::new("busy.c", &["gcc", "-O2", "-no-pie", &format!("-DWORK={function}")]).output(function).build()
}

#[test]
fn a_reused_pid_gets_the_names_of_its_new_program() {
    isolated_alone(|| {
        let programs = ["first_owner", "second_owner"].map(busy_program);
        let mut recording = Recording::start(ALL_CPU);
        for program in programs {
            // The counter belongs to this test's PID namespace.
            fs::write("/proc/sys/kernel/ns_last_pid", "4999").unwrap();
            let mut process = Process::spawn(cmd![program, 0.3]);
            assert_eq!((process.pid(), process.wait()), (5000, 0));
        }
        let trace = recording.stop();
        let [first, second] = ["first_owner!first_owner", "second_owner!second_owner"]
            .map(|name| trace.samples(5000).through(&["!main", name]));
        assert_within("samples of the two", first.len().min(second.len()), 200..);
        assert!(first.last().unwrap().ms < second[0].ms);
    });
}

#[test]
fn a_deleted_or_replaced_program_keeps_its_own_names() {
    isolated(|| {
        let [old, new] = ["old_build", "new_build"].map(busy_program);
        let workloads = ["./deleted", "./replaced"].map(|path| {
            fs::copy(&old, path).unwrap();
            let process = Process::ready(cmd![path]);
            fs::remove_file(path).unwrap();
            process
        });
        fs::copy(new, "replaced").unwrap();
        let trace = record(&workloads[0], &[], 0.3);
        for workload in workloads {
            trace.samples(workload.pid()).assert_share(&["!main", "!old_build"], 95.0..);
        }
    });
}

#[test]
fn debug_files_add_names_and_inlined_frames_on_request() {
    isolated(|| {
        let program =
            Native::new("inlined.c", &["gcc", "-O2", "-g", "-fuse-ld=lld", "-Wl,--build-id=0xfeedc0de"]).build();
        let program = program.display();
        sh(&format!("mkdir symbols; objcopy --only-keep-debug {program} symbols/app.debug; strip -o app {program}"));
        let workload = Process::ready(cmd!["./app"]);
        let mut traces = [&[][..], &["--symbols", "symbols"], &["--symbols", "symbols", "--inlines"]]
            .map(|options| record(&workload, &[options, &["--force"]].concat(), 0.3))
            .into_iter();
        let expected: [&[&str]; 3] = [
            &["app!?", "app!?"],
            &["app!main", "app!physical"],
            &["app!main (inlined.c:15)", "app!physical (inlined.c:10)", "app!innermost (inlined.c:7)"],
        ];
        for chain in expected {
            let trace = traces.next().unwrap();
            trace.samples(workload.pid()).assert_percent(&format!("{chain:?}"), |stack| stack.has_chain(chain), 98.0..);
        }
        assert!(fs::read("out.nettrace").unwrap().windows(8).any(|text| text == b"feedc0de"), "no build id");
    });
}

#[test]
fn bpf_programs_are_named_whenever_they_were_loaded() {
    isolated(|| {
        let program = native("runs_bpf.c");
        let early = Process::ready(cmd![program]);
        let mut recording = Recording::start(ALL_CPU);
        let late = Process::ready(cmd![program]);
        late.run_for(0.5);
        let trace = recording.stop();
        for pid in [early.pid(), late.pid()] {
            trace.samples(pid).through(&["bpf_test_run"]).assert_share(&["!main", "_multiplies"], 50.0..);
        }
    });
}

#[test]
fn a_32_bit_process_gets_its_leaf() {
    isolated(|| {
        let workload =
            Process::ready(cmd![Native::new("leaf32.c", &["gcc", "-O2", "-m32", "-static", "-nostdlib"]).build()]);
        record(&workload, &[], 0.3).samples(workload.pid()).assert_share(&["!spin32"], 99.0..);
    });
}

fn go(source: &str) -> PathBuf {
    let build_cache = format!("GOCACHE={}", cache().join("go").display());
    Native::new(source, &["env", &build_cache, "GOFLAGS=-buildvcs=false", "go", "build"]).build()
}

#[test]
fn go_code_on_the_system_stack_is_followed_back_to_its_goroutine() {
    isolated(|| {
        let workload = Process::ready(cmd![go("switches.go")]);
        let trace = record(&workload, &[], 1.0);
        let samples = trace.samples(workload.pid());
        for (leaf, caller) in [("!runtime.tracebackPCs", "readsStack"), ("vdso", "readsClock"), ("!in_c", "callsC")] {
            let chain = ["!runtime.goexit", "!main.outer", caller, leaf];
            assert_within(leaf, samples.through(&chain).len(), 20..);
            // The runtime's monitor thread reads the clock too.
            samples.through(&[leaf]).assert_share(&chain, 95.0..);
        }
        samples.assert_percent("cut", is_cut, ..1.0);
    });
}

#[test]
fn go_stacks_follow_frame_pointers_and_keep_the_caller_of_a_frameless_leaf() {
    isolated(|| {
        let workload = Process::ready(cmd![go("nested.go")]);
        let trace = record(&workload, &[], 1.0);
        let samples = trace.samples(workload.pid()).through(&["!main."]);
        CallGraph::new(&["main."], &["outer > middle > inner"], &[]).assert_exact(&samples);
        assert_within("samples in the goroutine", samples.len(), 700..);
    });
}

#[test]
fn node_is_named_from_the_perf_map_that_it_writes() {
    isolated(|| {
        let script = project_path("tests/workloads/nested.js");
        let workload = Process::ready(cmd!["node", "--perf-basic-prof", "--no-turbo-inlining", script]);
        let trace = record(&workload, &[], 0.7);
        let samples = trace.samples(workload.pid());
        samples.assert_percent("in order", |stack| stack.has_chain(&["outer ", "middle ", "inner "]), 90.0..);
        samples.assert_percent("cut", is_cut, ..2.0);
    });
}
