//! All that talks to a .NET runtime.

mod commands;
mod containers;
mod events;
mod fields;
mod harm;
mod unreachable;
mod user_events;

use std::fs::File;

use crate::support::*;

const EVENTS: [&str; 4] =
    ["--profile", "dotnet-common,cpu-sampling", "--providers", "Emitter,Emitter-Dynamic::verbose"];
const REQUEST: &str = "11111111-2222-3333-4444-555555555555";
const PARENT: &str = "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee";

fn emitter(major: u32) -> Process {
    Process::ready(managed("Emitter", major).command(args![0]))
}

fn record_all(flags: &[&str]) -> Recording {
    Recording::start(["--all"].iter().chain(flags))
}

/// Has every emitter do this, and waits for these.
fn perform<'a>(action: &str, emitters: impl IntoIterator<Item = &'a mut Process>) {
    File::create(format!("do-{action}")).unwrap();
    emitters.into_iter().for_each(|emitter| drop(emitter.wait_for(&format!("did {action}"))));
}

/// Each session holds a socket in the runtime, beside the one that it listens on.
fn open_sessions(pid: u32) -> usize {
    let descriptors = procfs::process::Process::new(pid as i32).unwrap().fd().unwrap().flatten();
    descriptors.filter(|it| matches!(it.target, procfs::process::FDTarget::Socket(_))).count() - 1
}

fn socket_of(pid: u32) -> String {
    sh(&format!("ls /tmp/dotnet-diagnostic-{pid}-*")).trim().to_owned()
}

fn ps() -> Vec<serde_json::Value> {
    let report: serde_json::Value = serde_json::from_str(&run(ucollect(["ps", "--json"])).success()).unwrap();
    report["processes"].as_array().unwrap().clone()
}

/// Asserts that the whole `burst` of a living emitter is in the trace, as its source says.
#[track_caller]
fn assert_burst(trace: &Trace, pid: u32) {
    let typed = trace.named("Emitter/Typed").of(pid);
    assert_eq!(Vec::from_iter(typed.iter().map(|event| event.number("number"))), Vec::from_iter(0..100));
    let fields = ["big", "ratio", "isEven", "title", "key"].map(|name| typed[1].field(name));
    assert_eq!(fields, ["-1099511627776", "0.25", "False", "Zoë's book", PARENT]);
    assert!(typed.iter().all(|event| event.tid == pid && event.activity.as_deref() == Some(REQUEST)));
    typed.assert_share(&["<Main>$", "emitter!Actions.Burst()", "Log.Typed(int32,int64,float64,bool,"], 100.0..);

    let handover = trace.named("Emitter/Handover").of(pid)[0];
    assert_eq!((handover.related_activity.as_deref(), handover.number("number")), (Some(PARENT), 7));
    let basket = trace.named("Emitter-Dynamic/Basket").of(pid)[0];
    assert!(basket.field("").contains("Zoë") && basket.activity.is_none(), "{basket:?}");
    let from_worker = trace.named("Emitter/FromThread").of(pid)[0];
    let is_its_thread = std::fs::exists(format!("/proc/{pid}/task/{}", from_worker.tid)).unwrap();
    assert!(is_its_thread && from_worker.tid != pid, "{from_worker:?}");

    let thrown = trace.named(&format!("{CLR}/Exception/Start")).of(pid);
    assert_eq!(Vec::from_iter(thrown.iter().map(|event| event.field("ExceptionMessage"))), ["out of stock"; 5]);
    thrown.assert_share(&["<Main>$", "Actions.Burst", "Actions.Throw"], 100.0..);
    assert_eq!(trace.gcs.iter().filter(|gc| gc.pid == pid && gc.reason == "Induced").count(), 3);
}

/// Asserts that an emitter's `spin` was sampled, in a method that was compiled before the recording.
#[track_caller]
fn assert_earlier_code_is_named(trace: &Trace, pid: u32) {
    let named = trace.samples(pid).through(&["<Main>$", "emitter!Actions.CompiledEarly(int32)"]);
    assert_within("named samples in earlier code", named.len(), 20..);
}
