//! `--tree`, `--callers` and `--callees`.

use super::document::{Report, Shown};
use super::missing;
use super::text::{Page, counted, megabytes, number, percent};
use crate::analysis::views::tree::{self, Direction, Tree, TreeRow, Weight};

/// Deeper branches are indented no further.
const MAX_INDENT: usize = 40;

/// `width` is the most branches that one fork shows.
pub fn show(report: &Report<'_>, weight: Weight, width: usize) -> anyhow::Result<()> {
    let trace = report.trace;
    report.show(&match (&report.args.callers, &report.args.callees) {
        (Some(method), _) => tree::relatives(trace, weight, method, Direction::Callers, width)?,
        (_, Some(method)) => tree::relatives(trace, weight, method, Direction::Callees, width)?,
        (None, None) => tree::call_tree(trace, weight, width),
    })
}

impl Shown for Tree<'_> {
    fn missing(&self) -> Option<&'static str> {
        self.tree.is_empty().then_some(match self.unit {
            Weight::Samples => missing::SAMPLES,
            Weight::Bytes => missing::ALLOCATIONS,
            Weight::Exceptions => missing::EXCEPTIONS,
            Weight::Waiting => missing::WAITS,
        })
    }

    fn write(&self, page: &mut Page<'_>) {
        let total = match self.unit {
            Weight::Samples => {
                let time = page.sampled_time(self.sampled_seconds.unwrap_or_default());
                format!("{}: {time}", counted(self.samples, "sample"))
            }
            Weight::Bytes => format!("{} allocated", megabytes(self.total)),
            Weight::Exceptions => counted(self.samples, "exception"),
            Weight::Waiting => format!("Threads waited {} s", number(self.total)),
        };
        page.line(format!("{total} in {}", page.length()));
        let rows = self.tree.iter().zip(indents(&self.tree)).map(|(row, indent)| {
            let function = &row.function;
            let exclusive = if row.exclusive == 0.0 { String::new() } else { percent(function.exclusive_percent) };
            let name = match row.left_out {
                Some(1) => "[1 smaller branch]".to_owned(),
                Some(branches) => format!("[{branches} smaller branches]"),
                None => function.name.to_owned(),
            };
            [percent(function.inclusive_percent), exclusive, format!("{indent}{name}")]
        });
        page.table(["inclusive", "exclusive", "function"], 2, rows);
    }
}

/// A row is indented only where the tree branches, which keeps deep stacks on the screen.
fn indents(rows: &[TreeRow<'_>]) -> Vec<String> {
    let mut by_depth = vec![String::new()];
    let mut indents = Vec::new();
    for (index, (row, has_next_sibling)) in rows.iter().zip(have_next_sibling(rows)).enumerate() {
        by_depth.truncate(row.depth + 1);
        let is_first = index == 0 || rows[index - 1].depth < row.depth;
        let (branch, below) = match (is_first, has_next_sibling) {
            (true, false) => ("", ""),
            (_, true) => ("├ ", "│ "),
            (false, false) => ("└ ", "  "),
        };
        let indent = &by_depth[row.depth];
        indents.push(format!("{indent}{branch}"));
        by_depth.push(if indent.chars().count() < MAX_INDENT { format!("{indent}{below}") } else { indent.clone() });
    }
    indents
}

fn have_next_sibling(rows: &[TreeRow<'_>]) -> Vec<bool> {
    // Going up the rows: whether one at each depth has been seen under the present caller.
    let mut seen = Vec::new();
    let mut answers = vec![false; rows.len()];
    for (index, row) in rows.iter().enumerate().rev() {
        seen.resize(row.depth + 1, false);
        answers[index] = seen[row.depth];
        seen[row.depth] = true;
    }
    answers
}
