//! A process's managed heap, or its native memory, keeps growing.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::Subject;
use super::trend::{Point, Rise, steady_rise};
use crate::analysis::figures::{ratio, seconds};
use crate::analysis::gc::Collection;
use crate::analysis::trace::Process;
use crate::analysis::words::{count, counted, megabytes, number};
use crate::nettrace::vitals::MemoryUse;

const LEAST_SECONDS: f64 = 8.0;
/// A process that starts in the trace fills its caches first.
const WARM_UP_SECONDS: f64 = 10.0;
const LEAST_MANAGED_BYTES: f64 = 8e6;
/// The JIT and the C library's heaps add several megabytes under any new load.
const LEAST_NATIVE_BYTES: f64 = 16e6;
/// As shares of the size at the start. Where no full GC has shown the growth to be alive, more is asked.
const LEAST_SHARE: f64 = 0.02;
const LEAST_UNPROVEN_SHARE: f64 = 0.2;
const LEAST_TESTED_SHARE: f64 = 0.3;
const MOST_FREED_SHARE: f64 = 0.25;
/// What a thread that only waits has resident: its stack, and its share of the heaps.
const MOST_BYTES_OF_THREAD: f64 = 250e3;
/// A limit that is nearer than this puts the finding first.
const SOON_MINUTES: f64 = 60.0;

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let process = subject.process;
    // A compiler grows too, and gives it all back when it is done.
    let was_killed = process.ending.is_some_and(|ending| ending.exit.is_crash());
    if process.exited.is_some() && !was_killed && !process.is_dotnet && !subject.is_alone {
        return Vec::new();
    }
    let managed = managed_rise(subject).or_else(|| surviving_rise(subject));
    let managed_bytes = managed.map_or(0.0, |rise| rise.bytes());
    // A growing heap takes some native memory with it, for the GC's tables.
    let native = native_rise(subject).filter(|rise| rise.bytes() > managed_bytes / 2.0);
    let rises = [("managed", managed), ("native", native)];
    rises.into_iter().filter_map(|(memory, rise)| Some(describe(subject, memory, rise?))).collect()
}

/// Whether its memory keeps growing, of whatever kind.
pub fn total_rise(subject: &Subject<'_>) -> Option<Rise> {
    let rows = subject.process.vitals.memory.iter();
    notable_rise(subject, rows.map(|&(time, memory)| (time, memory.anonymous_bytes as f64)), LEAST_NATIVE_BYTES)
}

fn whole_gcs<'a>(subject: &Subject<'a>) -> impl Iterator<Item = (&'a Collection, u64, u64)> {
    let (trace, gcs) = (subject.trace, subject.process.gc.collections.iter());
    let measured = gcs.filter_map(|gc| gc.heap_after.map(|(time, bytes)| (gc, time, bytes)));
    measured.filter(|&(_, time, _)| trace.chosen.contains(time))
}

fn full_gcs(subject: &Subject<'_>, rise: &Rise) -> usize {
    whole_gcs(subject).filter(|&(gc, time, _)| gc.generation == 2 && seconds(time) > rise.from.time).count()
}

fn managed_rise(subject: &Subject<'_>) -> Option<Rise> {
    let sizes = whole_gcs(subject).map(|(_, time, bytes)| (time, bytes as f64));
    let rise = notable_rise(subject, sizes, LEAST_MANAGED_BYTES).or_else(|| rise_of_objects(subject))?;
    let is_large = full_gcs(subject, &rise) > 0 || rise.bytes() >= LEAST_UNPROVEN_SHARE * rise.from.bytes;
    // When the GCs stop, so has the allocating.
    let end = seconds(subject.process.exited.unwrap_or(u64::MAX).min(subject.trace.window.end));
    let interval = rise.seconds() / whole_gcs(subject).count() as f64;
    let goes_on = end - rise.to.time <= (rise.seconds() / 4.0).max(2.0 * interval);
    (is_large && goes_on).then_some(rise)
}

