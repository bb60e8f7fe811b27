//! Prints one view, as text or as JSON, with what every view says about its trace.

use std::io::{self, Write};

use serde::Serialize;

use super::args::{Args, View};
use super::text::{Page, say_lines};
use crate::analysis::{SampleKind, Trace};
use crate::cli::timeline::{Loaded, TimelineJson};
use crate::cli::trace_file;

/// A view's figures, which can also be put into words.
pub trait Shown: Serialize {
    /// Why there is nothing to show.
    fn missing(&self) -> Option<&'static str>;
    fn write(&self, page: &mut Page<'_>);
}

/// What every view's JSON starts with.
#[derive(Serialize)]
pub struct Envelope<'a> {
    pub view: View,
    started: &'a str,
    seconds: f64,
    sample_kind: SampleKind,
    timeline: TimelineJson<'a>,
    pub warnings: Vec<String>,
    /// What the recording said.
    notes: &'a [String],
}

/// A trace that has been read, and what is asked of it.
pub struct Report<'a> {
    pub args: &'a Args,
    pub trace: &'a Trace,
    pub loaded: &'a Loaded,
    pub envelope: Envelope<'a>,
    /// What the trace is called in a heading.
    title: String,
    /// `ucollect report FILE`, as it can be typed.
    pub command: String,
}

impl Envelope<'_> {
    pub fn new(view: View, loaded: &Loaded) -> Envelope<'_> {
        let trace = &loaded.trace;
        Envelope {
            view,
            started: &trace.started,
            seconds: trace.seconds(),
            sample_kind: trace.sample_kind,
            timeline: loaded.json(),
            warnings: loaded.warnings(matches!(view, View::Summary | View::Cpu)),
            notes: &trace.integrity.notes,
        }
    }
}

impl<'a> Report<'a> {
    pub fn new(args: &'a Args, view: View, loaded: &'a Loaded) -> Report<'a> {
        Report {
            args,
            trace: &loaded.trace,
            loaded,
            envelope: Envelope::new(view, loaded),
            title: trace_file::title(args.paths()),
            command: trace_file::report_command(args.paths()),
        }
    }

    pub fn show(&self, view: &impl Shown) -> anyhow::Result<()> {
        if self.args.json { self.show_json(view) } else { self.show_text(view) }
    }

    fn show_json(&self, view: &impl Shown) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Document<'a, T> {
            #[serde(flatten)]
            envelope: &'a Envelope<'a>,
            #[serde(flatten)]
            view: &'a T,
        }
        say_lines(view.missing().unwrap_or_default());
        trace_file::to_stdout(|out| {
            write_json(&Document { envelope: &self.envelope, view }, out)?;
            writeln!(out)
        })
    }

    fn show_text(&self, view: &impl Shown) -> anyhow::Result<()> {
        let mut page = Page::new(self.trace, &self.title, &self.command);
        match view.missing() {
            Some(reason) => page.paragraph(reason),
            None => view.write(&mut page),
        }
        let is_first_screen = self.envelope.view == View::Summary && self.args.baseline.is_none();
        // A note may be why a view is empty.
        let notes = if is_first_screen || view.missing().is_some() { self.envelope.notes } else { &[] };
        trace_file::to_stdout(|out| page.print(&self.envelope.warnings, notes, out))
    }
}

/// Also escapes the control and direction characters that JSON allows as they are.
pub fn write_json(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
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
