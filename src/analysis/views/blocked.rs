//! Time off the CPU, by kind of wait and by the application's own method.

use serde::Serialize;

use super::{method_name, percent, ranked, ratio, seconds, sum};
use crate::analysis::Trace;
use crate::analysis::trace::{Process, Row, Wait};
use crate::analysis::waiting::WaitKind;

/// One forced growth is common in a healthy pool.
const STARVED_GROWTHS: usize = 2;
/// With no event to show it, a pool counts as starved when its workers are idle for less than this
/// share of the time that they are blocked.
const STARVED_IDLE_SHARE: f64 = 0.1;

/// The blocked view.
#[derive(Serialize)]
pub struct Blocked<'a> {
    /// Summed over threads, without the idle ones.
    pub waiting_seconds: f64,
    pub idle_seconds: f64,
    pub kinds: Vec<ByKind>,
    pub methods: Vec<ByMethod<'a>>,
    /// From the runtime's events, so also in a trace without waits.
    pub contention: Vec<Contention<'a>>,
    pub starved_pools: Vec<StarvedPool<'a>>,
}

/// The waits of one kind.
#[derive(Serialize)]
pub struct ByKind {
    pub kind: WaitKind,
    pub seconds: f64,
    pub percent: f64,
    pub waits: u64,
}

/// One method's waits of one kind.
#[derive(Serialize)]
pub struct ByMethod<'a> {
    pub pid: u32,
    pub process: &'a str,
    pub method: &'a str,
    #[serde(flatten)]
    pub time: ByKind,
    pub threads: usize,
    pub mean_ms: f64,
}

/// One method's waits for locks, as the runtime reports them.
#[derive(Serialize)]
pub struct Contention<'a> {
    pub pid: u32,
    pub process: &'a str,
    pub method: &'a str,
    pub count: u64,
    pub seconds: f64,
}

/// A process whose thread pool is starved.
#[derive(Serialize)]
pub struct StarvedPool<'a> {
    pub pid: u32,
    pub process: &'a str,
    #[serde(flatten)]
    pub starvation: Starvation<'a>,
}

/// The signs of starvation, and its place.
#[derive(Serialize)]
pub struct Starvation<'a> {
    /// How often the pool grew because its workers were blocked.
    pub forced_growths: usize,
    pub most_threads: Option<u32>,
    pub mean_blocked_workers: f64,
    /// Where the workers block most.
    pub method: Option<&'a str>,
    pub wait: Option<WaitKind>,
}

pub fn blocked(trace: &Trace, top: usize) -> Blocked<'_> {
    let (idle, waits): (Vec<_>, Vec<_>) = trace.waits.iter().partition(|row| row.detail.kind == WaitKind::Idle);
    let waits = || waits.iter().copied();
    let all = sum(waits()).amount;
    let time = |kind, amount, waits| ByKind { kind, seconds: seconds(amount), percent: percent(amount, all), waits };

    let place = |row: &Row<Wait>| (row.site.process, row.site.own, row.detail.kind);
    let mut thread_counts = rustc_hash::FxHashMap::<_, usize>::default();
    for ((place, _), _) in ranked(waits(), |row| (place(row), row.site.thread)) {
        *thread_counts.entry(place).or_default() += 1;
    }
    let methods = ranked(waits(), place).into_iter().take(top).map(|(place @ (process, own, kind), total)| ByMethod {
        pid: trace.processes[process as usize].pid,
        process: trace.processes[process as usize].name(),
        method: method_name(trace, own),
        time: time(kind, total.amount, total.count),
        threads: thread_counts[&place],
        mean_ms: ratio(total.amount as f64 / 1e6, total.count as f64),
    });
    let contention = ranked(&trace.contentions, |row| (row.site.process, row.site.own)).into_iter().take(top);
    let contention = contention.map(|((process, own), total)| Contention {
        pid: trace.processes[process as usize].pid,
        process: trace.processes[process as usize].name(),
        method: method_name(trace, own),
        count: total.count,
        seconds: seconds(total.amount),
    });
    let kinds = ranked(waits(), |row| row.detail.kind).into_iter();
    Blocked {
        waiting_seconds: seconds(all),
        idle_seconds: seconds(sum(idle).amount),
        kinds: kinds.map(|(kind, total)| time(kind, total.amount, total.count)).collect(),
        methods: methods.collect(),
        contention: contention.collect(),
        starved_pools: starved_pools(trace),
    }
}

fn starved_pools(trace: &Trace) -> Vec<StarvedPool<'_>> {
    let mut waits = vec![Vec::new(); trace.processes.len()];
    for row in &trace.waits {
        waits[row.site.process as usize].push(row);
    }
    let selected = trace.processes.iter().zip(waits).filter(|(process, _)| process.is_selected);
    let pools = selected.filter_map(|(process, waits)| {
        Some(StarvedPool { pid: process.pid, process: process.name(), starvation: starvation(trace, process, &waits)? })
    });
    pools.collect()
}

/// `waits` are those of the process.
pub fn starvation<'a>(trace: &'a Trace, process: &Process, waits: &[&Row<Wait>]) -> Option<Starvation<'a>> {
    let of_kinds = |fits: fn(WaitKind) -> bool| {
        waits.iter().copied().filter(move |row| row.detail.is_on_pool && fits(row.detail.kind))
    };
    let blocked = || of_kinds(|kind| !matches!(kind, WaitKind::Idle | WaitKind::RunQueue | WaitKind::GcSuspension));
    let blocked_time = sum(blocked()).amount;
    let idle_time = sum(of_kinds(|kind| kind == WaitKind::Idle)).amount;
    let mean_blocked_workers = ratio(seconds(blocked_time), trace.seconds());
    let is_exhausted = mean_blocked_workers >= 2.0 && (idle_time as f64) < STARVED_IDLE_SHARE * blocked_time as f64;
    if process.forced_pool_sizes.len() < STARVED_GROWTHS && !is_exhausted {
        return None;
    }
    let worst = ranked(blocked(), |row| (row.site.own, row.detail.kind)).first().map(|&(place, _)| place);
    Some(Starvation {
        forced_growths: process.forced_pool_sizes.len(),
        most_threads: process.forced_pool_sizes.iter().copied().max(),
        mean_blocked_workers,
        method: worst.map(|(own, _)| method_name(trace, own)),
        wait: worst.map(|(_, kind)| kind),
    })
}