/// A GC that does not compact leaves gaps, so a leak's heap can jump and then stand still while they fill. Garbage
/// fills them too, but then the heap does not grow.
fn rise_of_objects(subject: &Subject<'_>) -> Option<Rise> {
    let objects = whole_gcs(subject).filter_map(|(gc, time, _)| Some((time, gc.objects_after()? as f64)));
    let rise = notable_rise(subject, objects, LEAST_MANAGED_BYTES)?;
    let (_, _, first) = whole_gcs(subject).find(|&(_, time, _)| seconds(time) >= rise.from.time)?;
    let (_, _, last) = whole_gcs(subject).last()?;
    (last.saturating_sub(first) as f64 >= rise.bytes() / 2.0).then_some(rise)
}

/// A GC that frees nothing waits longer for the next, so a leak can have too few for a curve. Then the heap's own size
/// serves, if the GCs of a good part of its rise freed little of it.
fn surviving_rise(subject: &Subject<'_>) -> Option<Rise> {
    let rows = subject.process.vitals.memory.iter();
    let sizes = rows.filter_map(|&(time, memory)| Some((time, memory.managed_bytes? as f64)));
    let rise = notable_rise(subject, sizes, LEAST_MANAGED_BYTES)?;
    let mut freed = 0;
    let mut tested_share = 0.0;
    for (gc, time, after) in whole_gcs(subject).filter(|&(_, time, _)| seconds(time) > rise.from.time) {
        freed = gc.heap_before()?.saturating_sub(after).saturating_add(freed);
        tested_share = ((seconds(time) - rise.from.time) / rise.seconds()).min(1.0);
    }
    let has_survived =
        tested_share >= LEAST_TESTED_SHARE && freed as f64 <= MOST_FREED_SHARE * tested_share * rise.bytes();
    (has_survived && rise.bytes() >= LEAST_UNPROVEN_SHARE * rise.from.bytes).then_some(rise)
}

fn native_rise(subject: &Subject<'_>) -> Option<Rise> {
    let process = subject.process;
    let rows = &process.vitals.memory;
    if !process.is_dotnet {
        return total_rise(subject);
    }
    // The GC can give back memory that it never touched, which would look like growth beside it.
    total_rise(subject)?;
    if rows.iter().all(|(_, memory)| memory.managed_bytes.is_none()) {
        return notable_rise(subject, beside_largest_heap(process).into_iter(), LEAST_NATIVE_BYTES);
    }
    let rise = notable_rise(subject, beside_peak(rows), LEAST_NATIVE_BYTES)?;
    // A heap with untouched pages can be larger than all that is resident, and then it is those that are being used.
    let rows_of_rise = rows.iter().filter(|&&(time, _)| seconds(time) >= rise.from.time);
    let beside_heap = rows_of_rise.filter_map(|(_, it)| Some(it.anonymous_bytes.saturating_sub(it.managed_bytes?)));
    let gained = beside_heap.clone().next_back()? - beside_heap.min()?;
    (gained as f64 >= rise.bytes() / 2.0).then_some(rise)
}

/// The memory beyond the most that the heap has had: the GC keeps what it frees for a while.
fn beside_peak(rows: &[(u64, MemoryUse)]) -> impl Iterator<Item = (u64, f64)> {
    let mut peak = 0;
    rows.iter().filter_map(move |&(time, memory)| {
        peak = peak.max(memory.managed_bytes?);
        Some((time, memory.anonymous_bytes as f64 - peak as f64))
    })
}

/// Where the GC's share was not recorded: at each GC, the memory beyond the largest size that the heap has had.
fn beside_largest_heap(process: &Process) -> Vec<(u64, f64)> {
    let rows = &process.vitals.memory;
    let mut largest = 0;
    let mut points = Vec::new();
    for gc in &process.gc.collections {
        let Some(before) = gc.heap_before() else { continue };
        largest = largest.max(before);
        // Between a GC and the next row, the heap only fills what it has just freed.
        if let Some((_, memory)) = rows.get(rows.partition_point(|&(time, _)| time < gc.start)) {
            points.push((gc.start, memory.anonymous_bytes as f64 - largest as f64));
        }
    }
    points
}

