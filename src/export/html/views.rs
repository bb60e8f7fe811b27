//! The weights of one measure, in the flat lists that the page's script reads.

use std::collections::BTreeMap;

use serde::Serialize;

use super::tables::Colour;
use crate::analysis::{SampleKind, StackId, Trace};
use crate::export::profile::{Entry, Measure};

/// One measure of the trace.
#[derive(Serialize)]
pub struct View {
    pub id: Measure,
    title: &'static str,
    unit: &'static str,
    /// How many of the unit a weight of 1 is.
    scale: f64,
    seconds: f64,
    /// Pairs of a stack less the stack before, and its weight.
    totals: Vec<u64>,
    /// Quadruples of a process, a time slice, a colour and a weight.
    bars: Vec<u64>,
    baseline: Option<Baseline>,
    /// Triples of a stack less the stack before, a time slice and a weight.
    #[serde(skip)]
    pub cells: Vec<u64>,
}

/// The same measure of the other trace.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Baseline {
    totals: Vec<u64>,
    /// Turns one of these weights into the view's weight a second.
    per_second: f64,
}

/// A trace's entries of one measure, with the page's stack for each of the trace's.
pub struct Weights<'a> {
    pub trace: &'a Trace,
    pub measure: Measure,
    pub entries: &'a [Entry],
    pub stacks: &'a [StackId],
}

impl Weights<'_> {
    /// Each of the page's stacks with its own weight.
    pub fn by_stack(&self, stack_count: usize) -> Vec<u64> {
        let mut totals = vec![0_u64; stack_count];
        for entry in self.entries {
            let total = &mut totals[self.stack_of(entry).index()];
            *total = total.saturating_add(entry.weight);
        }
        totals
    }

    /// `processes` has the page's number for each of the trace's processes, and `colours` each stack's colour.
    pub fn view(&self, baseline: Option<&Weights<'_>>, processes: &[usize], colours: &[Colour]) -> View {
        let (title, unit) = match self.measure {
            Measure::Cpu if self.trace.sample_kind == SampleKind::ThreadTime => ("Thread time", "thread"),
            Measure::Cpu => ("CPU", "CPU"),
            Measure::Blocked => ("Blocked time", "thread"),
            Measure::Alloc => ("Allocations", "bytes"),
            Measure::Exceptions => ("Exceptions", "exceptions"),
        };
        let baseline = baseline.filter(|it| it.trace.seconds() > 0.0).map(|baseline| Baseline {
            totals: baseline.totals(colours.len()),
            per_second: baseline.scale() / self.scale() / baseline.trace.seconds(),
        });
        View {
            id: self.measure,
            title,
            unit,
            scale: self.scale(),
            seconds: self.trace.seconds(),
            totals: self.totals(colours.len()),
            bars: self.bars(processes, colours),
            baseline,
            cells: self.cells(),
        }
    }

    fn stack_of(&self, entry: &Entry) -> StackId {
        self.stacks[entry.site.stack.index()]
    }

    fn scale(&self) -> f64 {
        match self.measure {
            Measure::Cpu => self.trace.sample_period as f64 / 1e9,
            Measure::Blocked => 1e-9,
            Measure::Alloc | Measure::Exceptions => 1.0,
        }
    }

    fn totals(&self, stack_count: usize) -> Vec<u64> {
        let mut pairs = Vec::new();
        let mut previous = 0;
        for (weight, stack) in self.by_stack(stack_count).into_iter().zip(0..).filter(|&(weight, _)| weight > 0) {
            pairs.extend([stack - previous, weight]);
            previous = stack;
        }
        pairs
    }

    fn bars(&self, processes: &[usize], colours: &[Colour]) -> Vec<u64> {
        let mut bars = BTreeMap::<_, u64>::new();
        for entry in self.entries {
            let colour = colours[self.stack_of(entry).index()];
            let weight = bars.entry((processes[entry.site.process as usize], entry.site.slice, colour)).or_default();
            *weight = weight.saturating_add(entry.weight);
        }
        let flat = bars
            .into_iter()
            .flat_map(|((process, slice, colour), weight)| [process as u64, slice.into(), colour as u64, weight]);
        flat.collect()
    }

    fn cells(&self) -> Vec<u64> {
        let mut cells: Vec<_> =
            self.entries.iter().map(|it| ((self.stack_of(it).0, it.site.slice), it.weight)).collect();
        cells.sort_unstable();
        let mut triples = Vec::new();
        let mut previous = 0;
        for same in cells.chunk_by(|a, b| a.0 == b.0) {
            let (stack, slice) = same[0].0;
            let weight = same.iter().fold(0_u64, |sum, cell| sum.saturating_add(cell.1));
            triples.extend([(stack - previous).into(), slice.into(), weight]);
            previous = stack;
        }
        triples
    }
}
