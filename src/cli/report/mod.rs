//! `ucollect report`: one view of a trace, as text or as JSON.

mod baseline;
mod blocked;
mod counters;
mod cpu;
mod events;
pub mod heap;
mod memory;
pub mod missing;
mod requests;
mod summary;
mod text;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::trace_file::{self, Selection, is_standard_stream};
use super::{UsageError, say};
use crate::analysis::views::cpu::Direction;
use crate::analysis::views::warnings::{sample_warnings, warnings};
use crate::analysis::views::{self, baseline as measures};
use crate::analysis::{Options, SampleKind, Trace};
use text::Page;

const SUMMARY_ROWS: usize = 6;
const DEFAULT_ROWS: usize = 10;
const FUNCTION_ROWS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// A .nettrace from ucollect or dotnet-trace; also gzipped or zipped, or - for standard input
    file: PathBuf,
    /// What to show
    #[arg(default_value = "summary", ignore_case = true)]
    view: View,
    /// The most rows in each table
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Show what grew and what shrank since this other trace
    #[arg(long, value_name = "OTHER", conflicts_with_all = ["shape", "list", "csv"])]
    baseline: Option<PathBuf>,
    /// With cpu: show the call tree
    #[arg(long, group = "shape")]
    tree: bool,
    /// With cpu: show what calls this method
    #[arg(long, value_name = "METHOD", group = "shape")]
    callers: Option<String>,
    /// With cpu: show what this method calls
    #[arg(long, value_name = "METHOD", group = "shape")]
    callees: Option<String>,
    /// With events: list the events themselves, with their fields
    #[arg(long)]
    list: bool,
    /// With events: only those whose Provider/Name contains this; may repeat
    #[arg(long = "event", value_name = "TEXT")]
    events: Vec<String>,
    /// With counters: print every value as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum View {
    /// The busiest processes, their hot code, and what else stands out
    Summary,
    /// Functions by exclusive and inclusive samples, or trees of calls
    #[value(alias = "topN")]
    Cpu,
    /// Garbage collections: pauses, reasons and heap sizes
    Gc,
    /// Allocated bytes by type and by call site
    Alloc,
    /// Exceptions by type, message and throwing method
    Exceptions,
    /// Counts of events, or the events themselves
    Events,
    /// Time off the CPU, by kind of wait and by method
    Blocked,
    /// Meters and EventCounters over time
    Counters,
}

/// A view's figures, which can also be put into words.
trait Shown: Serialize {
    /// Why there is nothing to show.
    fn missing(&self) -> Option<&'static str>;
    fn write(&self, page: &mut Page<'_>);
}

/// What every view's JSON starts with.
#[derive(Serialize)]
struct Envelope<'a> {
    view: View,
    started: &'a str,
    seconds: f64,
    sample_kind: SampleKind,
    warnings: Vec<String>,
    /// What the recording said when it ended.
    notes: &'a [String],
}

impl Args {
    /// An option that belongs to one view chooses it, when no other is named.
    fn chosen_view(&self) -> Result<View, UsageError> {
        let mut view = self.view;
        for (is_given, options, owner, name) in [
            (
                self.tree || self.callers.is_some() || self.callees.is_some(),
                "--tree, --callers and --callees",
                View::Cpu,
                "cpu",
            ),
            (self.list || !self.events.is_empty(), "--list and --event", View::Events, "events"),
            (self.csv, "tables as --csv", View::Counters, "counters"),
        ] {
            if is_given && view != owner && view != View::Summary {
                return Err(UsageError(format!(
                    "{options} belong to the {name} view\nfix: run `ucollect report FILE {name}`"
                )));
            }
            view = if is_given { owner } else { view };
        }
        Ok(view)
    }

