//! When things happened in a trace whose totals are kept apart by time.

use std::ops::Range;

use crate::analysis::trace::Trace;

const MAX_COLUMNS: u64 = 64;
/// Something happened in a span if that holds this share of it, in at most [`MAX_SHARE_OF_TIME`].
const BULK: f64 = 0.9;
const MAX_SHARE_OF_TIME: f64 = 0.6;

/// One column of the chart of CPU over time.
#[derive(Debug, PartialEq)]
pub struct Column {
    pub span: Range<u64>,
    /// How many CPUs were busy, or `None` if nothing was recorded then.
    pub cpus: Option<f64>,
}

/// Empty if the trace has no time slices, or no samples.
pub fn cpu_columns(trace: &Trace) -> Vec<Column> {
    let slices = slice_count(trace);
    if slices < 2 || trace.samples.is_empty() {
        return Vec::new();
    }
    let slices_per_column = slices.div_ceil(MAX_COLUMNS);
    let mut samples = vec![0_u64; slices.div_ceil(slices_per_column) as usize];
    let last = samples.len() - 1;
    for row in &trace.samples {
        samples[(usize::from(row.site.slice) / slices_per_column as usize).min(last)] += row.total.count;
    }
    let columns = samples.into_iter().zip(0..).map(|(count, index)| {
        let span = span_of(trace, index * slices_per_column..(index + 1) * slices_per_column);
        let recorded = trace.covered.overlap(span.clone());
        // One sample in a sliver of time would look like a spike.
        let time = recorded.max(trace.sample_period.saturating_mul(4)) as f64;
        Column { span, cpus: (recorded > 0).then(|| count as f64 * trace.sample_period as f64 / time) }
    });
    columns.collect()
}

/// The shortest span that holds nearly all of some weights by time slice. `None` if they are spread over the trace.
pub fn busiest_span(trace: &Trace, weights: impl Iterator<Item = (u16, u64)>) -> Option<Range<u64>> {
    let mut by_slice = vec![0.0; slice_count(trace) as usize];
    let last = by_slice.len().checked_sub(1)?;
    for (slice, weight) in weights {
        by_slice[usize::from(slice).min(last)] += weight as f64;
    }
    let slices = shortest_bulk(&by_slice)?;
    let span = span_of(trace, slices.start as u64..slices.end as u64);
    let is_brief = trace.covered.overlap(span.clone()) as f64 <= MAX_SHARE_OF_TIME * trace.covered.length() as f64;
    is_brief.then_some(span)
}

fn slice_count(trace: &Trace) -> u64 {
    // A rundown or a closing note can lie far behind the last row that has a slice.
    (trace.window.end - trace.window.start).div_ceil(trace.slice_length).min(u16::MAX.into())
}

fn span_of(trace: &Trace, slices: Range<u64>) -> Range<u64> {
    let start = |slice: u64| trace.window.start.saturating_add(slice.saturating_mul(trace.slice_length));
    start(slices.start)..start(slices.end).min(trace.window.end)
}

/// Weights that go on at either edge are taken in too, so that an even burst is shown from its start to its end.
fn shortest_bulk(weights: &[f64]) -> Option<Range<usize>> {
    let needed = BULK * weights.iter().sum::<f64>();
    let mut best: Option<Range<usize>> = None;
    let mut start = 0;
    let mut sum = 0.0;
    for (index, weight) in weights.iter().enumerate().filter(|_| needed > 0.0) {
        sum += weight;
        while sum - weights[start] >= needed {
            sum -= weights[start];
            start += 1;
        }
        if sum >= needed && best.as_ref().is_none_or(|best| index + 1 - start < best.len()) {
            best = Some(start..index + 1);
        }
    }
    let best = best?;
    let is_busy = |weight: &&f64| **weight >= needed / best.len() as f64 / 4.0;
    let before = weights[..best.start].iter().rev().take_while(is_busy).count();
    let after = weights[best.end..].iter().take_while(is_busy).count();
    Some(best.start - before..best.end + after)
}

#[test]
fn a_burst_is_found_whole_among_stray_events() {
    let mut weights = vec![0.0; 100];
    assert_eq!(shortest_bulk(&weights), None);
    weights[40..70].fill(10.0);
    weights[3] = 5.0;
    weights[90] = 5.0;
    assert_eq!(shortest_bulk(&weights), Some(40..70));
}