fn notable_rise(subject: &Subject<'_>, sizes: impl Iterator<Item = (u64, f64)>, least_bytes: f64) -> Option<Rise> {
    let warm = subject.process.created.map_or(0.0, |time| seconds(time) + WARM_UP_SECONDS);
    let points = sizes.map(|(time, bytes)| Point { time: seconds(time), bytes });
    let mut points: Vec<_> = points.filter(|point| point.time >= warm).collect();
    points.sort_by(|a, b| a.time.total_cmp(&b.time));
    let rise = steady_rise(&points)?;
    (rise.seconds() >= LEAST_SECONDS && rise.bytes() >= least_bytes.max(LEAST_SHARE * rise.from.bytes)).then_some(rise)
}

fn describe<'a>(subject: &Subject<'a>, memory: &'static str, rise: Rise) -> Finding<'a> {
    let (process, per_minute) = (subject.process, 60.0 * rise.bytes() / rise.seconds());
    let (what, proof, next) = if memory == "managed" {
        let proof = match full_gcs(subject, &rise) {
            0 => ", though no full GC ran that could show it to be alive".to_owned(),
            full => format!(" and through {}", counted(full, "full GC")),
        };
        ("managed heap", proof, heap_command(subject))
    } else if let Some([before, after]) = new_threads(process, &rise) {
        let proof = format!(", while its threads rose from {} to {}", count(before), count(after));
        ("native memory", proof, format!("sudo ucollect stacks -p {}", process.pid))
    } else {
        let proof = if process.is_dotnet { ", outside the managed heap" } else { "" };
        let faults =
            format!("sudo ucollect -p {} --perf-events exceptions:page_fault_user --duration 10s", process.pid);
        ("native memory", proof.to_owned(), faults)
    };
    let last = process.vitals.memory.last().filter(|_| process.exited.is_none());
    let minutes_left =
        last.and_then(|(_, it)| Some(it.limit_bytes?.saturating_sub(it.anonymous_bytes) as f64 / per_minute));
    let minutes_left = minutes_left.filter(|&minutes| minutes < SOON_MINUTES);
    let outlook =
        minutes_left.map(|minutes| format!("; at that rate it meets its limit in {} min", number(minutes.ceil())));
    let text = format!(
        "keeps growing: its {what} gains {} a minute, by {} in {} s{proof}{}",
        megabytes(per_minute),
        megabytes(rise.bytes()),
        number(rise.seconds()),
        outlook.unwrap_or_default()
    );
    let fields = json!({ "memory": memory, "mb_per_minute": ratio(per_minute, 1e6) });
    let rank = if minutes_left.is_some() { Rank::Limited } else { Rank::Cause };
    // Above the GC pauses that it brings.
    let impact = 0.5 + ratio(rise.bytes(), rise.to.bytes.max(rise.bytes())) / 2.0;
    Finding { impact, ..subject.finding("memory-growth", rank, &text, next, fields) }
}

/// Its threads at the start and the end of the rise, if the new ones can account for that.
fn new_threads(process: &Process, rise: &Rise) -> Option<[u64; 2]> {
    let (_, first) = process.vitals.memory.iter().find(|&&(time, _)| seconds(time) >= rise.from.time)?;
    let (_, last) = process.vitals.memory.last()?;
    let added = last.threads.checked_sub(first.threads)?;
    (added as f64 * MOST_BYTES_OF_THREAD >= rise.bytes()).then_some([first.threads, last.threads])
}

/// Two snapshots name what grows, and what holds it.
fn heap_command(subject: &Subject<'_>) -> String {
    if subject.process.exited.is_some() {
        return subject.report(if subject.trace.allocations.is_empty() { "gc" } else { "alloc" });
    }
    let snapshot = format!("sudo ucollect heap -p {} -o", subject.process.pid);
    format!("{snapshot} a.gcdump; sleep 60; {snapshot} b.gcdump; ucollect report b.gcdump --baseline a.gcdump")
}
