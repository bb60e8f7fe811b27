//! The time that each process spent compiling methods and loading assemblies.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{ratio, seconds, sum};
use crate::analysis::frame::module_name;
use crate::analysis::jit::{Compiled, JitHistory, tier};
use crate::analysis::sums::Total;
use crate::analysis::{CodeKind, Trace};
use crate::symbols::short_name;

/// No event names a module that was loaded before the recording.
const UNKNOWN_ASSEMBLY: &str = "(loaded before the recording)";

/// The jit view. The process that compiled longest comes first.
#[derive(Serialize)]
pub struct Jit<'a> {
    pub processes: Vec<ProcessJit<'a>>,
}

/// Times are by the clock, and summed over threads.
#[derive(Serialize)]
pub struct ProcessJit<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub host: &'a str,
    pub pid: u32,
    pub name: &'a str,
    pub methods: u64,
    pub seconds: f64,
    /// If not, `seconds` comes from CPU samples, and no method has a time of its own.
    pub is_timed: bool,
    /// The part that ran on a thread of its own, so that nothing waited for it.
    pub background_seconds: f64,
    pub dynamic_methods: u64,
    pub loading_seconds: f64,
    pub before_first_request: Option<BeforeFirstRequest>,
    pub slowest: Vec<Method<'a>>,
    pub assemblies: Vec<Group<'a>>,
    pub tiers: Vec<Group<'a>>,
    pub loads: Vec<Load<'a>>,
}

/// What a process that started in the trace had done when its first request came.
#[derive(Serialize)]
pub struct BeforeFirstRequest {
    pub at_seconds: f64,
    pub since_start_seconds: f64,
    pub methods: u64,
    pub seconds: f64,
    pub loading_seconds: f64,
}

/// One compiled body of a method.
#[derive(Serialize)]
pub struct Method<'a> {
    pub name: String,
    pub ms: f64,
    pub tier: &'a str,
    pub assembly: &'a str,
    pub at_seconds: f64,
}

/// The methods of one assembly or tier.
#[derive(Serialize)]
pub struct Group<'a> {
    pub name: &'a str,
    pub methods: u64,
    pub ms: f64,
}

/// The time that it took to find and load one assembly.
#[derive(Serialize)]
pub struct Load<'a> {
    pub name: &'a str,
    pub ms: f64,
}

pub fn jit(trace: &Trace, top: usize) -> Jit<'_> {
    let selected = (0..trace.processes.len()).filter(|&index| trace.processes[index].is_selected);
    let mut processes: Vec<_> = selected.filter_map(|index| of_process(trace, index, top)).collect();
    processes.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    Jit { processes }
}

pub fn of_process(trace: &Trace, index: usize, top: usize) -> Option<ProcessJit<'_>> {
    let process = &trace.processes[index];
    let (jit, total) = (&process.jit, process.jit.total);
    if total.compiled.count == 0 && total.loaded.count == 0 {
        return None;
    }
    let mut slowest: Vec<_> = jit.slowest.iter().filter(|method| method.nanoseconds > 0).collect();
    slowest.sort_by_key(|method| (Reverse(method.nanoseconds), method.time));
    let assemblies = jit.by_module.iter().map(|(&module, &total)| (assembly(jit, module), total));
    let tiers = jit.by_tier.iter().map(|(tier, &total)| (tier.as_str(), total));
    let loads = jit.loads.iter().map(|(name, &total)| (name.as_str(), total));
    let before_first_request = process.created.zip(trace.requests.first_start(index)).map(|(created, time)| {
        let work = jit.until(time);
        BeforeFirstRequest {
            at_seconds: seconds(time),
            since_start_seconds: seconds(time.saturating_sub(created)),
            methods: work.compiled.count,
            seconds: seconds(work.compiled.amount),
            loading_seconds: seconds(work.loaded.amount),
        }
    });
    Some(ProcessJit {
        host: &process.host,
        pid: process.pid,
        name: process.name(),
        methods: total.compiled.count,
        seconds: seconds(if jit.is_timed { total.compiled.amount } else { sampled_nanoseconds(trace, index) }),
        is_timed: jit.is_timed,
        background_seconds: seconds(total.compiled.amount.saturating_sub(total.waited_for.amount)),
        dynamic_methods: jit.dynamic_methods,
        loading_seconds: seconds(total.loaded.amount),
        before_first_request,
        slowest: slowest.into_iter().take(top).map(|compiled| method(trace, jit, compiled)).collect(),
        assemblies: groups(assemblies, top),
        tiers: groups(tiers, usize::MAX),
        loads: groups(loads, top).into_iter().map(|Group { name, ms, .. }| Load { name, ms }).collect(),
    })
}

fn sampled_nanoseconds(trace: &Trace, process: usize) -> u64 {
    let rows = trace.samples.iter().filter(|row| row.site.process as usize == process);
    sum(rows.filter(|row| row.detail.kind == CodeKind::Jit)).count.saturating_mul(trace.sample_period)
}

fn method<'a>(trace: &Trace, jit: &'a JitHistory, compiled: &'a Compiled) -> Method<'a> {
    Method {
        name: if trace.is_raw { compiled.name.to_string() } else { short_name(&compiled.name) },
        ms: ratio(compiled.nanoseconds as f64, 1e6),
        tier: tier(&compiled.name),
        assembly: assembly(jit, compiled.module),
        at_seconds: seconds(compiled.time.saturating_sub(compiled.nanoseconds)),
    }
}

fn assembly(jit: &JitHistory, module: u64) -> &str {
    jit.module_paths.get(&module).map_or(UNKNOWN_ASSEMBLY, |path| module_name(path).trim_end_matches(".dll"))
}

/// Totals of one name are added. The longest come first.
fn groups<'a>(totals: impl Iterator<Item = (&'a str, Total)>, top: usize) -> Vec<Group<'a>> {
    let mut by_name = BTreeMap::<&str, Total>::new();
    for (name, total) in totals {
        by_name.entry(name).or_default().add(total);
    }
    let mut rows = Vec::from_iter(by_name);
    rows.sort_by_key(|(_, total)| Reverse((total.amount, total.count)));
    let rows = rows.into_iter().take(top);
    rows.map(|(name, total)| Group { name, methods: total.count, ms: ratio(total.amount as f64, 1e6) }).collect()
}
