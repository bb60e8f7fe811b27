//! What one operation costs, and how that changed since a baseline, each with its 95% error.
//!
//! The error is the larger of two: that of counting samples, and the spread between the trace's stretches of time,
//! which also shows operations that differ and a machine that drifts.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::baseline::{Change, Changes};
use super::cpu::start_up_frames;
use super::tree::Weight;
use super::{method_name, ratio};
use crate::analysis::load::PER_REQUEST;
use crate::analysis::trace::Row;
use crate::analysis::{CodeKind, SampleKind, Trace, WaitKind};

/// The trace is cut into so many stretches, each with about as many operations.
const BATCHES: usize = 20;
/// With fewer in a stretch, the operations that straddle its ends would make most of the spread.
const LEAST_OPERATIONS_A_BATCH: f64 = 5.0;
const Z_95: f64 = 1.96;

/// `--per` names nothing that can be counted.
#[derive(Debug, thiserror::Error)]
pub enum OperationError {
    #[error("no request ends in it\nfix: record with --profile requests, while the service has load")]
    NoRequests,
    #[error("it has no event `{0}`\nfix: take a name from its `events` view, and record with --providers NAME")]
    NoEvents(String),
    #[error("`{wanted}` fits several of its events: {}\nfix: give one of these", .found.join(", "))]
    Ambiguous { wanted: String, found: Vec<String> },
}

/// What a trace's costs are divided by.
pub struct Operations {
    pub count: f64,
    /// By time slice.
    batch_of_slice: Vec<usize>,
    by_batch: Vec<f64>,
}

/// The cost of one operation.
#[derive(Serialize)]
pub struct Costs {
    pub operations: f64,
    pub tables: Vec<CostTable>,
}

/// The largest come first.
#[derive(Serialize)]
pub struct CostTable {
    pub title: &'static str,
    pub unit: &'static str,
    /// Of all its rows, listed or not.
    pub total: Cost,
    pub rows: Vec<Cost>,
}

/// One name's share of an operation.
#[derive(Serialize, Clone, Default)]
pub struct Cost {
    pub name: String,
    pub value: f64,
    pub error: f64,
}

/// The costs of two traces.
#[derive(Serialize)]
pub struct CostChanges {
    pub baseline_seconds: f64,
    pub baseline_operations: f64,
    pub operations: f64,
    /// One row for each unit.
    pub totals: Vec<Change>,
    pub tables: Vec<Changes>,
}

impl Operations {
    /// The events or requests that the trace was read with. `wanted` is their name as it was typed.
    pub fn of(trace: &Trace, wanted: &str) -> Result<Operations, OperationError> {
        let names: BTreeSet<_> = trace.operations.iter().map(|row| trace.text(row.detail).to_owned()).collect();
        match names.len() {
            0 if wanted.trim().to_lowercase().starts_with(PER_REQUEST) && !wanted.contains('/') => {
                Err(OperationError::NoRequests)
            }
            0 => Err(OperationError::NoEvents(wanted.to_owned())),
            1 => {
                let mut by_slice = vec![0.0; slice_count(trace)];
                for row in &trace.operations {
                    by_slice[usize::from(row.site.slice)] += row.total.count as f64;
                }
                Ok(Operations::in_batches(&by_slice, LEAST_OPERATIONS_A_BATCH))
            }
            _ => Err(OperationError::Ambiguous { wanted: wanted.to_owned(), found: Vec::from_iter(names) }),
        }
    }

    /// Takes each second for an operation, which gives rates.
    pub fn seconds(trace: &Trace) -> Operations {
        let start = |slice: usize| trace.window.start.saturating_add(trace.slice_length.saturating_mul(slice as u64));
        let slices = (0..slice_count(trace)).map(|slice| trace.covered.overlap(start(slice)..start(slice + 1)));
        Operations::in_batches(&Vec::from_iter(slices.map(|nanoseconds| nanoseconds as f64 / 1e9)), 0.1)
    }

    fn in_batches(by_slice: &[f64], least: f64) -> Operations {
        let count: f64 = by_slice.iter().sum();
        let share = (count / BATCHES as f64).max(least);
        let mut by_batch = vec![0.0];
        let mut batch_of_slice = Vec::new();
        let mut left = count;
        for &operations in by_slice {
            if by_batch[by_batch.len() - 1] >= share && left >= share / 2.0 {
                by_batch.push(0.0);
            }
            let batch = by_batch.len() - 1;
            by_batch[batch] += operations;
            batch_of_slice.push(batch);
            left -= operations;
        }
        Operations { count, batch_of_slice, by_batch }
    }
}

