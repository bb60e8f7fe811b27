//! Another program deletes, moves or empties the trace while it is being written.

use crate::support::*;

/// Runs the script in mid-recording, and returns the exit status, the summary and the workload.
fn record_and(script: &str) -> (i32, String, Process) {
    sh("rm -rf d moved; mkdir d");
    let workload = busy();
    let mut recording = Recording::to("d/out.nettrace", args!["-p", workload.pid()]);
    workload.run_for(1.0);
    sh(script);
    workload.run_for(0.5);
    if recording.is_running() {
        recording.signal(Signal::SIGINT);
    }
    (recording.wait(), recording.output(), workload)
}

#[test]
fn a_deleted_or_moved_trace_is_whole_where_the_summary_says() {
    isolated(|| {
        for (script, path) in [
            ("rm d/out.nettrace", "d/out.nettrace"),
            ("rm -r d", "d/out.nettrace"),
            ("mv d moved", "moved/out.nettrace"),
        ] {
            let (status, said, workload) = record_and(script);
            assert_eq!(status, 0, "{said}");
            assert!(said.trim_end().ends_with(path) && said.contains("during the recording"), "{said}");
            assert_busy_recorded(&Trace::read(path), workload.pid(), 1.5);
        }
    });
}

#[test]
fn an_emptied_trace_is_a_failure_and_its_samples_are_counted_as_lost() {
    isolated(|| {
        let (status, said, _) = record_and(": > d/out.nettrace");
        assert_eq!(status, 1);
        assert_contains(&said, "another program emptied d/out.nettrace");
        assert_contains(&said, "samples  0, ");
        assert_contains(&said, "samples that are not in the file");
    });
}
