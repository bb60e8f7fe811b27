//! `ucollect stacks`.

use std::ffi::OsStr;

use serde_json::{Value, json};

use crate::support::*;

pub fn stacks(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Value {
    serde_json::from_str(&run(ucollect(["stacks", "--json"]).args(words)).success()).unwrap()
}

fn rows<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().unwrap()
}

/// The truths that the source of `Hung.cs` gives.
#[track_caller]
pub fn assert_explains_the_hang(shown: &Value, major: u32) {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let wait = |link: &Value| ["method", "owner_method", "kind", "lock_type"].map(|key| text(&link[key])).join(" ");
    let mut waits: Vec<String> = rows(shown, "locks").iter().map(wait).collect();
    waits.sort();
    let third_lock = if major == 8 { "Monitor System.Object" } else { "Lock System.Threading.Lock" };
    let planted = [
        "Ring.Bystander Ring.First Monitor Ledger",
        "Ring.First Ring.Second Monitor System.Object",
        &format!("Ring.Second Ring.Third {third_lock}"),
        "Ring.Third Ring.First Monitor Ledger",
    ];
    assert_eq!(waits, planted, "{shown:#}");
    assert_eq!(rows(shown, "deadlocks").len(), 1);
    let cycle: Vec<String> = rows(&shown["deadlocks"][0], "cycle").iter().map(|link| text(&link["method"])).collect();
    assert_eq!(cycle, ["Ring.First", "Ring.Second", "Ring.Third"]);

    assert_eq!(
        shown["starved_pool"],
        json!({ "queue": 25, "workers": 4, "blocked_workers": 4, "method": "Pool.Block" })
    );

    let chain = |chain: &Value| {
        let frames = rows(chain, "frames").iter().map(|frame| format!("{}:{}", text(&frame["name"]), frame["await"]));
        format!("{} {} {}", chain["count"], text(&chain["awaits"]), Vec::from_iter(frames).join(" "))
    };
    let planted = [
        "12 Task<System.Int32> Orders.Send:1 Orders.Charge:1 Orders.Place:2",
        "3 Task.Delay Feed.Produce:1 Feed.Consume:1",
        "2 SemaphoreSlim.WaitAsync Gate.Enter:1",
        "2 Task<System.Int32> Orders.Send:1 Orders.Charge:1 Orders.Place:2 Orders.PlaceBoth:1",
    ];
    assert_eq!(Vec::from_iter(rows(shown, "async").iter().map(chain)), planted);
}

fn finds_the_deadlock(major: u32) {
    let mut workload = Process::ready(managed("Deadlock", major).command([""; 0]));
    let shown = stacks(args!["-p", workload.pid()]);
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
    assert!(text.lines().nth(2).unwrap().starts_with("Deadlock: 2 threads"), "{text}");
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

#[test]
fn a_hang_is_explained_in_a_stopped_process_without_diagnostics() {
    isolated(|| {
        for major in [8, 10] {
            let hung = Process::ready(managed("Hung", major).command([""; 0]).env("DOTNET_EnableDiagnostics", "0"));
            hung.signal(Signal::SIGSTOP);
            let is_stopped = || sh(&format!("ps -L -o state= -p {}", hung.pid())).lines().all(|state| state == "T");
            wait_until("it has stopped", is_stopped);
            assert_explains_the_hang(&stacks(["-n", "hung.dll"]), major);
            wait_until("it is stopped as before", is_stopped);
        }
    });
}

#[test]
fn no_session_is_opened_unless_a_rundown_is_asked_for() {
    isolated(|| {
        let hung = Process::ready(managed("Hung", 8).command([""; 0]));
        let sessions = |rundown: &str| {
            let mut traced =
                cmd!["strace", "-f", "-e", "trace=sendto,write", "-xx", "-s", "18", "-o", "calls", ucollect_path()];
            run(traced.args(args!["stacks", "report", "-p", hung.pid(), "--async", "false", "--rundown", rundown]))
                .success();
            // A request's first 18 bytes end with its command set, which is 2 for EventPipe, and its command.
            let calls = std::fs::read_to_string("calls").unwrap();
            let requests = calls.lines().filter_map(|line| line.split_once(r"\x5f\x56\x31\x00"));
            requests.filter(|(_, rest)| rest[8..].starts_with(r"\x02")).count()
        };
        assert_eq!((sessions("auto"), sessions("false")), (0, 0));
        assert_within("requests about sessions", sessions("true"), 1..);
    });
}

#[test]
fn the_command_lines_of_dotnet_stack_work_or_name_their_replacement() {
    isolated(|| {
        let pair = [busy(), busy()];
        let refusal = |words: &[&str], status| run(ucollect(["stacks"]).args(words)).expect_status(status).stderr;
        assert_contains(&refusal(&["ps"], 2), "`ucollect ps`");
        assert_contains(&refusal(&["symbolicate", "trace.txt"], 2), "--lines");
        assert_contains(&refusal(&["1234"], 2), "-p 1234");
        assert_contains(&refusal(&["report", "--name", "busy"], 1), &format!("{}, {}", pair[0].pid(), pair[1].pid()));
        let [first, second] = pair;
        drop(second);
        assert_eq!(stacks(["report", "--name", "busy"])["pid"], first.pid());
    });
}
