//! What the tests of `report` and `convert` share.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use serde_json::Value;

use crate::support::*;

/// Records a process until `during` returns, without asking TraceEvent to read the file.
pub fn record(path: &str, pid: u32, options: &[&str], during: impl FnOnce()) {
    let mut recording = Recording::to(path, [&["-p", &pid.to_string()], options].concat());
    during();
    recording.signal(Signal::SIGINT);
    assert_eq!(recording.wait(), 0);
}

#[track_caller]
pub fn report(arguments: &[&str]) -> String {
    run(ucollect(["report"]).args(arguments)).success()
}

#[track_caller]
pub fn report_json(arguments: &[&str]) -> Value {
    serde_json::from_str(&report(&[arguments, &["--json"]].concat())).unwrap()
}

/// Weights by stack, whose frames are root first.
#[track_caller]
pub fn folded(path: impl AsRef<OsStr>, options: &[&str]) -> BTreeMap<Vec<String>, u64> {
    let text = run(ucollect(["convert", "--format", "folded", "-o", "-"]).arg(path).args(options)).success();
    let mut stacks = BTreeMap::new();
    for (stack, weight) in text.lines().map(|line| line.rsplit_once(' ').unwrap()) {
        *stacks.entry(stack.split(';').map(str::to_owned).collect()).or_default() += weight.parse::<u64>().unwrap();
    }
    stacks
}

pub fn weight_through(stacks: &BTreeMap<Vec<String>, u64>, name: &str) -> u64 {
    stacks.iter().filter(|(stack, _)| stack.iter().any(|frame| frame.contains(name))).map(|(_, weight)| weight).sum()
}

#[track_caller]
pub fn rows(table: &Value) -> &[Value] {
    table.as_array().unwrap_or_else(|| panic!("{table} is no table"))
}

/// The first row whose field has this text.
#[track_caller]
pub fn row<'a>(table: &'a Value, field: &str, text: &str) -> &'a Value {
    rows(table).iter().find(|row| row[field] == text).unwrap_or_else(|| panic!("no {text} in {table:#}"))
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}