fn slice_count(trace: &Trace) -> usize {
    ((trace.window.end - trace.window.start) / trace.slice_length).min(u16::MAX.into()) as usize + 1
}

/// The amounts of one name.
struct Sum {
    by_batch: Vec<f64>,
    /// The variance of the total, were its events independent of each other.
    counting_variance: f64,
}

/// A table in the making.
struct Table<'a> {
    operations: &'a Operations,
    /// From a row's amount to the unit.
    scale: f64,
    total: Sum,
    sums: BTreeMap<String, Sum>,
}

impl Sum {
    fn new(operations: &Operations) -> Sum {
        Sum { by_batch: vec![0.0; operations.by_batch.len()], counting_variance: 0.0 }
    }

    fn add(&mut self, batch: usize, count: u64, amount: f64) {
        self.by_batch[batch] += amount;
        self.counting_variance += amount * amount / count.max(1) as f64;
    }

    fn cost(&self, name: String, operations: &Operations) -> Cost {
        let value = self.by_batch.iter().sum::<f64>() / operations.count;
        let residuals = self.by_batch.iter().zip(&operations.by_batch).map(|(amount, count)| amount - value * count);
        let freedom = (self.by_batch.len() - 1) as f64;
        let spread = if freedom > 0.0 {
            // Close to Student's t.
            let t = Z_95 + 2.4 / freedom + 8.4 / freedom.powi(3);
            t * (residuals.map(|it| it * it).sum::<f64>() * (freedom + 1.0) / freedom).sqrt()
        } else {
            0.0
        };
        let error = spread.max(Z_95 * self.counting_variance.sqrt());
        Cost { name, value: ratio(value, 1.0), error: ratio(error, operations.count) }
    }
}

impl Table<'_> {
    /// The row counts once towards the total, and once for each of its names.
    fn add<'n, T>(&mut self, row: &Row<T>, names: impl IntoIterator<Item = &'n str>) {
        let last_batch = self.operations.by_batch.len() - 1;
        let batch = self.operations.batch_of_slice.get(usize::from(row.site.slice)).copied().unwrap_or(last_batch);
        // Samples and exceptions have no amount.
        let amount = self.scale * if row.total.amount == 0 { row.total.count } else { row.total.amount } as f64;
        self.total.add(batch, row.total.count, amount);
        for name in names {
            if !self.sums.contains_key(name) {
                self.sums.insert(name.to_owned(), Sum::new(self.operations));
            }
            if let Some(sum) = self.sums.get_mut(name) {
                sum.add(batch, row.total.count, amount);
            }
        }
    }
}

/// The tables of one view, or with no `weight` one table for each thing that the trace has.
pub fn costs(trace: &Trace, operations: &Operations, weight: Option<Weight>, top: usize) -> Costs {
    let own = |row_own| [method_name(trace, row_own)];
    let name = |frame| trace.frame(frame).name.as_str();
    let waits = || trace.waits.iter().filter(|row| row.detail.kind != WaitKind::Idle);
    let mut tables = Vec::new();
    let mut table = |title, weight, fill: &dyn Fn(&mut Table<'_>)| {
        let (unit, scale) = unit(trace, weight);
        let mut table = Table { operations, scale, total: Sum::new(operations), sums: BTreeMap::new() };
        fill(&mut table);
        let mut rows: Vec<_> = table.sums.into_iter().map(|(name, sum)| sum.cost(name, operations)).collect();
        rows.sort_by(|a, b| b.value.total_cmp(&a.value));
        rows.truncate(top);
        tables.push(CostTable { title, unit, total: table.total.cost(unit.to_owned(), operations), rows });
    };
    match weight {
        Some(weight @ Weight::Samples) => {
            table("exclusive", weight, &|it| it.add_all(&trace.samples, |row| trace.leaf(row.site.stack).map(name)));
            let is_start_up = start_up_frames(trace);
            let is_shown = |frame: &_| trace.frame(*frame).kind != CodeKind::Label && !is_start_up[frame.0 as usize];
            let on_stack = |stack| BTreeSet::from_iter(trace.code_frames(stack).filter(is_shown).map(name));
            table("inclusive", weight, &|it| it.add_all(&trace.samples, |row| on_stack(row.site.stack)));
        }
        Some(weight @ Weight::Bytes) => {
            table("types", weight, &|it| it.add_all(&trace.allocations, |row| [trace.text(row.detail.type_name)]));
            table("call sites", weight, &|it| it.add_all(&trace.allocations, |row| own(row.site.own)));
        }
        Some(weight @ Weight::Exceptions) => {
            table("types", weight, &|it| it.add_all(&trace.exceptions, |row| [trace.text(row.detail.type_name)]));
            table("methods", weight, &|it| it.add_all(&trace.exceptions, |row| own(row.site.own)));
        }
        Some(weight @ Weight::Waiting) => {
            table("kinds of wait", weight, &|it| it.add_all(waits(), |row| [row.detail.kind.label()]));
            table("methods", weight, &|it| it.add_all(waits(), |row| own(row.site.own)));
        }
        None => {
            let title = "own code, with what it calls";
            table(title, Weight::Samples, &|it| it.add_all(&trace.samples, |row| own(row.site.own)));
            table("call sites", Weight::Bytes, &|it| it.add_all(&trace.allocations, |row| own(row.site.own)));
            table("methods", Weight::Waiting, &|it| it.add_all(waits(), |row| own(row.site.own)));
        }
    }
    Costs { operations: operations.count, tables }
}

