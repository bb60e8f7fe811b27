//! Keeps recent rows, so that a file can begin some time before the moment at which it is asked for.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::model::{Activity, EventSchema, Loss, Note, Timestamp};
use crate::output::Output;
use crate::process::ProcessKey;
use crate::stacks::{
    NodeId, Origin, OutputRow, ProcessFacts, RowKind, RowSink, Stack, StackTrie, ThreadFacts, WaitSpan,
};

struct KeptOrigin {
    process: Arc<ProcessFacts>,
    thread: Arc<ThreadFacts>,
    cpu: u32,
}

struct KeptEvent {
    stack: NodeId,
    schema: Arc<EventSchema>,
    payload: Box<[u8]>,
    activity: Activity,
}

/// A [`RowKind`] that owns its parts.
enum Kept {
    Sample(KeptOrigin, Stack),
    Wait(KeptOrigin, Stack, WaitSpan),
    Event(KeptOrigin, Box<KeptEvent>),
    ProcessChanged(Arc<ProcessFacts>),
    ProcessExited(ProcessKey),
    ProcessForgotten(ProcessKey),
    LateNamesSettled(ProcessKey),
    Lost(Loss, u64),
}

/// The rows that refer to one trie.
#[derive(Default)]
struct Span {
    rows: VecDeque<(Timestamp, Kept)>,
    /// `None` while that trie is the current one.
    stacks: Option<StackTrie>,
}

/// Recent rows, and every note. It leaves out `SamplingBegan`, since a file that it fills has its own start.
#[derive(Default)]
pub struct RowHistory {
    spans: VecDeque<Span>,
    notes: Vec<Note>,
    bytes: usize,
}

impl RowHistory {
    /// Drops the rows before `time`, and then the oldest until it holds at most `max_bytes`.
    /// Returns the time of the last row that went for want of room.
    pub fn trim(&mut self, time: Timestamp, max_bytes: usize) -> Option<Timestamp> {
        let mut last_crowded_out = None;
        while let Some(span) = self.spans.front_mut() {
            let Some((oldest, row)) = span.rows.front() else {
                self.bytes -= span.stacks.as_ref().map_or(0, StackTrie::heap_bytes);
                self.spans.pop_front();
                continue;
            };
            if *oldest >= time {
                if self.bytes <= max_bytes {
                    break;
                }
                last_crowded_out = Some(*oldest);
            }
            self.bytes -= row.size();
            span.rows.pop_front();
        }
        last_crowded_out
    }

    /// Writes the notes, and the rows from `since` on. `stacks` is the current trie.
    pub fn play(&self, since: Timestamp, stacks: &StackTrie, output: &mut dyn Output) {
        for note in &self.notes {
            output.write(&OutputRow { time: since, kind: RowKind::Note(note) }, stacks);
        }
        for span in &self.spans {
            let stacks = span.stacks.as_ref().unwrap_or(stacks);
            for (time, row) in span.rows.iter().filter(|(time, _)| *time >= since) {
                if output.is_due(*time) {
                    output.flush(*time, &[], stacks);
                }
                output.write(&OutputRow { time: *time, kind: row.borrowed() }, stacks);
            }
            if span.stacks.is_some() {
                output.retire_stacks(stacks);
            }
        }
    }
}

impl RowSink for RowHistory {
    fn write(&mut self, row: &OutputRow<'_>, _: &StackTrie) {
        let keep = |origin: Origin<'_>| KeptOrigin {
            process: origin.process.clone(),
            thread: origin.thread.clone(),
            cpu: origin.cpu,
        };
        let kept = match row.kind {
            RowKind::Sample { origin, stack } => Kept::Sample(keep(origin), stack),
            RowKind::Wait { origin, stack, span } => Kept::Wait(keep(origin), stack, span),
            RowKind::Event { origin, stack, schema, payload, activity } => {
                let event = KeptEvent { stack, schema: schema.clone(), payload: payload.into(), activity: *activity };
                Kept::Event(keep(origin), Box::new(event))
            }
            RowKind::ProcessChanged(process) => Kept::ProcessChanged(process.clone()),
            RowKind::ProcessExited(key) => Kept::ProcessExited(key),
            RowKind::ProcessForgotten(key) => Kept::ProcessForgotten(key),
            RowKind::LateNamesSettled(key) => Kept::LateNamesSettled(key),
            RowKind::Lost(loss, count) => Kept::Lost(loss, count),
            RowKind::Note(note) => return self.notes.push(note.clone()),
            RowKind::SamplingBegan => return,
        };
        self.bytes += kept.size();
        match self.spans.back_mut().filter(|span| span.stacks.is_none()) {
            Some(span) => span.rows.push_back((row.time, kept)),
            None => self.spans.push_back(Span { rows: VecDeque::from([(row.time, kept)]), stacks: None }),
        }
    }

    fn retire_stacks(&mut self, stacks: &StackTrie) {
        if let Some(span) = self.spans.back_mut().filter(|span| span.stacks.is_none()) {
            span.stacks = Some(stacks.snapshot());
            self.bytes += stacks.heap_bytes();
        }
    }
}

impl KeptOrigin {
    fn borrowed(&self) -> Origin<'_> {
        Origin { process: &self.process, thread: &self.thread, cpu: self.cpu }
    }
}

impl Kept {
    fn size(&self) -> usize {
        let boxed = if let Kept::Event(_, event) = self { size_of::<KeptEvent>() + event.payload.len() } else { 0 };
        size_of::<(Timestamp, Kept)>() + boxed
    }

    fn borrowed(&self) -> RowKind<'_> {
        match self {
            Kept::Sample(origin, stack) => RowKind::Sample { origin: origin.borrowed(), stack: *stack },
            Kept::Wait(origin, stack, span) => RowKind::Wait { origin: origin.borrowed(), stack: *stack, span: *span },
            Kept::Event(origin, event) => {
                let KeptEvent { stack, schema, payload, activity } = &**event;
                RowKind::Event { origin: origin.borrowed(), stack: *stack, schema, payload, activity }
            }
            Kept::ProcessChanged(process) => RowKind::ProcessChanged(process),
            Kept::ProcessExited(key) => RowKind::ProcessExited(*key),
            Kept::ProcessForgotten(key) => RowKind::ProcessForgotten(*key),
            Kept::LateNamesSettled(key) => RowKind::LateNamesSettled(*key),
            Kept::Lost(loss, count) => RowKind::Lost(*loss, *count),
        }
    }
}
