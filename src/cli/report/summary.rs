//! The summary, on one screen.

use serde::Serialize;

use super::document::{Report, Shown};
use super::missing;
use super::text::{Page, clipped, count, counted, number, whole_percent};
use crate::analysis::findings::{Finding, advice, findings};
use crate::analysis::views::summary::{Busy, Share, Summary, summary};
use crate::analysis::{SampleKind, Trace};

/// Processes with less of the samples get one line, not tables.
const DETAIL_PERCENT: f64 = 15.0;
const MOST_DETAILED: usize = 2;
const MOST_FINDINGS: usize = 5;
const MOST_STACK_FRAMES: usize = 5;
/// In nanoseconds.
const NOTABLE_OFFSET: u64 = 50_000_000;
const NAME_WIDTH: usize = 48;

/// The summary view.
#[derive(Serialize)]
pub struct FirstScreen<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    findings: Vec<Finding<'a>>,
    /// What to record or to run, where the trace cannot answer.
    advice: Vec<String>,
    /// Why it was captured.
    triggers: Vec<Firing<'a>>,
    #[serde(skip)]
    timeline_lines: Vec<String>,
}

impl<'a> FirstScreen<'a> {
    pub fn new(report: &'a Report<'_>, top: usize) -> FirstScreen<'a> {
        let findings = findings(report.trace, &report.command);
        let advice = advice(report.trace, &findings, &report.command);
        FirstScreen {
            summary: summary(report.trace, top),
            findings,
            advice,
            triggers: firings(report.trace),
            timeline_lines: report.loaded.lines(),
        }
    }
}

impl Shown for FirstScreen<'_> {
    fn missing(&self) -> Option<&'static str> {
        None
    }

    fn write(&self, page: &mut Page<'_>) {
        write_heading(page, &self.summary);
        for line in &self.timeline_lines {
            page.line(line);
        }
        for firing in self.triggers.iter().take(MOST_FINDINGS) {
            let whose = if firing.pid == 0 {
                String::new()
            } else {
                format!(" in {} ({}), with {}", firing.process, firing.pid, firing.observed)
            };
            page.line(format!("Captured at {} s for {}{whose}", number(firing.at_seconds), firing.condition));
        }
        write_time_origin(page, &self.findings);
        write_findings(page, &self.findings);
        write_processes(page, &self.summary);
        if !self.advice.is_empty() {
            page.gap();
        }
        for sentence in &self.advice {
            page.line(sentence);
        }
        page.last_line = Some(next_steps(page));
    }
}

/// A condition of `--when` that was met.
#[derive(Serialize)]
struct Firing<'a> {
    condition: &'a str,
    observed: &'a str,
    /// 0 for a signal.
    pid: u32,
    process: &'a str,
    at_seconds: f64,
}

fn firings(trace: &Trace) -> Vec<Firing<'_>> {
    let mut firings = Vec::new();
    for process in &trace.processes {
        firings.extend(process.vitals.triggers.iter().map(|(time, trigger)| Firing {
            condition: &trigger.condition,
            observed: &trigger.observed,
            pid: process.pid,
            process: process.name(),
            at_seconds: *time as f64 / 1e9,
        }));
    }
    firings.sort_by(|a, b| a.at_seconds.total_cmp(&b.at_seconds));
    firings
}

fn write_heading(page: &mut Page<'_>, summary: &Summary<'_>) {
    let (title, length) = (page.title, page.length());
    if summary.samples > 0 {
        let (samples, time) = (counted(summary.samples, "sample"), page.sampled_time(summary.sampled_seconds));
        page.line(format!("{title}: {length}, {samples}, {time}"));
    } else {
        page.line(format!("{title}: {length}, {}", counted(page.trace.event_counts.values().sum::<u64>(), "event")));
        if page.trace.waits.is_empty() {
            page.paragraph(missing::SAMPLES);
        }
    }
}

/// The length leaves out attaching, so a moment near the end can seem to lie beyond it.
fn write_time_origin(page: &mut Page<'_>, findings: &[Finding<'_>]) {
    let trace = page.trace;
    let is_beyond =
        |finding: &Finding<'_>| finding.fields["at_seconds"].as_f64().is_some_and(|at| at > trace.seconds());
    let first = trace.covered.parts_of(0..u64::MAX).next().filter(|first| first.start >= NOTABLE_OFFSET);
    if let Some(first) = first.filter(|_| findings.iter().any(is_beyond)) {
        page.line(format!(
            "Times count from the file's start, and this recording from {} s",
            number(first.start as f64 / 1e9)
        ));
    }
}

fn write_findings(page: &mut Page<'_>, findings: &[Finding<'_>]) {
    if !findings.is_empty() {
        page.gap();
    }
    for (finding, number) in findings.iter().take(MOST_FINDINGS).zip(1..) {
        page.line(format!("{number}. {}", finding.text));
        if let Some(stack) = finding.fields["stack"].as_array().filter(|stack| !stack.is_empty()) {
            page.line(format!("   Stack: {}", innermost_frames(stack)));
        }
        page.line(format!("   Next: {}", finding.next));
    }
    if findings.len() > MOST_FINDINGS {
        page.line(format!("{} more like these are in --json", findings.len() - MOST_FINDINGS));
    }
}

