//! What grew and what shrank between two traces.
//!
//! Everything is compared as a rate and by name, since two traces differ in length and in PIDs.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{alloc, blocked, counters, cpu, events, exceptions, gc, jit, ratio, requests, summary};
use crate::analysis::{SampleKind, Trace};

const ALL: usize = usize::MAX;

/// One table's values, by name.
pub struct Measures {
    title: &'static str,
    unit: &'static str,
    values: BTreeMap<String, f64>,
}

/// A view of two traces.
#[derive(Serialize)]
pub struct Comparison {
    pub baseline_seconds: f64,
    pub tables: Vec<Changes>,
}

/// One table of it. The largest changes come first.
#[derive(Serialize)]
pub struct Changes {
    pub title: &'static str,
    pub unit: &'static str,
    pub grew: Vec<Change>,
    pub shrank: Vec<Change>,
}

/// One name's value in the baseline and now.
#[derive(Serialize)]
pub struct Change {
    pub name: String,
    pub before: f64,
    pub after: f64,
    pub change: f64,
    /// Half the width of the change's 95% interval, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_significant: Option<bool>,
}

impl Change {
    pub fn new(name: String, before: f64, after: f64) -> Change {
        let (before, after) = (ratio(before, 1.0), ratio(after, 1.0));
        Change { name, before, after, change: ratio(after - before, 1.0), error: None, is_significant: None }
    }
}

impl Changes {
    /// Keeps the `top` largest changes of each direction.
    pub fn new(title: &'static str, unit: &'static str, mut rows: Vec<Change>, top: usize) -> Changes {
        rows.retain(|row| row.change != 0.0);
        rows.sort_by(|a, b| b.change.abs().total_cmp(&a.change.abs()));
        let (mut grew, mut shrank): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.change > 0.0);
        grew.truncate(top);
        shrank.truncate(top);
        Changes { title, unit, grew, shrank }
    }
}

pub fn compare(before: &Trace, after: &Trace, measure: impl Fn(&Trace) -> Vec<Measures>, top: usize) -> Comparison {
    let tables = measure(before).into_iter().zip(measure(after)).map(|(before, after)| changes(before, after, top));
    Comparison { baseline_seconds: before.seconds(), tables: tables.collect() }
}

fn changes(before: Measures, after: Measures, top: usize) -> Changes {
    let mut pairs = BTreeMap::<String, (f64, f64)>::new();
    for (name, value) in before.values {
        pairs.entry(name).or_default().0 = value;
    }
    for (name, value) in after.values {
        pairs.entry(name).or_default().1 = value;
    }
    let rows = pairs.into_iter().map(|(name, (before, after))| Change::new(name, before, after));
    Changes::new(after.title, after.unit, rows.collect(), top)
}

/// Values of one name are added, then all are multiplied by `scale`.
fn table<N: Into<String>>(
    title: &'static str,
    unit: &'static str,
    scale: f64,
    rows: impl Iterator<Item = (N, f64)>,
) -> Measures {
    let mut values = BTreeMap::new();
    for (name, value) in rows {
        *values.entry(name.into()).or_default() += value * scale;
    }
    Measures { title, unit, values }
}

fn per(seconds: f64) -> f64 {
    if seconds > 0.0 { 1.0 / seconds } else { 0.0 }
}

fn sample_table<N: Into<String>>(trace: &Trace, title: &'static str, rows: impl Iterator<Item = (N, u64)>) -> Measures {
    let unit = if trace.sample_kind == SampleKind::Cpu { "% of one CPU" } else { "% of one thread" };
    table(
        title,
        unit,
        100.0 * per(trace.seconds()),
        rows.map(|(name, samples)| (name, cpu::sampled_seconds(trace, samples))),
    )
}

pub fn of_requests(trace: &Trace) -> Vec<Measures> {
    let routes = requests::requests(trace, ALL).routes;
    let column = |title, unit, scale, value: fn(&requests::RouteRow<'_>) -> f64| {
        let rows = routes.iter().map(|row| (format!("{} {} of {}", row.verb, row.route, row.process), value(row)));
        table(title, unit, scale, rows)
    };
    vec![
        column("median by route", "ms", 1.0, |row| row.p50_ms),
        column("99th percentile by route", "ms", 1.0, |row| row.p99_ms),
        column("requests by route", "a second", per(trace.seconds()), |row| row.count as f64),
    ]
}

