//! `--max-size`, `--rotate` and `--keep`.

use std::fs;

use crate::support::*;

/// Ends a recording into the folder `traces`, and reads its files in the order of their names.
fn stop_and_read(recording: &mut Recording) -> Vec<Trace> {
    recording.signal(Signal::SIGINT);
    assert_eq!(recording.wait(), 0);
    Trace::read_all(&listing("traces").iter().map(|name| format!("traces/{name}")).collect::<Vec<_>>())
}

#[test]
fn a_recording_stops_cleanly_at_its_size_limit() {
    isolated(|| {
        let busy = busy();
        let mut recording = Recording::start(args!["-p", busy.pid(), "--frequency", 10_000, "--max-size", "128KiB"]);

        assert_busy_recorded(&recording.finish(0), busy.pid(), 1.0);
        assert_within("bytes", fs::metadata("out.nettrace").unwrap().len(), 32 << 10..=128 << 10);
        assert_contains(&recording.output(), "--max-size");
    });
}

#[test]
fn no_sample_falls_between_two_files() {
    isolated_alone(|| {
        sh("mkdir traces");
        let busy = busy();
        busy.signal(Signal::SIGSTOP);
        let mut recording = Recording::to("traces/t.nettrace", args!["-p", busy.pid(), "--rotate", "1s"]);
        let before = busy.cpu_seconds();
        busy.signal(Signal::SIGCONT);
        busy.run_for(5.5);
        busy.signal(Signal::SIGSTOP);
        let traces = stop_and_read(&mut recording);

        let files: Vec<_> = traces.iter().map(Trace::all_samples).filter(|samples| !samples.is_empty()).collect();
        assert_within("files", files.len(), 5..);
        let total: usize = files.iter().map(|samples| samples.len()).sum();
        assert_within("samples per CPU ms", total as f64 / (busy.cpu_seconds() - before) / 1000.0, 0.9..1.1);
        let mut gaps: Vec<_> = files.windows(2).map(|two| two[1][0].ticks - two[0].last().unwrap().ticks).collect();
        gaps.sort_unstable();
        assert_within("the shortest gap, in ns", gaps[0], 1..);
        // One period, unless the workload happened to be off its CPU just then.
        assert_within("the median gap, in ns", gaps[gaps.len() / 2], ..5_000_000);
    });
}

#[test]
fn only_the_last_files_are_kept_and_each_has_all_its_names() {
    isolated(|| {
        sh("mkdir traces; touch traces/.unrelated");
        let shop = shop();
        let flags = args!["-p", shop.pid(), "--rotate", "1s", "--keep", 3];
        let mut recording = Recording::to("traces/t.nettrace", flags);
        wait_until("the first file is there", || !listing("traces").is_empty());
        let first = listing("traces").remove(0);
        wait_until("the first file is gone", || !listing("traces").contains(&first));
        sleep(1.5);
        let traces = stop_and_read(&mut recording);

        assert_eq!(traces.len(), 3);
        assert!(fs::exists("traces/.unrelated").unwrap());
        for trace in &traces[..2] {
            assert_contains(&trace.process(shop.pid()).command_line, "Shop");
            let main = trace.samples(shop.pid()).on_thread(shop.pid());
            main.assert_share(&["__libc_start_main", "<Main>$"], 95.0..);
            main.assert_share(&["<Main>$", "Quote"], 20.0..);
            main.assert_share(&["Storage", "vfs_read"], 1.0..);
        }
    });
}

#[test]
fn with_rotation_the_size_limit_starts_the_next_file() {
    isolated(|| {
        sh("mkdir traces");
        let busy = busy();
        let flags = args!["-p", busy.pid(), "--frequency", 10_000, "--rotate", "1h", "--max-size", "128KiB"];
        let mut recording = Recording::to("traces/t.nettrace", flags);
        wait_until("there are three files", || listing("traces").len() >= 3);
        let traces = stop_and_read(&mut recording);

        traces[..2].iter().for_each(|trace| assert_busy_recorded(trace, busy.pid(), 1.0));
        for name in listing("traces") {
            assert_within("bytes", fs::metadata(format!("traces/{name}")).unwrap().len(), ..=128 << 10);
        }
    });
}

#[test]
fn keep_counts_the_files_of_earlier_runs_and_deletes_nothing_else() {
    isolated(|| {
        let others = ["f.nettrace", "f_20200101_000000_0001.nettrace.gz", "f_x_20200101_000000_0001.nettrace"];
        sh(&format!("touch -d yesterday f_20200101_000000_000{{1,2,3}}.nettrace {}", others.join(" ")));
        let workload = busy();
        run(ucollect(args![
            "-p",
            workload.pid(),
            "-o",
            "f.nettrace",
            "--rotate",
            "1m",
            "--keep",
            2,
            "--duration",
            "200ms"
        ]))
        .success();
        let (kept, rotated): (Vec<_>, Vec<_>) =
            listing(".").into_iter().partition(|name| others.contains(&name.as_str()));
        assert_eq!(kept, others);
        assert_eq!((rotated.len(), rotated[0].as_str()), (2, "f_20200101_000000_0003.nettrace"));
    });
}

#[test]
fn keeping_one_file_never_leaves_only_an_empty_one() {
    isolated(|| {
        let workload = busy();
        let mut recording = Recording::to("f.nettrace", args!["-p", workload.pid(), "--rotate", "1s", "--keep", 1]);
        workload.run_for(0.2);
        workload.signal(Signal::SIGSTOP);
        wait_until("two files with no rows have begun", || {
            listing(".").iter().any(|name| name.ends_with("_0004.nettrace"))
        });
        recording.signal(Signal::SIGKILL);
        recording.wait();
        let traces = Trace::read_all(&listing(".")[..1]);
        assert_eq!(listing(".").len(), 2);
        assert!(!traces[0].samples(workload.pid()).is_empty());
    });
}
