//! Sampled allocations by type and by call site, with the large object heap apart.

use serde::Serialize;

use super::{method_name, percent, ranked, ratio, sum};
use crate::analysis::Trace;
use crate::analysis::trace::{Allocated, Row};
use crate::dotnet::clr_events::ObjectHeap;

/// The alloc view.
#[derive(Serialize)]
pub struct Allocations<'a> {
    pub bytes: u64,
    pub samples: u64,
    pub bytes_per_second: f64,
    /// Some samples name only the object that happened to cross a threshold, which favours large ones.
    pub is_estimate: bool,
    /// With the pinned objects.
    pub small_objects: Heap<'a>,
    pub large_objects: Heap<'a>,
}

/// What was allocated on one heap.
#[derive(Serialize)]
pub struct Heap<'a> {
    pub bytes: u64,
    pub types: Vec<ByType<'a>>,
    pub sites: Vec<BySite<'a>>,
}

/// The bytes of one type. Percentages are of both heaps together.
#[derive(Serialize)]
pub struct ByType<'a> {
    #[serde(rename = "type")]
    pub type_name: &'a str,
    pub bytes: u64,
    pub percent: f64,
}

/// What one method allocated.
#[derive(Serialize)]
pub struct BySite<'a> {
    /// The application's method that is nearest to the allocation, or else the allocating method.
    pub method: &'a str,
    pub commonest_type: &'a str,
    pub bytes: u64,
    pub percent: f64,
}

pub fn alloc(trace: &Trace, top: usize) -> Allocations<'_> {
    let all = sum(&trace.allocations);
    let (large, small): (Vec<_>, Vec<_>) =
        trace.allocations.iter().partition(|row| row.detail.heap == ObjectHeap::Large);
    Allocations {
        bytes: all.amount,
        samples: all.count,
        bytes_per_second: ratio(all.amount as f64, trace.seconds()),
        is_estimate: trace.allocations.iter().any(|row| !row.detail.is_random),
        small_objects: heap(trace, &small, all.amount, top),
        large_objects: heap(trace, &large, all.amount, top),
    }
}

fn heap<'a>(trace: &'a Trace, rows: &[&'a Row<Allocated>], all_bytes: u64, top: usize) -> Heap<'a> {
    let rows = || rows.iter().copied();
    let site = |row: &Row<Allocated>| row.site.own.or_else(|| trace.leaf(row.site.stack));
    let pairs = ranked(rows(), |row| (site(row), row.detail.type_name));
    let commonest_types: rustc_hash::FxHashMap<_, _> = pairs.into_iter().rev().map(|(pair, _)| pair).collect();

    let types = ranked(rows(), |row| row.detail.type_name).into_iter().take(top).map(|(type_name, total)| ByType {
        type_name: trace.text(type_name),
        bytes: total.amount,
        percent: percent(total.amount, all_bytes),
    });
    let sites = ranked(rows(), site).into_iter().take(top).map(|(method, total)| BySite {
        method: method_name(trace, method),
        commonest_type: trace.text(commonest_types[&method]),
        bytes: total.amount,
        percent: percent(total.amount, all_bytes),
    });
    Heap { bytes: sum(rows()).amount, types: types.collect(), sites: sites.collect() }
}
