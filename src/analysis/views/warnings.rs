//! What a reader of any view must know: what was lost, cut or left unnamed.

use super::{percent, ranked, sum};
use crate::analysis::{SampleKind, Trace};
use crate::model::Loss;

const LOSSES: [Loss; 8] = [
    Loss::SampleRingFull,
    Loss::SamplesShed,
    Loss::SideBandRingFull,
    Loss::EventRingFull,
    Loss::RuntimeBufferFull,
    Loss::EventsShed,
    Loss::Malformed,
    Loss::WaitsPastMaxSize,
];
const NOTABLE_CUT_PERCENT: f64 = 1.0;
const NOTABLE_UNNAMED_PERCENT: f64 = 5.0;

/// Warnings about the file as a whole.
pub fn warnings(trace: &Trace) -> Vec<String> {
    let (integrity, mut warnings) = (&trace.integrity, Vec::new());
    if let Some(damage) = &integrity.damage {
        warnings.push(format!("only part of the file could be read: {damage}"));
    }
    let mut unexplained_gaps = integrity.sequence_gaps;
    for (key, &count) in integrity.counts.iter().filter(|(key, count)| key.starts_with("lost.") && **count > 0) {
        let what = LOSSES.iter().find(|loss| loss.key() == key).map_or(key.as_str(), |loss| loss.describe());
        warnings.push(format!("the recording lost {count} {what}"));
        unexplained_gaps = unexplained_gaps.saturating_sub(count);
    }
    for (count, what) in [
        (unexplained_gaps, "samples or events were lost during the recording"),
        (integrity.malformed_events, "events could not be decoded"),
        (integrity.dropped_counter_values, "counter values are left out, as a process has over 10,000 counters"),
    ] {
        if count > 0 {
            warnings.push(format!("{count} {what}"));
        }
    }
    warnings
}

/// Warnings about the selected samples.
pub fn sample_warnings(trace: &Trace) -> Vec<String> {
    let (all, mut warnings) = (sum(&trace.samples).count, Vec::new());
    if trace.sample_kind == SampleKind::ThreadTime {
        warnings.push(
            "these samples are not CPU time: dotnet-trace samples every managed thread, also while it waits".into(),
        );
    }
    let cut = percent(sum(trace.samples.iter().filter(|row| row.detail.is_cut)).count, all);
    if cut >= NOTABLE_CUT_PERCENT {
        warnings.push(format!("{cut:.1}% of stacks are cut short, so their outer callers are missing"));
    }
    // The runtime's libraries never have symbols, and the split already says what they were doing.
    let leaf_module = |stack| trace.leaf(stack).map(|leaf| trace.frame(leaf).module.as_str());
    let unnamed = trace.samples.iter().filter(|row| !row.detail.is_leaf_named);
    let mut modules = ranked(unnamed, |row| leaf_module(row.site.stack));
    modules.retain(|(module, _)| {
        module.is_some_and(|it| !it.is_empty() && !it.starts_with("libcoreclr") && !it.starts_with("libclr"))
    });
    let share = percent(modules.iter().map(|(_, total)| total.count).sum(), all);
    if let Some((Some(module), _)) = modules.first().filter(|_| share >= NOTABLE_UNNAMED_PERCENT) {
        warnings.push(format!("{share:.0}% of samples are in code with no symbols, mostly {module}"));
    }
    warnings
}
