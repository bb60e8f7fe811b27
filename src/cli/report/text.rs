//! Builds a report's lines, and spells its numbers.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;

use crate::analysis::{SampleKind, Trace};
use crate::cli::columns;
use crate::model::{grouped, plural, printable};

const MOST_NOTES: usize = 2;
const MAX_CELL_WIDTH: usize = 2000;

pub struct Page<'a> {
    pub trace: &'a Trace,
    pub file: &'a Path,
    lines: Vec<String>,
    /// Follows the warnings.
    pub last_line: Option<String>,
}

impl<'a> Page<'a> {
    pub fn new(trace: &'a Trace, file: &'a Path) -> Page<'a> {
        Page { trace, file, lines: Vec::new(), last_line: None }
    }

    pub fn line(&mut self, text: impl Into<String>) {
        self.lines.push(text.into());
    }

    /// A blank line, unless the page is empty.
    pub fn gap(&mut self) {
        if self.lines.last().is_some_and(|line| !line.is_empty()) {
            self.line("");
        }
    }

    /// A table whose first `numeric` columns stand to the right. One without rows is left out.
    pub fn table<const N: usize>(
        &mut self,
        head: [&str; N],
        numeric: usize,
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows = std::iter::once(head.map(str::to_owned)).chain(rows);
        let rows: Vec<_> = rows.map(|row| row.map(|cell| clipped(&cell, MAX_CELL_WIDTH).into_owned())).collect();
        if rows.len() > 1 {
            self.gap();
            self.lines
                .extend(columns::align(&rows, &Vec::from_iter(0..numeric)).iter().map(|line| format!("  {line}")));
        }
    }

    /// `25.1 CPU s`.
    pub fn sampled_time(&self, seconds: f64) -> String {
        format!("{} {} s", number(seconds), if self.trace.sample_kind == SampleKind::Cpu { "CPU" } else { "thread" })
    }

    pub fn length(&self) -> String {
        format!("{} s", number(self.trace.seconds()))
    }

    pub fn print(mut self, warnings: &[String], notes: &[String], out: &mut dyn Write) -> io::Result<()> {
        let mut closing: Vec<_> = warnings.iter().map(|warning| format!("warning: {warning}")).collect();
        closing.extend(notes.iter().take(MOST_NOTES).map(|note| format!("note: {note}")));
        if notes.len() > MOST_NOTES {
            closing.push(format!("note: {} more are in --json", notes.len() - MOST_NOTES));
        }
        closing.extend(self.last_line.take());
        if !closing.is_empty() {
            self.gap();
        }
        self.lines.extend(closing);
        self.lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))
    }
}

pub fn count(value: impl TryInto<u64>) -> String {
    grouped(value.try_into().unwrap_or(u64::MAX))
}

/// `1 thread`, `2 threads`.
pub fn counted(value: impl TryInto<u64>, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    plural(value.try_into().unwrap_or(u64::MAX), noun, &format!("{noun}{ending}"))
}

/// Three significant digits, and every digit before the point.
pub fn number(value: f64) -> String {
    let sign = if value < 0.0 { "-" } else { "" };
    match value.abs() {
        size if size >= 1e18 || !size.is_finite() => format!("{value:.2e}"),
        size if size >= 99.95 || size.fract() == 0.0 => format!("{sign}{}", grouped(size.round() as u64)),
        size => format!("{value:.*}", (2.0 - size.log10().floor()).clamp(0.0, 6.0) as usize),
    }
}

pub fn percent(value: f64) -> String {
    format!("{value:.1}%")
}

pub fn whole_percent(value: f64) -> String {
    if value > 0.0 && value < 0.5 { "<1%".into() } else { format!("{value:.0}%") }
}

pub fn megabytes(bytes: f64) -> String {
    format!("{} MB", number(bytes / 1e6))
}

/// Cuts out the middle, since both ends of a long name tell something.
pub fn clipped(text: &str, width: usize) -> Cow<'_, str> {
    let length = text.chars().count();
    if length <= width {
        return text.into();
    }
    let head = width / 2;
    text.chars().take(head).chain(['…']).chain(text.chars().skip(length + head + 1 - width)).collect()
}

#[test]
fn numbers_are_short_but_keep_their_size() {
    let shown = [0.0, 12.0, 0.012_345, 25.149, 99.96, -1234.5, 1e300].map(number);
    assert_eq!(shown, ["0", "12", "0.0123", "25.1", "100", "-1,235", "1.00e300"]);
    assert_eq!([clipped("abcdef", 6), clipped("abcdefg", 6)], ["abcdef", "abc…fg"]);
}
