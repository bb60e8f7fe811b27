//! A .NET process stood still in the middle of its start.
//!
//! This is advice and no finding, since a program that waits for its first input looks the same.

use std::ops::Range;

use super::subject::{Subject, brief};
use crate::analysis::figures::seconds;
use crate::analysis::words::number;

/// With more of a CPU than this, the samples say what it did.
const IDLE_CPUS: f64 = 0.2;

/// A whole sentence.
pub fn idle_start(subject: &Subject<'_>) -> Option<String> {
    let (trace, process) = (subject.trace, subject.process);
    process.created.filter(|&time| trace.chosen.contains(time) && subject.has_cpu_samples())?;
    let Range { start, end } = process.start_pause.longest.clone()?;
    let on_cpu = (end.samples - start.samples).saturating_mul(trace.sample_period);
    let is_idle = (on_cpu as f64) < IDLE_CPUS * (end.time - start.time) as f64;
    // A start is when most is compiled.
    if !is_idle || 2 * start.compiled_methods >= process.jit.total.waited_for.count {
        return None;
    }
    let ending = match process.start_pause.method {
        Some(method) => format!(", while its main thread waited in {}", brief(subject.method(Some(method)))),
        None if subject.waits.is_empty() => {
            ": to see where, record with --profile dotnet-common,cpu-sampling,thread-time".to_owned()
        }
        None => ", probably in an await".to_owned(),
    };
    let [from, to] = [start.time, end.time].map(|time| number(seconds(time)));
    Some(format!("{} stood still from {from} to {to} s, before most of its start-up{ending}.", process.label()))
}
