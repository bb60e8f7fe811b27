//! Where one method's samples fall, by source line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::percent;
use super::weighted::{MethodError, Weighted};
use crate::analysis::Trace;
use crate::analysis::frame::SourceLine;

/// The cpu view with `--lines`.
#[derive(Serialize)]
pub struct HotLines<'a> {
    pub method: &'a str,
    /// Those in the method, or in what it calls.
    pub samples: u64,
    /// Those of them whose line the trace does not have.
    pub samples_without_line: u64,
    /// The hottest first.
    pub lines: Vec<Line<'a>>,
}

/// The samples of one line, with those of what it calls.
#[derive(Serialize)]
pub struct Line<'a> {
    pub file: &'a str,
    pub line: u32,
    pub samples: u64,
    /// Of the method's samples.
    pub percent: f64,
    /// Without what it calls.
    pub exclusive_samples: u64,
}

pub fn hot_lines<'a>(trace: &'a Trace, method: &str, top: usize) -> Result<HotLines<'a>, MethodError> {
    let method = Weighted::of_samples(trace).find_method(trace, method)?;
    let mut by_line = BTreeMap::<Option<&SourceLine>, (u64, u64)>::new();
    for row in &trace.samples {
        let mut frames = trace.code_frames(row.site.stack).map(|frame| trace.frame(frame)).enumerate();
        // Of a recursive method's frames, the innermost has the line that is at work.
        if let Some((depth, frame)) = frames.find(|(_, frame)| frame.name == method) {
            let (inclusive, exclusive) = by_line.entry(frame.line.as_ref()).or_default();
            *inclusive += row.total.count;
            *exclusive += if depth == 0 { row.total.count } else { 0 };
        }
    }
    let samples = by_line.values().map(|(inclusive, _)| inclusive).sum();
    let samples_without_line = by_line.get(&None).map_or(0, |&(inclusive, _)| inclusive);
    let lines = by_line.into_iter().filter_map(|(line, (inclusive, exclusive_samples))| {
        let SourceLine { file, line } = line?;
        Some(Line { file, line: *line, samples: inclusive, percent: percent(inclusive, samples), exclusive_samples })
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort_by_key(|line| Reverse(line.samples));
    lines.truncate(top);
    Ok(HotLines { method, samples, samples_without_line, lines })
}
