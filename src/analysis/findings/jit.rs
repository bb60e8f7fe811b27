//! A process's threads wait long for methods to be compiled.
//!
//! Compiling in the background, as a service does while it warms up, holds nobody up, and does not count.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{FEWEST_SAMPLES, Subject, brief};
use crate::analysis::figures::{ratio, seconds, sum};
use crate::analysis::frame::CodeKind;
use crate::analysis::trace::{Row, Sample};
use crate::analysis::views::jit::of_process;
use crate::analysis::words::{counted, number};

/// It is notable once it has taken one of these numbers of seconds, and that share of the process's time.
const NOTABLE: [(f64, f64); 2] = [(0.2, 0.25), (0.6, 0.05)];
/// At start-up it is notable however long the process then runs.
const NOTABLE_AT_START: f64 = 0.6;
/// A method or an assembly with this share of the time is named.
const DOMINANT_SHARE: f64 = 0.25;

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let process = subject.process;
    let waited = waited_seconds(subject);
    let impact = ratio(waited, subject.trace.seconds_of(process));
    let is_start_up = process.created.is_some_and(|time| subject.trace.chosen.contains(time));
    let is_notable = NOTABLE.iter().any(|&(seconds, share)| waited >= seconds && impact >= share)
        || is_start_up && waited >= NOTABLE_AT_START;
    let Some(view) = is_notable.then(|| of_process(subject.trace, subject.index, 1)).flatten() else {
        return Vec::new();
    };
    let is_dominant = |ms: f64| ms >= DOMINANT_SHARE * 1000.0 * view.seconds;
    let is_generated = 2 * view.dynamic_methods > view.methods;
    let generator = subject.dominant_method(compiling(subject), FEWEST_SAMPLES).filter(|_| is_generated);
    let culprit = match (view.slowest.first(), view.assemblies.first()) {
        (Some(method), _) if is_dominant(method.ms) => {
            format!(", of which {} alone took {} ms", brief(&method.name), number(method.ms))
        }
        _ if is_generated => {
            let place = generator.map(|method| format!(" for {}", brief(method))).unwrap_or_default();
            format!(", most of them generated at run time{place}")
        }
        (_, Some(assembly)) if is_dominant(assembly.ms) => {
            format!(", of which {} took {} ms", brief(assembly.name), number(assembly.ms))
        }
        _ => String::new(),
    };
    let text = format!(
        "spent {} s compiling {} in {} {} s{culprit}",
        number(view.seconds),
        counted(view.methods, "method"),
        if is_start_up { "its first" } else { "these" },
        number(subject.trace.seconds_of(process)),
    );
    let fields = json!({ "methods": view.methods, "seconds": view.seconds, "method": generator });
    vec![Finding { impact, ..subject.finding("jit", Rank::Cause, &text, subject.report("jit"), fields) }]
}

/// On a crowded host compiling takes longer by the clock, which is not the JIT's doing. So samples cap the time.
fn waited_seconds(subject: &Subject<'_>) -> f64 {
    let (trace, jit) = (subject.trace, &subject.process.jit);
    let by_events = seconds(jit.total.waited_for.amount);
    if !subject.has_cpu_samples() {
        return by_events;
    }
    let by_samples = seconds(sum(compiling(subject)).count.saturating_mul(trace.sample_period));
    // The runtime's own share of compiling, such as loading types, is not sampled as the JIT's.
    if jit.is_timed { by_events.min(1.5 * by_samples) } else { by_samples }
}

/// The samples of threads that wait for the JIT.
fn compiling<'a>(subject: &Subject<'a>) -> impl Iterator<Item = &'a Row<Sample>> + Clone {
    let in_jit = subject.samples.iter().copied().filter(|row| row.detail.kind == CodeKind::Jit);
    in_jit.filter(|row| !subject.trace.threads[row.site.thread as usize].compiles_in_background())
}
