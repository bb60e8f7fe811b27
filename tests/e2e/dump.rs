//! `ucollect dump`, and `stacks` and `heap` on a core file.

use crate::heap::assert_holds_the_hoard;
use crate::stacks::{assert_explains_the_hang, stacks};
use crate::support::*;

/// Leaves no .NET and no workload in view.
fn hide_dotnet() {
    sh(&format!("mount -t tmpfs none {}", cache().display()));
}

fn brings_a_dump_out_of_a_container(major: u32) {
    let app = managed("Hung", major);
    let script = r#"mount -t tmpfs none /tmp; exec setpriv --reuid 4242 --regid 4242 --clear-groups "$0" "$1""#;
    let container = Process::ready(cmd![
        "unshare",
        "-pfm",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-euc",
        script,
        app.dotnet,
        app.dll
    ]);
    let pid = container.child_pid();
    let its_files = || listing(&format!("/proc/{pid}/root/tmp"));
    let before = its_files();
    assert_explains_the_hang(&stacks(args!["-p", pid]), major);

    run(ucollect(args!["dump", "-p", pid, "-o", "out.core"])).success();
    assert_eq!(its_files(), before);
    assert_eq!(sh("stat -c %a out.core"), "600\n");
    drop(container);
    hide_dotnet();
    assert_explains_the_hang(&stacks(["--core", "out.core"]), major);

    sh("truncate -s 5M out.core");
    assert_contains(&run(ucollect(["stacks", "--core", "out.core"])).expect_status(1).stderr, "cut short");
}

#[test]
fn a_dump_of_dotnet_10_leaves_its_container_and_is_read_without_dotnet() {
    isolated(|| brings_a_dump_out_of_a_container(10));
}

#[test]
fn a_dump_of_dotnet_8_leaves_its_container_and_is_read_without_dotnet() {
    isolated(|| brings_a_dump_out_of_a_container(8));
}

#[test]
fn the_heap_is_read_from_a_dump_of_dotnet_dump() {
    isolated(|| {
        let hoard = Process::ready(managed("Hoard", 10).command([""; 0]));
        let mut tool = cmd![dotnet(10), cache().join("diagnostics/dotnet-dump.dll"), "collect", "-p", hoard.pid()];
        run(tool.env("DOTNET_ROLL_FORWARD", "Major").args(["--type", "Heap", "-o", "/tmp/theirs.core"])).success();
        run(ucollect(["heap", "--core", "/tmp/theirs.core", "-o", "a.gcdump"])).success();
        assert_holds_the_hoard("a.gcdump");

        hide_dotnet();
        assert_contains(&run(ucollect(["heap", "--core", "/tmp/theirs.core"])).expect_status(1).stderr, "--root");
    });
}

#[test]
fn a_dump_that_does_not_fit_is_refused_before_the_process_is_paused() {
    isolated(|| {
        let app = managed("Hoard", 10);
        let script = r#"for folder in /tmp /var/tmp; do mount -t tmpfs -o size=4M none $folder; done; exec "$0" "$1""#;
        let hoard = Process::ready(cmd!["unshare", "-m", "sh", "-euc", script, app.dotnet, app.dll]);
        let dump_to = |path: &str| run(ucollect(args!["dump", "-p", hoard.pid(), "-o", path])).expect_status(1).stderr;
        assert_contains(&dump_to("out.core"), "has nowhere to write a dump");
        sh("mkdir small; mount -t tmpfs -o size=4M none small");
        assert_contains(&dump_to("small/out.core"), "of disk");
        assert_eq!((listing("."), listing("small")), (vec!["small".to_owned()], vec![]));
    });
}
