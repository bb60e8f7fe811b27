//! The processes that the page can choose between, with their GC pauses and counters.

use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::IndexMap;
use serde::Serialize;

use super::tables::Tables;
use crate::analysis::Trace;
use crate::model::printable;

/// More pauses or points than a screen has pixels are joined.
const PAUSE_RESOLUTION: u64 = 4000;
const MAX_POINTS: usize = 2000;

/// A process, or with a baseline all of one name.
#[derive(Serialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct PageProcess {
    name: String,
    root: u32,
    pauses: Vec<(f64, f64)>,
    paused_by_slice: Vec<(u64, f64)>,
    counters: Vec<PageCounter>,
}

/// A counter's times and values.
#[derive(Serialize)]
struct PageCounter {
    name: String,
    unit: String,
    points: Vec<(f64, f64)>,
}

/// To the microsecond.
pub fn seconds(nanoseconds: u64) -> f64 {
    (nanoseconds / 1000) as f64 / 1e6
}

/// Also returns the page's number for each of the trace's processes. One that has nothing to show gets `usize::MAX`.
pub fn processes(trace: &Trace, has_weight: &[bool], tables: &mut Tables) -> (Vec<PageProcess>, Vec<usize>) {
    let mut by_root = IndexMap::<_, PageProcess>::new();
    let mut numbers = vec![usize::MAX; trace.processes.len()];
    for (index, process) in trace.processes.iter().enumerate().filter(|(_, process)| process.is_selected) {
        // These are the pauses that the gc view counts.
        let collections = process.gc.collections.iter().filter(|gc| gc.is_complete);
        let stops = collections.flat_map(|gc| &gc.stops).flat_map(|stop| trace.chosen.parts_of(stop.clone()));
        let mut pauses: Vec<_> = stops.collect();
        pauses.sort_by_key(|pause| pause.start);
        if !has_weight[index] && pauses.is_empty() && process.counters.is_empty() {
            continue;
        }

        let root = tables.root(&process.label(), process.name());
        let entry = by_root.entry(root);
        numbers[index] = entry.index();
        let shown = entry.or_default();
        let is_namesake = !shown.counters.is_empty();
        shown.root = root.0;
        shown.name = tables.stacks.frames(root).map(|frame| tables.frames[frame].name.as_str()).collect();
        shown.pauses.extend(marks(&pauses, (trace.window.end - trace.window.start) / PAUSE_RESOLUTION));
        shown.paused_by_slice.extend(paused_by_slice(trace, &pauses));
        for (counter, points) in process.counters.iter().filter(|(_, points)| !points.is_empty()) {
            let name = if is_namesake { format!("{} ({})", counter.label(), process.pid) } else { counter.label() };
            let unit = printable(&counter.unit).into_owned();
            shown.counters.push(PageCounter { name: printable(&name).into_owned(), unit, points: thinned(points) });
        }
    }
    (by_root.into_values().collect(), numbers)
}

fn marks(pauses: &[Range<u64>], resolution: u64) -> Vec<(f64, f64)> {
    let mut marks: Vec<Range<u64>> = Vec::new();
    for pause in pauses {
        match marks.last_mut() {
            Some(last) if pause.end - last.start <= resolution => last.end = last.end.max(pause.end),
            _ => marks.push(pause.clone()),
        }
    }
    marks.iter().map(|mark| (seconds(mark.start), seconds(mark.end))).collect()
}

/// A pause that crosses the edge of a slice is shared out, so that the sum over any range of slices is exact.
fn paused_by_slice(trace: &Trace, pauses: &[Range<u64>]) -> Vec<(u64, f64)> {
    let mut paused = BTreeMap::<u64, u64>::new();
    for pause in pauses {
        let mut start = pause.start.max(trace.window.start);
        while start < pause.end.min(trace.window.end) {
            let elapsed = start - trace.window.start;
            let part = (trace.slice_length - elapsed % trace.slice_length).min(pause.end - start);
            *paused.entry(elapsed / trace.slice_length).or_default() += part;
            start += part;
        }
    }
    paused.into_iter().map(|(slice, nanoseconds)| (slice, nanoseconds as f64 / 1e9)).collect()
}

/// Keeps the lowest and the highest of each run of points, so that no spike is lost.
fn thinned(points: &[(u64, f64)]) -> Vec<(f64, f64)> {
    let by_value = |a: &&(u64, f64), b: &&(u64, f64)| a.1.total_cmp(&b.1);
    let runs = points.chunks(points.len().div_ceil(MAX_POINTS / 2).max(1));
    let mut kept: Vec<_> =
        runs.flat_map(|run| [run.iter().min_by(by_value), run.iter().max_by(by_value)]).flatten().collect();
    kept.sort_by_key(|point| point.0);
    kept.dedup();
    kept.into_iter().map(|&(time, value)| (seconds(time), value)).collect()
}

#[test]
fn a_long_counter_keeps_its_spikes() {
    let mut points: Vec<_> = (0..100_000).map(|second| (second * 1_000_000_000, 5.0)).collect();
    points[777].1 = 90.0;
    points[778].1 = -1.0;
    let kept = thinned(&points);
    assert!(kept.len() <= MAX_POINTS && kept.contains(&(777.0, 90.0)) && kept.contains(&(778.0, -1.0)));
    assert_eq!(thinned(&points[..3]), [(0.0, 5.0), (1.0, 5.0), (2.0, 5.0)]);
}
