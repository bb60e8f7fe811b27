//! Builds a report's lines.

use std::io::{self, Write};

pub use crate::analysis::words::{clipped, count, counted, megabytes, number, percent, whole_percent};
use crate::analysis::{SampleKind, Trace};
use crate::cli::columns;
use crate::model::printable;

const MOST_NOTES: usize = 2;
const MAX_CELL_WIDTH: usize = 2000;

/// Paragraphs and tables.
#[derive(Default)]
pub struct Lines(Vec<String>);

/// The text of one view of a trace.
pub struct Page<'a> {
    pub trace: &'a Trace,
    /// What the trace is called in a heading.
    pub title: &'a str,
    /// `ucollect report FILE`, as it can be typed.
    pub command: &'a str,
    pub lines: Lines,
    /// Follows the warnings.
    pub last_line: Option<String>,
}

impl Lines {
    pub fn line(&mut self, text: impl Into<String>) {
        self.0.push(text.into());
    }

    /// A blank line, unless there is nothing above it.
    pub fn gap(&mut self) {
        if self.0.last().is_some_and(|line| !line.is_empty()) {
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
            self.0.extend(columns::align(&rows, &Vec::from_iter(0..numeric)).iter().map(|line| format!("  {line}")));
        }
    }

    pub fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        for line in &self.0 {
            writeln!(out, "{}", printable(line))?;
        }
        Ok(())
    }
}

impl<'a> Page<'a> {
    pub fn new(trace: &'a Trace, title: &'a str, command: &'a str) -> Page<'a> {
        Page { trace, title, command, lines: Lines::default(), last_line: None }
    }

    pub fn line(&mut self, text: impl Into<String>) {
        self.lines.line(text);
    }

    /// A message of ours that has several lines. A line break in a name must not be taken for one.
    pub fn paragraph(&mut self, text: &str) {
        for line in text.lines() {
            self.line(line);
        }
    }

    pub fn gap(&mut self) {
        self.lines.gap();
    }

    pub fn table<const N: usize>(
        &mut self,
        head: [&str; N],
        numeric: usize,
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        self.lines.table(head, numeric, rows);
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
        self.lines.0.extend(closing);
        self.lines.print(out)
    }
}

/// Prints a message of several lines on stderr.
pub fn say_lines(text: &str) {
    for line in text.lines() {
        crate::cli::say(line);
    }
}
