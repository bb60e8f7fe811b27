//! One thing that stands out, with its evidence and the next step.

use std::ops::Range;

use serde::Serialize;

use crate::analysis::clock::{Clock, Precision};
use crate::analysis::trace::Trace;

/// How likely a kind of finding is to be the cause of the others. The likeliest comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Ended,
    Stuck,
    /// It is held at a limit, which slows all that it does.
    Limited,
    Cause,
    /// It often follows from something else.
    Symptom,
}

/// Its fields are the JSON of `findings`.
#[derive(Debug, Serialize)]
pub struct Finding<'a> {
    pub kind: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub host: &'a str,
    pub pid: u32,
    pub process: &'a str,
    /// One sentence.
    pub text: String,
    /// The command that tells more.
    pub next: String,
    /// An object with the fields of its kind.
    #[serde(flatten)]
    pub fields: serde_json::Value,
    #[serde(skip)]
    pub rank: Rank,
    /// Orders the findings of one rank: roughly, the share of the time that it costs.
    #[serde(skip)]
    pub impact: f64,
    #[serde(skip)]
    pub process_index: usize,
    /// When it happened, unless that is throughout.
    #[serde(skip)]
    pub span: Option<Range<u64>>,
}

impl Finding<'_> {
    /// Says when it happened, at the end of its sentence and as `since` and `until`.
    pub(super) fn add_clock_time(&mut self, trace: &Trace) {
        let Some(span) = &self.span else { return };
        let clock = Clock::local(&trace.started);
        let when = clock.spell_span(span, clock.precision_within(&trace.window));
        self.text = format!("{} ({when}).", self.text.trim_end_matches('.'));
        self.fields["since"] = clock.spell(span.start, Precision::Exact).into();
        self.fields["until"] = clock.spell(span.end, Precision::Exact).into();
    }
}
