//! `--per` and `--fail-above`: what one operation costs, and whether that has changed.

use std::process::ExitCode;

use anyhow::{Context, bail};
use serde::Serialize;

use super::baseline::signed;
use super::document::{Report, Shown};
use super::missing;
use super::text::{Page, count, number};
use crate::analysis::Trace;
use crate::analysis::views::baseline::Change;
use crate::analysis::views::per_operation::{self, Cost, CostChanges, Costs, Operations};
use crate::cli::say;

const ABOVE_THRESHOLD: u8 = 3;
/// What costs are divided by when `--per` names nothing.
const SECOND: &str = "second";

/// Figures, with the name of what they are divided by.
#[derive(Serialize)]
struct Per<'a, T> {
    per: &'a str,
    #[serde(flatten)]
    figures: T,
}

pub fn show(report: &Report<'_>, top: usize) -> anyhow::Result<()> {
    let figures = costs(report, report.trace, "this trace", top)?;
    report.show(&Per { per: operation_name(report), figures })
}

pub fn compare(report: &Report<'_>, baseline: &Trace, top: usize) -> anyhow::Result<ExitCode> {
    let before = costs(report, baseline, "the baseline", usize::MAX)?;
    let after = costs(report, report.trace, "this trace", usize::MAX)?;
    let figures = per_operation::compare(before, after, baseline.seconds(), top);
    let changes = Per { per: operation_name(report), figures };
    report.show(&changes)?;
    let Some(threshold) = report.args.fail_above else { return Ok(ExitCode::SUCCESS) };
    if changes.figures.totals.is_empty() {
        bail!("--fail-above has nothing to judge\nfix: record both traces with the profile that this view needs");
    }
    let mut status = ExitCode::SUCCESS;
    for total in changes.figures.above(threshold) {
        say(&format!("{} per {} grew{}, which is above {threshold}%", total.name, changes.per, growth(total)));
        status = ExitCode::from(ABOVE_THRESHOLD);
    }
    Ok(status)
}

fn operation_name<'a>(report: &Report<'a>) -> &'a str {
    report.args.per.as_deref().map_or(SECOND, str::trim)
}

fn costs(report: &Report<'_>, trace: &Trace, which: &str, top: usize) -> anyhow::Result<Costs> {
    let operations = match &report.args.per {
        Some(wanted) => Operations::of(trace, wanted).with_context(|| format!("--per cannot divide {which}"))?,
        None => Operations::seconds(trace),
    };
    Ok(per_operation::costs(trace, &operations, report.envelope.view.weight(), top))
}

/// ` by 44% ± 6%`.
fn growth(total: &Change) -> String {
    if total.before == 0.0 {
        return " from nothing".to_owned();
    }
    let [change, error] = [total.change.abs(), total.error.unwrap_or(0.0)].map(|it| 100.0 * it / total.before);
    format!(" by {change:.0}% ± {error:.0}%")
}

impl Shown for Per<'_, Costs> {
    fn missing(&self) -> Option<&'static str> {
        self.figures.tables.iter().all(|table| table.rows.is_empty()).then_some(missing::COSTS)
    }

    fn write(&self, page: &mut Page<'_>) {
        let operations = count(self.figures.operations as u64);
        page.line(format!("Costs per {}, from {operations} in {}. Errors are 95%.", self.per, page.length()));
        for table in self.figures.tables.iter().filter(|table| !table.rows.is_empty()) {
            let row = |cost: &Cost, name: &str| [number(cost.value), number(cost.error), name.to_owned()];
            let rows = table.rows.iter().map(|cost| row(cost, &cost.name));
            page.table([table.unit, "±", table.title], 2, [row(&table.total, "(all)")].into_iter().chain(rows));
        }
    }
}

impl Shown for Per<'_, CostChanges> {
    fn missing(&self) -> Option<&'static str> {
        self.figures.totals.is_empty().then_some(missing::COSTS)
    }

    fn write(&self, page: &mut Page<'_>) {
        let CostChanges { baseline_seconds, baseline_operations, operations, totals, tables } = &self.figures;
        let (before, after) = (number(*baseline_operations), number(*operations));
        page.line(format!(
            "Costs per {}. Before: {before} in the baseline's {} s. After: {after} in this trace's {}.",
            self.per,
            number(*baseline_seconds),
            page.length()
        ));
        page.gap();
        for total in totals {
            let verdict = match total.is_significant {
                Some(true) if total.change > 0.0 => format!("grew{}", growth(total)),
                Some(true) => format!("shrank{}", growth(total)),
                _ => format!("no change beyond the error of ±{}", number(total.error.unwrap_or(0.0))),
            };
            page.line(format!(
                "{}: {} before, {} after: {verdict}",
                total.name,
                number(total.before),
                number(total.after)
            ));
        }
        let row = |row: &Change| {
            let mark = if row.is_significant == Some(true) { "*" } else { " " };
            let error = format!("{} {mark}", number(row.error.unwrap_or(0.0)));
            [signed(row.change), error, number(row.before), number(row.after), row.name.clone()]
        };
        for table in tables {
            let title = format!("{} ({})", table.title, table.unit);
            page.table(
                ["change", "±  ", "before", "after", &title],
                4,
                table.grew.iter().chain(&table.shrank).map(row),
            );
        }
        page.last_line = Some("* marks a change beyond its 95% error.".to_owned());
    }
}
