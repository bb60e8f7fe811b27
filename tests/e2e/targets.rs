//! `-p`, `-n` and `--cgroup` record their targets and nothing else, with either sampler.

use std::collections::BTreeSet;

use crate::support::*;

const SAMPLERS: [&str; 2] = ["bpf", "perf"];

#[track_caller]
fn assert_only(trace: &Trace, targets: &[&Process]) {
    let sampled: BTreeSet<_> = trace.all_samples().iter().map(|sample| sample.pid).collect();
    assert_eq!(sampled, targets.iter().map(|target| target.pid()).collect());
    for target in targets {
        assert_busy_recorded(trace, target.pid(), 0.2);
    }
}

fn busy_named(name: &str) -> Process {
    std::fs::copy(native("busy.c"), name).ok();
    Process::ready(cmd![format!("./{name}")])
}

#[test]
fn pids_may_repeat() {
    isolated(|| {
        let (first, second, _other) = (busy(), busy(), busy());
        for sampler in SAMPLERS {
            let flags = args!["--force", "--sampler", sampler, "-p", first.pid(), "--process-id", second.pid()];
            let mut recording = Recording::start(flags);
            [&first, &second].iter().for_each(|target| target.run_for(0.2));
            assert_only(&recording.stop(), &[&first, &second]);
        }
    });
}

#[test]
fn a_recording_of_pids_ends_when_the_last_one_exits() {
    isolated(|| {
        let (first, second) = (busy(), busy());
        let mut recording = Recording::start(args!["-p", first.pid(), "-p", second.pid()]);
        first.run_for(0.2);
        first.signal(Signal::SIGKILL);
        second.run_for(1.2);
        assert!(recording.is_running());
        second.signal(Signal::SIGKILL);

        let trace = recording.finish(0);
        assert_only(&trace, &[&first, &second]);
        assert_busy_recorded(&trace, second.pid(), 1.2);
    });
}

#[test]
fn names_may_repeat_and_take_in_later_arrivals() {
    isolated(|| {
        let (early, _other) = (busy_named("worker"), busy_named("worker2"));
        for sampler in SAMPLERS {
            let flags = ["--force", "--sampler", sampler, "-n", "worker", "--name", "a-name-beyond-fifteen-bytes"];
            let mut recording = Recording::start(flags);
            let late = [busy_named("worker"), busy_named("a-name-beyond-fifteen-bytes")];
            late.iter().for_each(|process| process.run_for(0.3));
            assert_only(&recording.stop(), &[&early, &late[0], &late[1]]);
        }
    });
}

#[test]
fn a_name_may_be_an_entry_assembly() {
    isolated_alone(|| {
        let (early, _other) = (shop(), busy());
        let mut recording = Recording::start(["-n", "Shop", "--profile", "cpu-sampling"]);
        let late = shop();
        late.run_for(1.5);
        let trace = recording.stop();

        for pid in [early.pid(), late.pid()] {
            assert_within("samples in Quote", trace.samples(pid).through(&["<Main>$", "Quote"]).len(), 200..);
        }
        assert_eq!(trace.samples(early.pid()).len() + trace.samples(late.pid()).len(), trace.all_samples().len());
    });
}

#[test]
fn a_cgroup_includes_its_descendants_and_those_who_join_later() {
    isolated(|| {
        let group = Cgroup::new("service");
        let nested = group.child("nested");
        let (early, _other) = (busy(), busy());
        group.add(early.pid());
        for sampler in SAMPLERS {
            let moved = busy();
            let mut recording = Recording::start(args!["--force", "--sampler", sampler, "--cgroup", group.path]);
            nested.add(moved.pid());
            // The kernel tells nobody of a move, so ucollect looks once a second.
            sleep(1.5);
            [&early, &moved].iter().for_each(|target| target.run_for(0.3));
            assert_only(&recording.stop(), &[&early, &moved]);
        }
    });
}

#[test]
fn a_process_that_is_sampled_before_it_is_found_in_the_cgroup_has_whole_stacks() {
    isolated(|| {
        let (group, joiner) = (Cgroup::new("service"), busy());
        let mut recording = Recording::start(args!["--cgroup", group.path]);
        // The next batch then holds both its first samples and the look at the members.
        recording.signal(Signal::SIGSTOP);
        sleep(1.0);
        group.add(joiner.pid());
        joiner.run_for(0.3);
        recording.signal(Signal::SIGCONT);
        joiner.run_for(0.3);

        assert_busy_recorded(&recording.stop(), joiner.pid(), 0.6);
    });
}
