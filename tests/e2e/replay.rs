//! A captured stream of records goes through the pipeline again, without root.

use crate::support::*;

#[test]
fn a_replay_by_another_user_gives_the_stacks_of_the_recording() {
    isolated(|| {
        let workload = Process::spawn(cmd![native("split.c"), 600, 40, 256]);
        let mut record = ucollect(args!["-p", workload.pid(), "--duration", "1500ms", "-o", "live.nettrace"]);
        run(record.env("UCOLLECT_CAPTURE", "capture")).success();
        let pid = workload.pid();
        drop(workload);
        std::fs::copy(ucollect_path(), "ucollect").unwrap();
        sh("chmod 644 capture; mkdir -m 777 open");
        sh("setpriv --reuid 65534 --regid 65534 --clear-groups ./ucollect replay capture -o open/again.nettrace");

        // Kernel addresses are hidden from that user.
        let user_stacks = |path: &str| -> Vec<Vec<String>> {
            let in_user =
                |row: &&Event| row.stack.iter().filter(|frame| !frame.starts_with("vmlinux!")).cloned().collect();
            Trace::read(path).samples(pid).iter().map(in_user).collect()
        };
        let again = user_stacks("open/again.nettrace");
        assert!(again.iter().filter(|stack| stack.iter().any(|frame| frame.ends_with("!alpha"))).count() > 50);
        assert!(again == user_stacks("live.nettrace"));
    });
}