fn innermost_frames(stack: &[serde_json::Value]) -> String {
    let mut names: Vec<_> = stack.iter().filter_map(|name| Some(clipped(name.as_str()?, NAME_WIDTH))).collect();
    names.dedup();
    let rest = if names.len() > MOST_STACK_FRAMES { " < ..." } else { "" };
    names.truncate(MOST_STACK_FRAMES);
    format!("{}{rest}", names.join(" < "))
}

fn write_processes(page: &mut Page<'_>, summary: &Summary<'_>) {
    let leading = summary.processes.iter().take(MOST_DETAILED).enumerate();
    let detailed = leading.filter(|(rank, process)| *rank == 0 || process.percent >= DETAIL_PERCENT).count();
    for process in &summary.processes[..detailed] {
        // Two processes share the rows that one would have.
        let rows = process.own_code.len().max(process.hottest.len());
        write_process(page, process, if detailed > 1 && rows > 4 { rows - 2 } else { rows });
    }
    let others = summary.processes[detailed..].iter().map(|process| {
        let busiest = process.own_code.first().or(process.hottest.first()).map_or("", |share| &share.name);
        [whole_percent(process.percent), label(process), clipped(busiest, NAME_WIDTH).into_owned()]
    });
    let title = match summary.process_count - summary.processes.len() {
        0 => "other processes".to_owned(),
        unlisted => format!("other processes ({} more)", count(unlisted)),
    };
    page.table(["", &title, "mostly in"], 1, others);
}

fn label(process: &Busy<'_>) -> String {
    let name = clipped(process.name, NAME_WIDTH);
    let on_host = if process.host.is_empty() { String::new() } else { format!(" on {}", process.host) };
    match (&process.pids[..], process.container) {
        ([pid], "") => format!("{name} ({pid}){on_host}"),
        ([pid], container) => format!("{name} ({pid}, container {container:.12}){on_host}"),
        (pids, _) => format!("{name} ({})", counted(pids.len(), "process")),
    }
}

fn write_process(page: &mut Page<'_>, process: &Busy<'_>, rows: usize) {
    let split = &process.split_percent;
    let parts = [
        ("managed", split.managed),
        ("JIT", split.jit),
        ("GC", split.gc),
        ("native", split.native),
        ("kernel", split.kernel),
    ];
    let is_dotnet = split.managed + split.jit + split.gc > 0.0;
    // dotnet-trace sees managed frames only.
    let skipped = if page.trace.sample_kind == SampleKind::ThreadTime {
        parts.len()
    } else if is_dotnet {
        0
    } else {
        3
    };
    let parts: Vec<_> =
        parts[skipped..].iter().map(|(kind, share)| format!("{kind} {}", whole_percent(*share))).collect();
    page.gap();
    page.line(
        format!("{}: {}    {}", label(process), page.sampled_time(process.sampled_seconds), parts.join("  "))
            .trim_end(),
    );

    let cell = |shares: &[Share<'_>], row: usize| {
        let share = shares.get(row)?;
        Some(format!("{:>4}  {}", whole_percent(share.percent), clipped(&share.name, NAME_WIDTH)))
    };
    let no_own_code = |row| if row == 0 { "      (none with a name)".to_owned() } else { String::new() };
    let rows = (0..rows).map(|row| {
        [
            cell(&process.own_code, row).unwrap_or_else(|| no_own_code(row)),
            cell(&process.hottest, row).unwrap_or_default(),
        ]
    });
    let title = if process.lacks_own_code { "libraries, with what they call" } else { "own code, with what it calls" };
    page.table([&format!("{title:40}"), "hottest functions"], 0, rows);
}

/// The views that have something to show.
fn next_steps(page: &Page<'_>) -> String {
    let trace = page.trace;
    let views = [
        ("cpu", !trace.samples.is_empty()),
        ("requests", !trace.requests.routes.is_empty() || !trace.requests.unfinished.is_empty()),
        ("gc", trace.selected_processes().any(|process| !process.gc.collections.is_empty())),
        ("alloc", !trace.allocations.is_empty()),
        ("exceptions", !trace.exceptions.is_empty()),
        ("blocked", !trace.waits.is_empty() || !trace.contentions.is_empty()),
        ("counters", trace.selected_processes().any(|process| !process.counters.is_empty())),
        ("jit", trace.selected_processes().any(|process| process.jit.total.compiled.count > 0)),
        ("events", true),
    ];
    let names: Vec<_> = views.iter().filter(|(_, has_data)| *has_data).map(|(name, _)| *name).collect();
    format!("More: {} {}", page.command, names.join("|"))
}
