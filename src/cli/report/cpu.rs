//! The cpu view's tables and trees.

use super::text::{Page, count, counted, percent};
use super::{Shown, missing};
use crate::analysis::views::cpu::{Function, Functions, Tree};

/// Deeper branches are indented no further.
const MAX_INDENT: usize = 40;

fn write_total(page: &mut Page<'_>, samples: u64, seconds: f64) {
    page.line(format!("{}: {} in {}", counted(samples, "sample"), page.sampled_time(seconds), page.length()));
}

fn with_module(function: &Function<'_>) -> String {
    match function.module {
        module if function.name.starts_with(module) && function.name[module.len()..].starts_with([' ', '+']) => {
            function.name.into()
        }
        "" => function.name.into(),
        module => format!("{}  [{}]", function.name, module.trim_matches(['[', ']'])),
    }
}

impl Shown for Functions<'_> {
    fn missing(&self) -> Option<&'static str> {
        (self.samples == 0).then_some(missing::SAMPLES)
    }

    fn write(&self, page: &mut Page<'_>) {
        write_total(page, self.samples, self.sampled_seconds);
        let exclusive = self.exclusive.iter().map(|row| {
            [
                percent(row.exclusive_percent),
                count(row.exclusive_samples),
                percent(row.inclusive_percent),
                with_module(row),
            ]
        });
        page.table(["exclusive", "samples", "inclusive", "function"], 3, exclusive);
        let inclusive = self.inclusive.iter().map(|row| {
            [
                percent(row.inclusive_percent),
                count(row.inclusive_samples),
                percent(row.exclusive_percent),
                with_module(row),
            ]
        });
        page.table(["inclusive", "samples", "exclusive", "function"], 3, inclusive);
    }
}

impl Shown for Tree<'_> {
    fn missing(&self) -> Option<&'static str> {
        (self.samples == 0).then_some(missing::SAMPLES)
    }

    /// A row is indented only where the tree branches, which keeps deep stacks on the screen.
    fn write(&self, page: &mut Page<'_>) {
        write_total(page, self.samples, self.sampled_seconds);
        // Going up the rows: whether one at each depth has been seen under the present caller.
        let (mut seen, mut has_next_sibling) = (Vec::new(), vec![false; self.tree.len()]);
        for (index, row) in self.tree.iter().enumerate().rev() {
            seen.resize(row.depth + 1, false);
            has_next_sibling[index] = std::mem::replace(&mut seen[row.depth], true);
        }
        let mut indents = vec![String::new()];
        let rows = self.tree.iter().enumerate().map(|(index, row)| {
            indents.truncate(row.depth + 1);
            let is_first = index == 0 || self.tree[index - 1].depth < row.depth;
            let (branch, below) = match (is_first, has_next_sibling[index]) {
                (true, false) => ("", ""),
                (_, true) => ("├ ", "│ "),
                (false, false) => ("└ ", "  "),
            };
            let indent = indents[row.depth].clone();
            indents.push(if indent.chars().count() < MAX_INDENT { format!("{indent}{below}") } else { indent.clone() });
            let function = &row.function;
            let exclusive =
                if function.exclusive_samples == 0 { String::new() } else { percent(function.exclusive_percent) };
            [percent(function.inclusive_percent), exclusive, format!("{indent}{branch}{}", function.name)]
        });
        page.table(["inclusive", "exclusive", "function"], 2, rows);
    }
}
