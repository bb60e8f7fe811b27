//! What grew and what shrank between two traces.
//!
//! Everything is compared as a rate and by name, since two traces differ in length and in PIDs.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{alloc, blocked, counters, cpu, events, exceptions, gc, ratio, summary};
use crate::analysis::{SampleKind, Trace};

const ALL: usize = usize::MAX;

/// One table's values, by name.
pub struct Measures {
    title: &'static str,
    unit: &'static str,
    values: BTreeMap<String, f64>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub baseline_seconds: f64,
    pub tables: Vec<Changes>,
}

#[derive(Serialize)]
pub struct Changes {
    pub title: &'static str,
    pub unit: &'static str,
    pub grew: Vec<Change>,
    pub shrank: Vec<Change>,
}

#[derive(Serialize)]
pub struct Change {
    pub name: String,
    pub before: f64,
    pub after: f64,
    pub change: f64,
}

pub fn compare(before: &Trace, after: &Trace, measure: impl Fn(&Trace) -> Vec<Measures>, top: usize) -> Comparison {
    let tables = measure(before).into_iter().zip(measure(after)).map(|(before, after)| changes(before, after, top));
    Comparison { baseline_seconds: before.seconds(), tables: tables.collect() }
}

fn changes(before: Measures, after: Measures, top: usize) -> Changes {
    let mut pairs = BTreeMap::<String, (f64, f64)>::new();
    before.values.into_iter().for_each(|(name, value)| pairs.entry(name).or_default().0 = ratio(value, 1.0));
    after.values.into_iter().for_each(|(name, value)| pairs.entry(name).or_default().1 = ratio(value, 1.0));
    let mut all: Vec<_> = pairs
        .into_iter()
        .map(|(name, (before, after))| Change { name, before, after, change: ratio(after - before, 1.0) })
        .collect();
    all.retain(|row| row.change != 0.0);
    all.sort_by(|a, b| b.change.abs().total_cmp(&a.change.abs()));
    let (mut grew, mut shrank): (Vec<_>, Vec<_>) = all.into_iter().partition(|row| row.change > 0.0);
    grew.truncate(top);
    shrank.truncate(top);
    Changes { title: after.title, unit: after.unit, grew, shrank }
}

/// Values of one name are added, then all are multiplied by `scale`.
fn table<N: Into<String>>(
    title: &'static str,
    unit: &'static str,
    scale: f64,
    rows: impl Iterator<Item = (N, f64)>,
) -> Measures {
    let mut values = BTreeMap::new();
    rows.for_each(|(name, value)| *values.entry(name.into()).or_default() += value * scale);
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
        100.0 * per(trace.sampled_seconds()),
        rows.map(|(name, samples)| (name, cpu::sampled_seconds(trace, samples))),
    )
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
    let (view, scale) = (blocked::blocked(trace, ALL), per(trace.sampled_seconds()));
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
