//! Gathers all that the page shows into one value, which becomes its JSON.

use std::ops::Range;

use serde::Serialize;

use super::families::families;
use super::processes::{PageProcess, processes, seconds};
use super::tables::{PageFrame, Tables};
use super::views::{View, Weights};
use crate::analysis::clock::Clock;
use crate::analysis::views::requests::requests;
use crate::analysis::{StackId, Trace};
use crate::export::profile::{Entry, Measure};
use crate::model::printable;

/// The changes of the clocks in decades. Only a damaged trace has more.
const MAX_ZONES: usize = 100;
const MAX_ROUTES: usize = 200;

/// What goes into a page.
pub struct Contents {
    pub title: String,
    /// It must have been read with time slices.
    pub trace: Trace,
    /// The name of the other trace, and that trace.
    pub baseline: Option<(String, Trace)>,
    /// The trace must have this one.
    pub first_view: Measure,
    pub warnings: Vec<String>,
    pub findings: Vec<Finding>,
}

/// A finding of the report, with what leads to its graph.
pub struct Finding {
    pub kind: &'static str,
    pub text: String,
    pub next: String,
    /// An index into the trace's processes.
    pub process: usize,
    pub method: Option<String>,
    pub span: Option<Range<u64>>,
}

/// The page's JSON. Times are seconds from the start of the trace.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Data {
    file: String,
    baseline_file: Option<String>,
    first_view: Measure,
    warnings: Vec<String>,
    started_ms: i64,
    zones: Vec<Zone>,
    start: f64,
    end: f64,
    slice_seconds: f64,
    gaps: Vec<(f64, f64)>,
    frames: Vec<FrameData>,
    /// For each stack from 1 up, how far back its caller is, and its last frame.
    callers: Vec<u32>,
    leaves: Vec<usize>,
    pub views: Vec<View>,
    processes: Vec<PageProcess>,
    findings: Vec<FindingData>,
    /// As the requests view has them.
    routes: serde_json::Value,
}

/// A frame, with its place in a family of numbered ones.
#[derive(Serialize)]
struct FrameData {
    #[serde(flatten)]
    frame: PageFrame,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    family: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    members: Option<usize>,
}

/// A finding under the page's numbers.
#[derive(Serialize)]
struct FindingData {
    kind: &'static str,
    text: String,
    next: String,
    /// -1 if the process has nothing to show.
    process: i64,
    method: Option<String>,
    span: Option<(f64, f64)>,
}

/// The local time from some moment on.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Zone {
    since: f64,
    offset_seconds: i32,
    name: String,
}

/// A trace whose stacks are in the page's tables.
struct Adopted {
    trace: Trace,
    /// Only the measures that it has.
    entries: Vec<(Measure, Vec<Entry>)>,
    stacks: Vec<StackId>,
}

impl Adopted {
    fn new(mut trace: Trace, tables: &mut Tables) -> Adopted {
        let mut entries = Vec::from(Measure::ALL.map(|measure| (measure, measure.entries(&mut trace))));
        entries.retain(|(_, entries)| !entries.is_empty());
        let stacks = tables.adopt(&trace, entries.iter().flat_map(|(_, entries)| entries));
        Adopted { trace, entries, stacks }
    }

    fn weights(&self) -> impl Iterator<Item = Weights<'_>> {
        let Adopted { trace, entries, stacks } = self;
        entries.iter().map(move |(measure, entries)| Weights { trace, measure: *measure, entries, stacks })
    }

    /// By process.
    fn has_weight(&self) -> Vec<bool> {
        let mut has_weight = vec![false; self.trace.processes.len()];
        for entry in self.entries.iter().flat_map(|(_, entries)| entries) {
            has_weight[entry.site.process as usize] = true;
        }
        has_weight
    }
}

