//! The workloads and checks that many recording tests have in common.

use std::path::PathBuf;

use super::{Native, Process, Stack, Trace, args, assert_within, cmd, managed, native};

/// Samples only, so that a test of something else does not depend on events.
pub const ALL_CPU: [&str; 3] = ["--all", "--profile", "cpu-sampling"];

/// Starts a process that spends all its time in `main` and `spin`.
pub fn busy() -> Process {
    Process::ready(cmd![native("busy.c")])
}

pub fn shop() -> Process {
    Process::ready(managed("Shop", 10).command(args![600]))
}

/// A library for `plugin_host.c` that spends its time in `function`.
pub fn plugin(function: &str) -> PathBuf {
    let compiler = ["gcc", "-O2", "-shared", "-fPIC", &format!("-DWORK={function}")];
    Native::new("plugin.c", &compiler).output(&format!("lib{function}.so")).build()
}

pub fn is_cut(stack: &Stack) -> bool {
    stack.first().is_some_and(|root| root.contains("[stack cut"))
}

/// Asserts that a [`busy`] process has whole, named stacks for at least this much CPU time, at the default rate.
#[track_caller]
pub fn assert_busy_recorded(trace: &Trace, pid: u32, cpu_seconds: f64) {
    let samples = trace.samples(pid);
    assert_within("samples of the busy process", samples.len() as f64, 800.0 * cpu_seconds..);
    samples.assert_share(&["__libc_start_main", "!main", "!spin"], 90.0..);
}

/// The most memory that a running process has held so far.
pub fn peak_mib(pid: u32) -> u64 {
    procfs::process::Process::new(pid as i32).unwrap().status().unwrap().vmhwm.unwrap() / 1024
}

/// The names in a folder, sorted, without the harness's hidden files.
pub fn listing(folder: &str) -> Vec<String> {
    let names = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().display().to_string());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    names
}