impl Table<'_> {
    fn add_all<'r, 'n, T: 'r, N: IntoIterator<Item = &'n str>>(
        &mut self,
        rows: impl IntoIterator<Item = &'r Row<T>>,
        names: impl Fn(&'r Row<T>) -> N,
    ) {
        for row in rows {
            self.add(row, names(row));
        }
    }
}

/// The unit, and how many of it a row's amount is.
fn unit(trace: &Trace, weight: Weight) -> (&'static str, f64) {
    match weight {
        Weight::Samples if trace.sample_kind == SampleKind::Cpu => ("CPU ms", trace.sample_period as f64 / 1e6),
        Weight::Samples => ("thread ms", trace.sample_period as f64 / 1e6),
        Weight::Bytes => ("KB allocated", 1e-3),
        Weight::Exceptions => ("exceptions", 1.0),
        Weight::Waiting => ("ms waiting", 1e-6),
    }
}

/// Both must have all their rows.
pub fn compare(before: Costs, after: Costs, baseline_seconds: f64, top: usize) -> CostChanges {
    let mut totals: Vec<Change> = Vec::new();
    let mut tables = Vec::new();
    let is_overview = before.tables.first().zip(before.tables.last()).is_some_and(|(a, b)| a.unit != b.unit);
    for (before, after) in before.tables.into_iter().zip(after.tables) {
        // What only one of the two recorded has not changed.
        if is_overview && (before.rows.is_empty() || after.rows.is_empty()) {
            continue;
        }
        if totals.iter().all(|total| total.name != after.unit) {
            totals.push(change(after.unit.to_owned(), &before.total, &after.total));
        }
        let mut pairs = BTreeMap::<String, (Cost, Cost)>::new();
        for cost in before.rows {
            pairs.entry(cost.name.clone()).or_default().0 = cost.clone();
        }
        for cost in after.rows {
            pairs.entry(cost.name.clone()).or_default().1 = cost.clone();
        }
        let rows = pairs.into_iter().map(|(name, (before, after))| change(name, &before, &after));
        tables.push(Changes::new(after.title, after.unit, rows.collect(), top));
    }
    CostChanges {
        baseline_seconds,
        baseline_operations: before.operations,
        operations: after.operations,
        totals,
        tables,
    }
}

fn change(name: String, before: &Cost, after: &Cost) -> Change {
    let change = Change::new(name, before.value, after.value);
    let error = ratio(before.error.hypot(after.error), 1.0);
    Change { error: Some(error), is_significant: Some(change.change.abs() > error), ..change }
}

impl CostChanges {
    /// The totals that grew beyond their error, and by more than this percentage.
    pub fn above(&self, percent: f64) -> impl Iterator<Item = &Change> {
        let significant = self.totals.iter().filter(|total| total.is_significant == Some(true));
        significant.filter(move |total| total.change > total.before * percent / 100.0)
    }
}