pub fn of_summary(trace: &Trace) -> Vec<Measures> {
    let processes = summary::summary(trace, ALL).processes;
    let shares = |pick: for<'b, 'a> fn(&'b summary::Busy<'a>) -> &'b [summary::Share<'a>]| {
        processes.iter().flat_map(pick).map(|share| (share.name.clone(), share.samples))
    };
    vec![
        sample_table(trace, "processes", processes.iter().map(|process| (process.name, process.samples))),
        sample_table(trace, "own code, with what it calls", shares(|process| &process.own_code)),
        sample_table(trace, "hottest functions", shares(|process| &process.hottest)),
    ]
}

pub fn of_cpu(trace: &Trace) -> Vec<Measures> {
    let functions = cpu::functions(trace, ALL);
    vec![
        sample_table(trace, "exclusive", functions.exclusive.iter().map(|row| (row.name, row.exclusive_samples))),
        sample_table(trace, "inclusive", functions.inclusive.iter().map(|row| (row.name, row.inclusive_samples))),
    ]
}

pub fn of_gc(trace: &Trace) -> Vec<Measures> {
    let processes = gc::gc(trace, 0).processes;
    let by_process =
        |value: fn(&gc::ProcessGcs<'_>) -> f64| processes.iter().map(move |process| (process.name, value(process)));
    let generations = processes.iter().flat_map(|process| {
        process
            .generations
            .iter()
            .map(|it| (format!("{}, generation {}", process.name, it.generation), it.collections as f64))
    });
    vec![
        table("time paused", "% of the trace", 1.0, by_process(|process| process.pause_percent_of_trace)),
        table("collections", "a second", per(trace.seconds()), generations),
        table("allocation rate", "MB a second", 1.0, by_process(|process| process.allocation_mb_per_second)),
        table("largest heap after a GC", "MB", 1.0, by_process(|process| process.largest_heap_after_mb)),
    ]
}

pub fn of_alloc(trace: &Trace) -> Vec<Measures> {
    let (view, scale) = (alloc::alloc(trace, ALL), per(trace.seconds()) / 1e6);
    let heaps = || [&view.small_objects, &view.large_objects].into_iter();
    vec![
        table(
            "types",
            "MB a second",
            scale,
            heaps().flat_map(|heap| &heap.types).map(|row| (row.type_name, row.bytes as f64)),
        ),
        table(
            "call sites",
            "MB a second",
            scale,
            heaps().flat_map(|heap| &heap.sites).map(|row| (row.method, row.bytes as f64)),
        ),
    ]
}

pub fn of_exceptions(trace: &Trace) -> Vec<Measures> {
    let (view, scale) = (exceptions::exceptions(trace, ALL), per(trace.seconds()));
    vec![
        table("types", "a second", scale, view.types.iter().map(|row| (row.type_name, row.count as f64))),
        table(
            "methods",
            "a second",
            scale,
            view.methods.iter().filter_map(|row| Some((row.method?, row.count as f64))),
        ),
    ]
}

pub fn of_events(trace: &Trace, patterns: &[String]) -> Vec<Measures> {
    let events = events::event_counts(trace, patterns, ALL).events;
    vec![table(
        "events",
        "a second",
        1.0,
        events.iter().map(|row| (format!("{}/{}", row.provider, row.name), row.per_second)),
    )]
}

pub fn of_blocked(trace: &Trace) -> Vec<Measures> {
    let (view, scale) = (blocked::blocked(trace, ALL), per(trace.seconds()));
    let methods =
        view.methods.iter().map(|row| (format!("{} ({})", row.method, row.time.kind.label()), row.time.seconds));
    vec![
        table("kinds of wait", "threads waiting", scale, view.kinds.iter().map(|row| (row.kind.label(), row.seconds))),
        table("methods", "threads waiting", scale, methods),
    ]
}

pub fn of_counters(trace: &Trace) -> Vec<Measures> {
    let all = counters::counters(trace).counters;
    vec![table(
        "counters",
        "mean",
        1.0,
        all.iter().map(|series| (format!("{}: {}", series.process, series.counter.label()), series.mean)),
    )]
}

/// Not rates: start-up costs the same, however long the process then runs.
pub fn of_jit(trace: &Trace) -> Vec<Measures> {
    let processes = jit::jit(trace, ALL).processes;
    let assemblies = processes.iter().flat_map(|process| &process.assemblies);
    let methods = processes.iter().flat_map(|process| &process.slowest);
    vec![
        table("compiling", "ms", 1000.0, processes.iter().map(|process| (process.name, process.seconds))),
        table("assemblies", "ms", 1.0, assemblies.map(|row| (row.name, row.ms))),
        table("methods", "ms", 1.0, methods.map(|row| (row.name.clone(), row.ms))),
    ]
}
