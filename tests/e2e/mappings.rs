//! Each sample is named by what was mapped at its time, in a file that TraceEvent accepts.

use crate::support::*;

#[test]
fn libraries_that_take_turns_at_one_address_keep_their_own_names() {
    isolated(|| {
        let host = Process::ready(cmd![native("plugin_host.c"), "swap", plugin("apples"), plugin("pears")]);
        let mut recording = Recording::start(ALL_CPU);
        host.run_for(1.5);
        let trace = recording.stop();

        let samples = trace.samples(host.pid());
        for (caller, own, other) in [("call_first", "apples", "pears"), ("call_second", "pears", "apples")] {
            let calls = samples.through(&[caller]);
            assert_within(caller, calls.len(), 300..);
            calls.assert_share(&["!main", caller, &format!("lib{own}")], 98.0..);
            calls.assert_share(&[&format!("!{own}")], 98.0..);
            calls.assert_share(&[other], ..=0.0);
        }
    });
}

#[test]
fn programs_before_and_after_an_exec_keep_their_own_names() {
    isolated(|| {
        // Without PIE, both programs have the same addresses.
        let build = |name: &str| {
            Native::new("busy.c", &["gcc", "-O2", "-no-pie", &format!("-DWORK={name}")]).output(name).build()
        };
        let (first, second) = (build("before_exec"), build("after_exec"));
        let mut recording = Recording::start(ALL_CPU);
        let mut process = Process::spawn(cmd![first, 0.4, "first", second, 0.8]);
        assert_eq!(process.wait(), 0);
        let trace = recording.stop();

        let samples = trace.samples(process.pid());
        let before = samples.through(&["__libc_start_main", "before_exec!main", "before_exec!before_exec"]);
        let after = samples.through(&["__libc_start_main", "after_exec!main", "after_exec!after_exec"]);
        assert_within("samples before the exec", before.len(), 300..500);
        assert_within("samples after the exec", after.len(), 300..500);
        assert!(before.last().unwrap().ms < after[0].ms);
    });
}

#[test]
fn a_web_app_is_named_from_its_start() {
    isolated_alone(|| {
        let site = Managed::new("SelfServingSite", 10).aspnet().build();
        let mut recording = Recording::start(["--all"]);
        let site = Process::ready(site.command([""; 0]));
        site.run_for(1.5);
        let trace = recording.stop();

        let samples = trace.samples(site.pid());
        let pages = samples.through(&["Render"]);
        assert_within("samples in the page", pages.len(), 100..);
        pages.assert_share(&["Kestrel", "Render"], 90.0..);
        samples.assert_percent("cut", is_cut, ..3.0);
        samples.assert_share(&["?!?"], ..2.0);
    });
}
