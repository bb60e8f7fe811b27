//! Each process's garbage collections, with the figures of PerfView's GCStats.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{percent, ratio, seconds};
use crate::analysis::Trace;
use crate::analysis::gc::Collection;
use crate::analysis::trace::Process;
use crate::dotnet::clr_events::{GcKind, gc_reason_name};

/// The gc view. The process that was paused longest comes first.
#[derive(Serialize)]
pub struct Gcs<'a> {
    pub processes: Vec<ProcessGcs<'a>>,
}

/// One process's GCs. A megabyte is a million bytes, as in PerfView.
#[derive(Serialize)]
pub struct ProcessGcs<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub host: &'a str,
    pub pid: u32,
    pub name: &'a str,
    pub collections: usize,
    pub background_collections: usize,
    pub total_pause_ms: f64,
    pub longest_pause_ms: f64,
    /// Of the time from the first GC to the last, as GCStats has it.
    pub pause_percent: f64,
    pub pause_percent_of_trace: f64,
    /// From the first GC to the last.
    pub allocated_mb: f64,
    pub allocation_mb_per_second: f64,
    pub largest_heap_after_mb: f64,
    pub generations: Vec<Generation>,
    pub reasons: Vec<Reason>,
    pub longest: Vec<Gc>,
    /// In time order.
    pub gcs: Vec<Gc>,
}

/// The GCs of one generation.
#[derive(Serialize)]
pub struct Generation {
    pub generation: u32,
    pub collections: usize,
    pub total_pause_ms: f64,
    pub mean_pause_ms: f64,
    pub longest_pause_ms: f64,
}

/// How many GCs had one cause.
#[derive(Serialize)]
pub struct Reason {
    pub reason: &'static str,
    pub collections: usize,
}

/// One collection.
#[derive(Serialize, Clone)]
pub struct Gc {
    pub number: u32,
    pub start_seconds: f64,
    pub generation: u32,
    pub kind: GcKind,
    pub reason: &'static str,
    pub pause_ms: f64,
    pub heap_after_mb: f64,
    /// Since the GC before.
    pub allocated_mb: f64,
}

pub fn gc(trace: &Trace, top: usize) -> Gcs<'_> {
    let mut processes: Vec<_> =
        trace.selected_processes().filter_map(|process| of_process(trace, process, top)).collect();
    processes.sort_by(|a, b| b.total_pause_ms.total_cmp(&a.total_pause_ms));
    Gcs { processes }
}

fn millions(units: f64) -> f64 {
    ratio(units, 1e6)
}

/// The part of a GC's pause that lies in the chosen time.
fn pause(trace: &Trace, gc: &Collection) -> u64 {
    gc.stops.iter().fold(0, |sum, stop| sum.saturating_add(trace.chosen.overlap(stop.clone())))
}

pub fn of_process<'a>(trace: &Trace, process: &'a Process, top: usize) -> Option<ProcessGcs<'a>> {
    let is_chosen = |gc: &Collection| trace.chosen.contains(gc.start) || pause(trace, gc) > 0;
    let all = process.gc.collections.iter().enumerate();
    let chosen: Vec<_> = all.filter(|(_, gc)| gc.is_complete && is_chosen(gc)).collect();
    let collections = || chosen.iter().map(|&(_, gc)| gc);
    let (first_index, first) = *chosen.first()?;
    let last_end = collections().filter_map(|gc| gc.heap_after).map(|(time, _)| time).max()?;

    let gcs: Vec<_> =
        chosen.iter().map(|&(index, gc)| describe(trace, gc, process.gc.allocated_before(index))).collect();
    let mut longest = gcs.clone();
    longest.sort_by(|a, b| b.pause_ms.total_cmp(&a.pause_ms));
    let longest_pause_ms = longest[0].pause_ms;
    longest.truncate(top);

    let allocated_mb = gcs.iter().map(|gc| gc.allocated_mb).sum();
    let allocating_since = match first_index.checked_sub(1) {
        Some(previous) => process.gc.collections[previous].pause_start,
        None if gcs[0].allocated_mb > 0.0 => 0,
        None => first.pause_start,
    };
    let span = trace.chosen.overlap(first.pause_start..last_end);
    let allocating_time = first.pause_start.saturating_sub(allocating_since) + span;
    let paused = collections().fold(0_u64, |sum, gc| sum.saturating_add(pause(trace, gc)));
    Some(ProcessGcs {
        host: &process.host,
        pid: process.pid,
        name: process.name(),
        collections: gcs.len(),
        background_collections: collections().filter(|gc| gc.kind == GcKind::Background).count(),
        total_pause_ms: millions(paused as f64),
        longest_pause_ms,
        pause_percent: percent(paused, span),
        pause_percent_of_trace: percent(paused, trace.covered.length()).min(100.0),
        allocated_mb: ratio(allocated_mb, 1.0),
        allocation_mb_per_second: ratio(allocated_mb, seconds(allocating_time)),
        largest_heap_after_mb: gcs.iter().map(|gc| gc.heap_after_mb).fold(0.0, f64::max),
        generations: (0..=2).map(|generation| of_generation(generation, &gcs)).collect(),
        reasons: reasons(&gcs),
        longest,
        gcs,
    })
}

fn describe(trace: &Trace, gc: &Collection, allocated: i64) -> Gc {
    Gc {
        number: gc.number,
        start_seconds: seconds(gc.start),
        generation: gc.generation,
        kind: gc.kind,
        reason: gc_reason_name(gc.reason),
        pause_ms: millions(pause(trace, gc) as f64),
        heap_after_mb: millions(gc.heap_after.map_or(0, |(_, bytes)| bytes) as f64),
        allocated_mb: millions(allocated as f64),
    }
}

fn of_generation(generation: u32, gcs: &[Gc]) -> Generation {
    let pauses = || gcs.iter().filter(|gc| gc.generation == generation).map(|gc| gc.pause_ms);
    let collections = pauses().count();
    let total_pause_ms = ratio(pauses().fold(0.0, |sum, pause| sum + pause), 1.0);
    Generation {
        generation,
        collections,
        total_pause_ms,
        mean_pause_ms: ratio(total_pause_ms, collections as f64),
        longest_pause_ms: pauses().fold(0.0, f64::max),
    }
}

fn reasons(gcs: &[Gc]) -> Vec<Reason> {
    let mut counts = BTreeMap::new();
    for gc in gcs {
        *counts.entry(gc.reason).or_default() += 1;
    }
    let mut reasons: Vec<_> = counts.into_iter().map(|(reason, collections)| Reason { reason, collections }).collect();
    reasons.sort_by_key(|reason| Reverse(reason.collections));
    reasons
}
