//! One HTML file that works offline: a flame graph under a timeline.
//!
//! The page holds totals by stack and time slice, never single samples. Names reach it only as JSON,
//! and its script draws them only as text.

use std::io::{self, Write};

use serde::Serialize;

use super::{Measure, Profile};
use crate::analysis::views::counters::counters;
use crate::analysis::{CodeKind, StackId};
use crate::model::printable;

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 4] =
    [include_str!("profile.js"), include_str!("timeline.js"), include_str!("flame.js"), include_str!("page.js")];
/// More pauses than a screen has pixels are merged.
const PAUSE_RESOLUTION: u64 = 4000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    file: &'a str,
    title: &'static str,
    started: &'a str,
    warnings: &'a [String],
    /// `seconds`, `bytes` or `count`, and how many of them a weight of 1 is.
    unit: &'static str,
    scale: f64,
    has_samples: bool,
    start: f64,
    end: f64,
    slice_seconds: f64,
    /// Name, module, kind, and whether it is the application's own.
    frames: Vec<(String, String, CodeKind, bool)>,
    /// For each stack from 1 up, how far back its caller is, and its last frame.
    callers: Vec<u32>,
    leaves: Vec<u32>,
    /// Triples of a stack less the stack before, a time slice and a weight.
    weights: Vec<u64>,
    processes: Vec<ProcessData>,
}

#[derive(Serialize)]
struct ProcessData {
    /// Its stack of one frame, or 0 if it has no stacks here.
    root: u32,
    name: String,
    /// Start, end and the time paused between them.
    pauses: Vec<(f64, f64, f64)>,
    counters: Vec<CounterData>,
}

#[derive(Serialize)]
struct CounterData {
    name: String,
    unit: String,
    points: Vec<(f64, f64)>,
}

pub fn write(profile: &Profile, file: &str, warnings: &[String], out: &mut dyn Write) -> io::Result<()> {
    let (head, tail) = PAGE.split_once("/*DATA*/").unwrap_or((PAGE, ""));
    out.write_all(head.replace("/*STYLE*/", STYLE).as_bytes())?;
    // With no `<` left, no name can close the script element.
    out.write_all(serde_json::to_string(&data(profile, file, warnings))?.replace('<', "\\u003c").as_bytes())?;
    out.write_all(tail.replace("/*SCRIPT*/", &SCRIPTS.concat()).as_bytes())
}

fn seconds(nanoseconds: u64) -> f64 {
    (nanoseconds / 1000) as f64 / 1e6
}

fn data<'a>(profile: &'a Profile, file: &'a str, warnings: &'a [String]) -> Data<'a> {
    let trace = &profile.trace;
    let (unit, scale) = match profile.measure {
        Measure::Cpu => ("seconds", trace.sample_period as f64 / 1e9),
        Measure::Blocked => ("seconds", 1e-9),
        Measure::Alloc => ("bytes", 1.0),
        Measure::Exceptions => ("count", 1.0),
    };

    // Only the stacks of this view go into the page, under new numbers.
    let mut is_used = vec![0; trace.stacks.id_count()];
    profile.entries.iter().for_each(|entry| is_used[entry.site.stack.index()] = 1);
    trace.stacks.accumulate(&mut is_used);
    let (mut numbers, mut callers, mut leaves) = (vec![0; is_used.len()], Vec::new(), Vec::new());
    for (stack, caller, frame) in trace.stacks.iter().filter(|(stack, ..)| is_used[stack.index()] > 0) {
        numbers[stack.index()] = leaves.len() as u32 + 1;
        callers.push(numbers[stack.index()] - numbers[caller.index()]);
        leaves.push(frame.0);
    }

    let mut cells: Vec<_> =
        profile.entries.iter().map(|it| (numbers[it.site.stack.index()], it.site.slice, it.weight)).collect();
    cells.sort_unstable();
    let (mut weights, mut previous) = (Vec::new(), 0);
    for same in cells.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let (stack, slice, _) = same[0];
        weights.extend([
            (stack - previous).into(),
            slice.into(),
            same.iter().fold(0_u64, |sum, cell| sum.saturating_add(cell.2)),
        ]);
        previous = stack;
    }

    let text = |name: &str| printable(name).into_owned();
    Data {
        file,
        title: profile.title(),
        started: &trace.started,
        warnings,
        unit,
        scale,
        has_samples: profile.measure == Measure::Cpu,
        start: seconds(trace.window.start),
        end: seconds(trace.window.end),
        slice_seconds: seconds(trace.slice_length),
        frames: trace
            .frames
            .iter()
            .map(|frame| (text(&frame.name), text(&frame.module), frame.kind, frame.is_own))
            .collect(),
        callers,
        leaves,
        weights,
        processes: processes(profile, &numbers),
    }
}

fn processes(profile: &Profile, numbers: &[u32]) -> Vec<ProcessData> {
    let trace = &profile.trace;
    let mut roots = vec![StackId::EMPTY; trace.processes.len()];
    for entry in &profile.entries {
        let root = &mut roots[entry.site.process as usize];
        if *root == StackId::EMPTY {
            let callers = std::iter::successors(Some(entry.site.stack), |&stack| Some(trace.stacks.pop(stack)?.0));
            *root = callers.take_while(|&stack| stack != StackId::EMPTY).last().unwrap_or_default();
        }
    }
    let all_series = counters(trace).counters;
    let resolution = (trace.window.end - trace.window.start) / PAUSE_RESOLUTION;
    let selected = trace.processes.iter().zip(roots).filter(|(process, _)| process.is_selected);
    let shown = selected.filter(|(process, root)| *root != StackId::EMPTY || !process.counters.is_empty());
    let describe = shown.map(|(process, root)| {
        let mut pauses: Vec<(u64, u64, u64)> = Vec::new();
        for pause in process.gc.pauses.iter().filter(|pause| trace.window.contains(&pause.start)) {
            let length = pause.end.saturating_sub(pause.start);
            match pauses.last_mut() {
                Some(last) if pause.end.saturating_sub(last.0) <= resolution => {
                    *last = (last.0, pause.end, last.2.saturating_add(length))
                }
                _ => pauses.push((pause.start, pause.end, length)),
            }
        }
        let own_series = all_series.iter().filter(|series| series.pid == process.pid);
        let counters = own_series.map(|series| CounterData {
            name: printable(&series.counter.label()).into_owned(),
            unit: printable(&series.counter.unit).into_owned(),
            points: series.points.clone(),
        });
        ProcessData {
            root: numbers[root.index()],
            name: printable(&process.label()).into_owned(),
            pauses: pauses
                .into_iter()
                .map(|(start, end, length)| (seconds(start), seconds(end), seconds(length)))
                .collect(),
            counters: counters.collect(),
        }
    });
    describe.collect()
}
