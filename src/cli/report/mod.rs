//! `ucollect report`: one view of a trace, as text or as JSON.

mod args;
mod baseline;
mod blocked;
mod counters;
mod cpu;
mod document;
mod events;
pub mod heap;
mod jit;
mod memory;
pub mod missing;
mod per_operation;
mod requests;
mod summary;
pub mod text;
mod tree;

use std::path::Path;
use std::process::ExitCode;

pub use self::args::Args;
use self::args::View;
use self::document::Report;
pub use self::document::write_json;
use self::summary::FirstScreen;
use super::trace_file;
use crate::analysis::views::{self, baseline as measures};
use crate::analysis::{Options, Trace};

const SUMMARY_ROWS: usize = 6;
const DEFAULT_ROWS: usize = 10;
const FUNCTION_ROWS: usize = 20;

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let view = args.view()?;
    if view == View::Heap || args.paths().iter().any(|path| heap::is_snapshot(path)) {
        return heap::run(args, view);
    }
    let options = args.options()?;
    if args.list {
        events::list(args, &options)?;
        return Ok(ExitCode::SUCCESS);
    }
    let wants_chart = view == View::Summary && args.baseline.is_none();
    let loaded = trace_file::read_all(args.paths(), &args.selection, &options, wants_chart, None)?;
    let mut report = Report::new(args, view, &loaded);
    match (&args.baseline, view.weight()) {
        (Some(path), _) => return compare(&mut report, path, &options),
        (None, _) if args.per.is_some() => per_operation::show(&report, args.top_or(DEFAULT_ROWS))?,
        (None, Some(weight)) if args.wants_tree() => tree::show(&report, weight, args.top_or(DEFAULT_ROWS))?,
        (None, _) => show_view(&report)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn show_view(report: &Report<'_>) -> anyhow::Result<()> {
    let (args, trace) = (report.args, report.trace);
    let top = args.top_or(DEFAULT_ROWS);
    match report.envelope.view {
        View::Summary => report.show(&FirstScreen::new(report, args.top_or(SUMMARY_ROWS))),
        View::Cpu => match &args.lines {
            Some(method) => report.show(&views::lines::hot_lines(trace, method, args.top_or(FUNCTION_ROWS))?),
            None => report.show(&views::cpu::functions(trace, args.top_or(FUNCTION_ROWS))),
        },
        View::Gc => report.show(&views::gc::gc(trace, top)),
        View::Alloc => report.show(&views::alloc::alloc(trace, top)),
        View::Exceptions => report.show(&views::exceptions::exceptions(trace, top)),
        View::Events => report.show(&views::events::event_counts(trace, &args.events, args.top_or(usize::MAX))),
        View::Blocked => report.show(&views::blocked::blocked(trace, top)),
        View::Counters => counters::show(report),
        View::Jit => report.show(&views::jit::jit(trace, top)),
        View::Requests => report.show(&views::requests::requests(trace, top)),
        View::Heap => unreachable!("a snapshot is no trace"),
    }
}

fn compare(report: &mut Report<'_>, path: &Path, options: &Options) -> anyhow::Result<ExitCode> {
    let (args, view) = (report.args, report.envelope.view);
    let loaded = trace_file::read_baseline(path, options)?;
    let baseline = &loaded.trace;
    if matches!(view, View::Summary | View::Cpu) && baseline.sample_kind != report.trace.sample_kind {
        anyhow::bail!("one trace samples CPU time and the other thread time\nfix: record both with the same tool");
    }
    report.envelope.warnings.extend(loaded.warnings(false).iter().map(|warning| format!("in the baseline, {warning}")));
    let top = args.top_or(if view == View::Summary { SUMMARY_ROWS / 2 } else { DEFAULT_ROWS });
    if args.wants_costs() {
        return per_operation::compare(report, baseline, top);
    }
    let measure = |trace: &Trace| match view {
        View::Summary => measures::of_summary(trace),
        View::Cpu => measures::of_cpu(trace),
        View::Gc => measures::of_gc(trace),
        View::Alloc => measures::of_alloc(trace),
        View::Exceptions => measures::of_exceptions(trace),
        View::Events => measures::of_events(trace, &args.events),
        View::Blocked => measures::of_blocked(trace),
        View::Counters => measures::of_counters(trace),
        View::Jit => measures::of_jit(trace),
        View::Requests => measures::of_requests(trace),
        View::Heap => unreachable!("a snapshot is no trace"),
    };
    report.show(&measures::compare(baseline, report.trace, measure, top))?;
    Ok(ExitCode::SUCCESS)
}
