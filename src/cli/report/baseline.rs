//! The tables of `--baseline`.

use super::document::Shown;
use super::text::{Page, number};
use crate::analysis::views::baseline::{Change, Comparison};

impl Shown for Comparison {
    fn missing(&self) -> Option<&'static str> {
        let is_same = self.tables.iter().all(|table| table.grew.is_empty() && table.shrank.is_empty());
        is_same.then_some("this view shows no difference between the two traces")
    }

    fn write(&self, page: &mut Page<'_>) {
        page.line(format!(
            "Before: the baseline's {} s. After: this trace's {}.",
            number(self.baseline_seconds),
            page.length()
        ));
        for table in &self.tables {
            let row = |row: &Change| [signed(row.change), number(row.before), number(row.after), row.name.clone()];
            let title = format!("{} ({})", table.title, table.unit);
            page.table(["change", "before", "after", &title], 3, table.grew.iter().chain(&table.shrank).map(row));
        }
    }
}

pub fn signed(change: f64) -> String {
    format!("{}{}", if change > 0.0 { "+" } else { "" }, number(change))
}