pub fn collect(contents: Contents) -> Data {
    let mut tables = Tables { roots_by_name: contents.baseline.is_some(), ..Tables::default() };
    let own = Adopted::new(contents.trace, &mut tables);
    let (baseline_file, baseline) = contents.baseline.unzip();
    let baseline = baseline.map(|trace| Adopted::new(trace, &mut tables));
    let baseline_weights = || baseline.iter().flat_map(Adopted::weights);

    let trace = &own.trace;
    let (processes, process_numbers) = processes(trace, &own.has_weight(), &mut tables);
    let colours = tables.stack_colours();
    let views = own.weights().map(|weights| {
        let before = baseline_weights().find(|before| before.measure == weights.measure);
        weights.view(before.as_ref(), &process_numbers, &colours)
    });
    let findings = contents.findings.into_iter().map(|finding| FindingData {
        kind: finding.kind,
        text: printable(&finding.text).into_owned(),
        next: printable(&finding.next).into_owned(),
        process: process_numbers.get(finding.process).and_then(|&number| number.try_into().ok()).unwrap_or(-1),
        method: finding.method.map(|method| printable(&method).into_owned()),
        span: finding.span.map(|span| (seconds(span.start), seconds(span.end))),
    });
    let shares = (!trace.is_raw).then(|| largest_shares(&tables, own.weights().chain(baseline_weights())));
    let clock = Clock::local(&trace.started);
    Data {
        file: contents.title,
        baseline_file,
        first_view: contents.first_view,
        warnings: contents.warnings,
        started_ms: clock.start.as_millisecond(),
        zones: zones(&clock, trace.window.end),
        start: seconds(trace.window.start),
        end: seconds(trace.window.end),
        slice_seconds: seconds(trace.slice_length),
        gaps: gaps(trace),
        frames: frames(&tables, shares.as_deref()),
        callers: tables.stacks.iter().map(|(stack, caller, _)| stack.0 - caller.0).collect(),
        leaves: tables.stacks.iter().map(|(.., frame)| frame).collect(),
        views: views.collect(),
        processes,
        findings: findings.collect(),
        routes: serde_json::json!(requests(trace, MAX_ROUTES).routes),
    }
}

/// For each frame, about its largest share of any view. Recursion makes it too large.
fn largest_shares<'a>(tables: &Tables, views: impl Iterator<Item = Weights<'a>>) -> Vec<f64> {
    let mut largest = vec![0.0_f64; tables.frames.len()];
    for weights in views {
        let mut totals = weights.by_stack(tables.stacks.id_count());
        tables.stacks.accumulate(&mut totals);
        let mut shares = vec![0.0; largest.len()];
        for (stack, _, frame) in tables.stacks.iter() {
            shares[frame] += totals[stack.index()] as f64 / totals[0] as f64;
            largest[frame] = largest[frame].max(shares[frame]);
        }
    }
    largest
}

/// The frames that stand for families come last. Without `shares`, there are none.
fn frames(tables: &Tables, shares: Option<&[f64]>) -> Vec<FrameData> {
    let describe = |(number, frame): (usize, &PageFrame)| FrameData {
        frame: frame.clone(),
        namespace: tables.namespaces.get(&number).cloned(),
        family: None,
        members: None,
    };
    let mut frames: Vec<_> = tables.frames.iter().enumerate().map(describe).collect();
    for (frame, members) in shares.map(|shares| families(tables.frames.iter(), shares)).unwrap_or_default() {
        let family = frames.len();
        for &member in &members {
            frames[member].family = Some(family);
        }
        frames.push(FrameData { frame, namespace: None, family: None, members: Some(members.len()) });
    }
    frames
}

/// The parts of the window whose events do not count, or in which none were recorded.
fn gaps(trace: &Trace) -> Vec<(f64, f64)> {
    let mut gaps = Vec::new();
    let mut start = trace.window.start;
    let end = std::iter::once(trace.window.end..trace.window.end);
    for covered in trace.covered.parts_of(trace.window.clone()).chain(end) {
        if covered.start > start {
            gaps.push((seconds(start), seconds(covered.start)));
        }
        start = covered.end;
    }
    gaps
}

fn zones(clock: &Clock, end: u64) -> Vec<Zone> {
    let end = clock.at(end).timestamp();
    let changes = clock.zone.following(clock.start).map(|change| change.timestamp()).take_while(|&time| time <= end);
    let zones = std::iter::once(clock.start).chain(changes).take(MAX_ZONES).map(|time| {
        let info = clock.zone.to_offset_info(time);
        let since = time.duration_since(clock.start).as_secs_f64();
        Zone { since, offset_seconds: info.offset().seconds(), name: info.abbreviation().to_owned() }
    });
    zones.collect()
}
