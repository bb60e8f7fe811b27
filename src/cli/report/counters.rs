//! The counters view: a small chart for each counter, or CSV.

use std::io::{self, Write};

use super::document::{Report, Shown};
use super::missing;
use super::text::{Page, number, say_lines};
use crate::analysis::views::counters::{Counters, Series, counters};
use crate::cli::{say, trace_file};
use crate::model::printable;

const CHART_WIDTH: usize = 24;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn show(report: &Report<'_>) -> anyhow::Result<()> {
    let mut view = counters(report.trace);
    view.counters.truncate(report.args.top_or(usize::MAX));
    if !report.args.csv {
        return report.show(&view);
    }
    for warning in &report.envelope.warnings {
        say(&format!("warning: {warning}"));
    }
    say_lines(view.missing().unwrap_or_default());
    trace_file::to_stdout(|out| write_csv(&view, out))
}

impl Shown for Counters<'_> {
    fn missing(&self) -> Option<&'static str> {
        self.counters.is_empty().then_some(missing::COUNTERS)
    }

    fn write(&self, page: &mut Page<'_>) {
        for group in self.counters.chunk_by(|a, b| (a.pid, &a.counter.provider) == (b.pid, &b.counter.provider)) {
            let title = format!("{} in {} ({})", group[0].counter.provider, group[0].process, group[0].pid);
            let rows = group.iter().map(|series| {
                let [min, mean, max] = [series.min, series.mean, series.max].map(number);
                [min, mean, max, series.counter.unit.clone(), chart(series), series.counter.label()]
            });
            page.table(["min", "mean", "max", "unit", "chart", &title], 3, rows);
        }
    }
}

/// Bars from zero up. A bar for several values shows the highest, so that no spike is averaged away.
fn chart(series: &Series<'_>) -> String {
    let base = series.min.min(0.0);
    let bar = |points: &[(f64, f64)]| {
        let value = points.iter().map(|&(_, value)| value).fold(base, f64::max);
        let height = (value - base) / (series.max - base) * (BARS.len() - 1) as f64;
        BARS[(height.round() as usize).min(BARS.len() - 1)]
    };
    series.points.chunks(series.points.len().div_ceil(CHART_WIDTH).max(1)).map(bar).collect()
}

fn write_csv(view: &Counters<'_>, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "seconds,pid,process,provider,counter,tags,unit,value")?;
    for series in &view.counters {
        let counter = series.counter;
        let names =
            [series.process, &counter.provider, &counter.name, &counter.tags, &counter.unit].map(csv_text).join(",");
        for (time, value) in &series.points {
            writeln!(out, "{time},{},{names},{value}", series.pid)?;
        }
    }
    Ok(())
}

/// Quotes as RFC 4180 does, and keeps a spreadsheet from taking a name for a formula.
fn csv_text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    let text = format!("{guard}{}", printable(text));
    if text.contains([',', '"', ';']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

#[test]
fn names_stay_text_in_a_spreadsheet() {
    assert_eq!(
        ["=cmd()", "a=\"b\",c", "two\nlines"].map(csv_text),
        ["'=cmd()", "\"a=\"\"b\"\",c\"", "two\u{fffd}lines"]
    );
}