    fn top_or(&self, default: usize) -> usize {
        self.top.map_or(default, |top| top as usize)
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (view, options) = (args.chosen_view()?, args.selection.options()?);
    if args.baseline.as_deref().is_some_and(is_standard_stream) && is_standard_stream(&args.file) {
        return Err(
            UsageError("only one trace can come from standard input\nfix: name a file for the other".into()).into()
        );
    }
    if args.list {
        events::list(args, &options)?;
    } else {
        let trace = trace_file::read(&args.file, &options, None)?;
        let mut report = Report { args, trace: &trace, envelope: Envelope::new(view, &trace) };
        match &args.baseline {
            Some(path) => report.compare(path, &options)?,
            None => report.show_view()?,
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Envelope<'_> {
    fn new(view: View, trace: &Trace) -> Envelope<'_> {
        let mut warnings = warnings(trace);
        if matches!(view, View::Summary | View::Cpu) {
            warnings.extend(sample_warnings(trace));
        }
        Envelope {
            view,
            started: &trace.started,
            seconds: trace.seconds(),
            sample_kind: trace.sample_kind,
            warnings,
            notes: &trace.integrity.notes,
        }
    }
}

struct Report<'a> {
    args: &'a Args,
    trace: &'a Trace,
    envelope: Envelope<'a>,
}

impl Report<'_> {
    fn show_view(&self) -> anyhow::Result<()> {
        let (args, trace) = (self.args, self.trace);
        let top = args.top_or(DEFAULT_ROWS);
        match self.envelope.view {
            View::Summary => self.show(&views::summary::summary(trace, args.top_or(SUMMARY_ROWS))),
            View::Cpu => match (&args.callers, &args.callees) {
                (Some(method), _) => self.show(&views::cpu::relatives(trace, method, Direction::Callers, top)?),
                (_, Some(method)) => self.show(&views::cpu::relatives(trace, method, Direction::Callees, top)?),
                _ if args.tree => self.show(&views::cpu::call_tree(trace, top)),
                _ => self.show(&views::cpu::functions(trace, args.top_or(FUNCTION_ROWS))),
            },
            View::Gc => self.show(&views::gc::gc(trace, top)),
            View::Alloc => self.show(&views::alloc::alloc(trace, top)),
            View::Exceptions => self.show(&views::exceptions::exceptions(trace, top)),
            View::Events => self.show(&views::events::event_counts(trace, &args.events, args.top_or(usize::MAX))),
            View::Blocked => self.show(&views::blocked::blocked(trace, top)),
            View::Counters => {
                let mut view = views::counters::counters(trace);
                view.counters.truncate(args.top_or(usize::MAX));
                if !args.csv {
                    return self.show(&view);
                }
                self.envelope.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
                view.missing().into_iter().flat_map(str::lines).for_each(say);
                trace_file::to_stdout(|out| counters::write_csv(&view, out))
            }
        }
    }

    fn compare(&mut self, path: &std::path::Path, options: &Options) -> anyhow::Result<()> {
        let (view, baseline) = (self.envelope.view, trace_file::read(path, options, None)?);
        let of_samples = matches!(view, View::Summary | View::Cpu);
        if of_samples && baseline.sample_kind != self.trace.sample_kind {
            anyhow::bail!("one trace samples CPU time and the other thread time\nfix: record both with the same tool");
        }
        self.envelope.warnings.extend(warnings(&baseline).iter().map(|warning| format!("in the baseline, {warning}")));
        let measure = |trace: &Trace| match view {
            View::Summary => measures::of_summary(trace),
            View::Cpu => measures::of_cpu(trace),
            View::Gc => measures::of_gc(trace),
            View::Alloc => measures::of_alloc(trace),
            View::Exceptions => measures::of_exceptions(trace),
            View::Events => measures::of_events(trace, &self.args.events),
            View::Blocked => measures::of_blocked(trace),
            View::Counters => measures::of_counters(trace),
        };
        let top = self.args.top_or(if view == View::Summary { SUMMARY_ROWS / 2 } else { DEFAULT_ROWS });
        self.show(&measures::compare(&baseline, self.trace, measure, top))
    }

    fn show(&self, view: &impl Shown) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Document<'a, T> {
            #[serde(flatten)]
            envelope: &'a Envelope<'a>,
            #[serde(flatten)]
            view: &'a T,
        }
        if self.args.json {
            view.missing().into_iter().flat_map(str::lines).for_each(say);
            return trace_file::to_stdout(|out| {
                write_json(&Document { envelope: &self.envelope, view }, out).and_then(|()| writeln!(out))
            });
        }
        let mut page = Page::new(self.trace, &self.args.file);
        match view.missing() {
            Some(reason) => reason.lines().for_each(|line| page.line(line)),
            None => view.write(&mut page),
        }
        // A note may be why a view is empty.
        let has_notes = self.envelope.view == View::Summary && self.args.baseline.is_none() || view.missing().is_some();
        let notes = if has_notes { self.envelope.notes } else { &[] };
        trace_file::to_stdout(|out| page.print(&self.envelope.warnings, notes, out))
    }
}

/// Also escapes the control and direction characters that JSON allows as they are.
fn write_json(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    for piece in json.split_inclusive(|c: char| c > '~') {
        match piece.char_indices().next_back() {
            Some((at, last)) if crate::model::printable(&piece[at..]) != piece[at..] => {
                write!(out, "{}\\u{:04x}", &piece[..at], u32::from(last))?;
            }
            _ => out.write_all(piece.as_bytes())?,
        }
    }
    Ok(())
}
