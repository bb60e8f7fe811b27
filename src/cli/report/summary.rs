//! The summary, on one screen.

use super::text::{Page, clipped, count, counted, number, whole_percent};
use super::{Shown, blocked, missing};
use crate::analysis::SampleKind;
use crate::analysis::views::summary::{Busy, Finding, FindingKind, Share, Summary};
use crate::cli::trace_file::{display_name, is_standard_stream};

/// Processes with less of the samples get one line, not tables.
const DETAIL_PERCENT: f64 = 15.0;
const MOST_DETAILED: usize = 2;
const MOST_FINDINGS: usize = 5;
const NAME_WIDTH: usize = 48;

impl Shown for Summary<'_> {
    fn missing(&self) -> Option<&'static str> {
        None
    }

    fn write(&self, page: &mut Page<'_>) {
        let (name, length) = (display_name(page.file), page.length());
        if self.samples == 0 {
            page.line(format!("{name}: {length}, {}", counted(page.trace.event_counts.values().sum::<u64>(), "event")));
            missing::SAMPLES.lines().filter(|_| page.trace.waits.is_empty()).for_each(|line| page.line(line));
        } else {
            page.line(format!(
                "{name}: {length}, {}, {}",
                counted(self.samples, "sample"),
                page.sampled_time(self.sampled_seconds)
            ));
        }

        let leading = self.processes.iter().take(MOST_DETAILED).enumerate();
        let detailed = leading.filter(|(rank, process)| *rank == 0 || process.percent >= DETAIL_PERCENT).count();
        for process in &self.processes[..detailed] {
            // Two processes share the rows that one would have.
            let rows = process.own_code.len().max(process.hottest.len());
            write_process(page, process, if detailed > 1 && rows > 4 { rows - 2 } else { rows });
        }
        let others = self.processes[detailed..].iter().map(|process| {
            let busiest = process.own_code.first().or(process.hottest.first()).map_or("", |share| &share.name);
            [whole_percent(process.percent), label(process), clipped(busiest, NAME_WIDTH).into_owned()]
        });
        let unlisted = self.process_count - self.processes.len();
        let title =
            if unlisted > 0 { format!("other processes ({} more)", count(unlisted)) } else { "other processes".into() };
        page.table(["", &title, "mostly in"], 1, others);

        if !self.findings.is_empty() {
            page.gap();
        }
        for finding in self.findings.iter().take(MOST_FINDINGS) {
            describe(finding, self.process_count > 1 || self.samples == 0).for_each(|line| page.line(line));
        }
        if self.findings.len() > MOST_FINDINGS {
            page.line(format!("{} more like these are in --json", self.findings.len() - MOST_FINDINGS));
        }
        page.last_line = Some(next_steps(page));
    }
}

fn label(process: &Busy<'_>) -> String {
    let name = clipped(process.name, NAME_WIDTH);
    match (&process.pids[..], process.container) {
        ([pid], "") => format!("{name} ({pid})"),
        ([pid], container) => format!("{name} ({pid}, container {container:.12})"),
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
    page.table([&format!("{:40}", "own code, with what it calls"), "hottest functions"], 0, rows);
}

fn describe(finding: &Finding<'_>, names_process: bool) -> impl Iterator<Item = String> {
    let mut second_line = None;
    let short = |name| clipped(name, NAME_WIDTH);
    let (topic, text) = match &finding.what {
        FindingKind::Gc { collections, pause_percent_of_trace, longest_pause_ms, commonest_reason } => (
            "GC",
            format!(
                "paused {} of the time by {}, mostly {commonest_reason}; the longest took {} ms",
                whole_percent(*pause_percent_of_trace),
                counted(*collections, "collection"),
                number(*longest_pause_ms)
            ),
        ),
        FindingKind::Exceptions { per_second, commonest_type, method, .. } => {
            let type_name = commonest_type.rsplit('.').next().unwrap_or(commonest_type);
            (
                "Exceptions",
                format!("{} a second, mostly {} in {}", number(*per_second), short(type_name), short(method)),
            )
        }
        FindingKind::Contention { count, seconds, method } => (
            "Locks",
            format!("{} s in {}, mostly in {}", number(*seconds), counted(*count, "contention"), short(method)),
        ),
        FindingKind::Blocked { wait, seconds, method } => {
            ("Blocked", format!("{} thread s in {} ({})", number(*seconds), short(method), wait.label()))
        }
        FindingKind::Starvation(starvation) => {
            let [cause, place] = blocked::describe_starvation(starvation);
            second_line = Some(place);
            ("Thread pool", cause)
        }
    };
    let process =
        if names_process { format!(" in {} ({})", short(finding.process), finding.pid) } else { String::new() };
    std::iter::once(format!("{topic}{process}: {text}")).chain(second_line)
}

/// The views that have something to show.
fn next_steps(page: &Page<'_>) -> String {
    let trace = page.trace;
    let views = [
        ("cpu", !trace.samples.is_empty()),
        ("gc", trace.selected_processes().any(|process| !process.gc.collections.is_empty())),
        ("alloc", !trace.allocations.is_empty()),
        ("exceptions", !trace.exceptions.is_empty()),
        ("blocked", !trace.waits.is_empty() || !trace.contentions.is_empty()),
        ("counters", trace.selected_processes().any(|process| !process.counters.is_empty())),
        ("events", true),
    ];
    let names: Vec<_> = views.iter().filter(|(_, has_data)| *has_data).map(|(name, _)| *name).collect();
    let file = if is_standard_stream(page.file) { "FILE".into() } else { page.file.display().to_string() };
    format!("More: ucollect report {file} {}", names.join("|"))
}
