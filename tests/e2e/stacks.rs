//! `ucollect stacks`.

use serde_json::Value;

use crate::support::*;

fn finds_the_deadlock(major: u32) {
    let mut workload = Process::ready(managed("Deadlock", major).command([""; 0]));
    let shown: Value =
        serde_json::from_str(&run(ucollect(args!["stacks", "-p", workload.pid(), "--json"])).success()).unwrap();
    let groups = shown["groups"].as_array().unwrap();
    let under = |method: &str| {
        let has_it = |group: &&Value| group["frames"].as_array().unwrap().iter().any(|frame| frame["name"] == method);
        let found: Vec<&Value> = groups.iter().filter(has_it).collect();
        assert_eq!(found.len(), 1, "{method} in {shown:#}");
        found[0]
    };
    for (method, thread) in [("Bank.Debit", "debit"), ("Bank.Credit", "credit")] {
        assert_eq!(
            (&under(method)["threads"][0]["name"], &under(method)["is_running"]),
            (&thread.into(), &false.into())
        );
        assert_contains(&under(method)["frames"].to_string(), "futex");
    }
    assert_eq!(under("Bank.Doze")["threads"].as_array().unwrap().len(), 6);
    assert_eq!(under("Bank.Audit")["threads"][0]["tid"], workload.pid());

    let text = run(ucollect(args!["stacks", "-p", workload.pid()])).success();
    assert_contains(&text, "6 threads waiting");
    assert!(text.find("Bank.Debit") < text.find(".NET Finalizer"), "{text}");
    assert!(workload.is_running() && listing(".").iter().all(|name| !name.ends_with(".nettrace")));
}

#[test]
fn a_deadlock_is_seen_in_dotnet_10() {
    isolated(|| finds_the_deadlock(10));
}

#[test]
fn a_deadlock_is_seen_in_dotnet_8() {
    isolated(|| finds_the_deadlock(8));
}

#[test]
fn a_stopped_process_is_read_and_stays_stopped() {
    isolated(|| {
        let workload = busy();
        workload.signal(Signal::SIGSTOP);
        let state = || sh(&format!("ps -o state= -p {}", workload.pid()));
        wait_until("it has stopped", || state() == "T\n");
        assert_contains(&run(ucollect(args!["stacks", "-p", workload.pid()])).success(), "main");
        assert_eq!(state(), "T\n");
        assert_contains(&run(ucollect(["stacks", "-p", "99999"])).expect_status(1).stderr, "no such process");
    });
}
