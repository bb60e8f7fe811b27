//! Turns a session's NetTrace stream into records.
//!
//! The stream is the target's word: it may speak only of its own process, of the providers that
//! were asked for, and of the past.

use std::io::BufReader;

use super::Shared;
use super::link::{Link, Phase};
use crate::dotnet::code_events::{CodeEvent, announces_exit};
use crate::dotnet::user_event::CLR_EVENTS_WITH_STACKS;
use crate::dotnet::{CLR_PROVIDER, Provider, Session, metrics_complaint};
use crate::model::{EventSchema, Loss, Tid, Timestamp};
use crate::nettrace::reader::{self, Block, ReadError, Reader};
use crate::nettrace::vocabulary::{TRACEPOINT_PROVIDER_PREFIX, is_reserved_provider};
use crate::record::{Event, RawStack, Record, RecordKind, RuntimeChange, UserStack};
use crate::sys::clock;

/// Older samples have been written.
const LONGEST_DOUBT: std::time::Duration = std::time::Duration::from_secs(1);
/// A runtime walks no more frames than this.
const STACK_LIMIT: usize = 100;
/// The most that the Linux kernel is built for.
const MAX_CPUS: u32 = 8192;
/// Added to the inner id of a thread that ended unseen. No real id is that high, so none is mistaken for it.
const MADE_UP_BASE: u32 = 1_000_000_000;
/// ThreadCreated and ThreadTerminated, the only events of the brief threads that serve our own sessions.
const THREAD_LIFE_EVENTS: [u32; 2] = [85, 86];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Events,
    Names,
    Rundown,
}

#[derive(Default)]
pub struct Outcome {
    /// How many events did not fit in the runtime's buffer.
    pub lost: u64,
    pub error: Option<ReadError>,
    /// A runtime that never finished starting sends nothing, and has nothing to send.
    has_begun: bool,
    has_made_up_ids: bool,
}

/// Reads a live session to its end, and notes whatever is missing from it.
pub fn read_live(session: &Session, content: Content, shared: &Shared, link: &Link) {
    let Outcome { lost, error, has_begun, has_made_up_ids } = read(session, content, shared, link);
    let note = |text: &str| shared.tally.note(link, text.to_owned());
    match error {
        None => {}
        Some(ReadError::Truncated { .. } | ReadError::Io(_)) => match link.phase() {
            _ if content == Content::Names || !has_begun => {}
            Phase::Abandoned => {
                note("its last events may be missing, uncounted, as it did not answer when the recording ended")
            }
            _ => note("its last 100 ms of events may be missing, uncounted, as it ended without sending them"),
        },
        Some(_) => note("later method names or events are missing, uncounted, as it sent a damaged stream"),
    }
    if content == Content::Names && lost > 0 {
        note("some method names are missing, as its runtime's buffer was full");
    }
    if has_made_up_ids {
        note("threads that ended before their ids on the host were known have ids above 1000000000");
    }
}

pub fn read(session: &Session, content: Content, shared: &Shared, link: &Link) -> Outcome {
    let clock_offset = clock::monotonic_offset(link.pid);
    let mut stream = Stream {
        content,
        shared,
        link,
        clock_offset,
        wanted: Vec::new(),
        is_exiting: false,
        outcome: Outcome::default(),
    };
    let error = stream.pump(session).err();
    if error.is_some() {
        session.abandon();
    }
    Outcome { error, ..stream.outcome }
}

struct Stream<'a> {
    content: Content,
    shared: &'a Shared,
    link: &'a Link,
    /// What the target's time namespace adds to its clock.
    clock_offset: i64,
    /// By schema index: whether its events were asked for, once that is known.
    wanted: Vec<Option<bool>>,
    is_exiting: bool,
    outcome: Outcome,
}

impl Stream<'_> {
    fn pump(&mut self, session: &Session) -> Result<(), ReadError> {
        let mut reader = Reader::new(BufReader::new(session))?;
        self.outcome.has_begun = true;
        let (mut records, mut last_event) = (Vec::new(), Timestamp(0));
        loop {
            let block = reader.read_block(|event| records.extend(self.record(event)));
            let now = clock::now();
            records.iter_mut().for_each(|record| record.time = record.time.min(now));
            last_event = records.iter().map(|record| record.time).fold(last_event, Timestamp::max);
            let newly_lost = reader.lost_events() - std::mem::replace(&mut self.outcome.lost, reader.lost_events());
            if self.content == Content::Events && newly_lost > 0 {
                records.push(Record::about(self.link.pid, now, RecordKind::Lost(Loss::RuntimeBufferFull, newly_lost)));
            }
            if self.content == Content::Names && block.is_err() && self.link.phase() != Phase::Abandoned {
                // All that it did after its last event is unknown.
                let time = last_event.max(now - LONGEST_DOUBT);
                records.push(Record::about(self.link.pid, time, RecordKind::Runtime(RuntimeChange::StreamCut)));
            }
            self.shared.inbox.post(&mut records);
            let block = block?;
            self.link.heard();
            if block == Block::End {
                return Ok(());
            }
        }
    }

    fn record(&mut self, event: &reader::Event<'_>) -> Option<Record> {
        let time = Timestamp(event.ticks.wrapping_add_signed(self.clock_offset.wrapping_neg()));
        let about_code = |time| Some(Record::about(self.link.pid, time, RecordKind::Runtime(code_change(event)?)));
        match self.content {
            Content::Names => {
                self.is_exiting |= announces_exit(event.schema, event.payload);
                let record = about_code(time)?;
                if let RecordKind::Runtime(RuntimeChange::ModuleUnloaded { .. }) = record.body {
                    if self.is_exiting {
                        return None;
                    }
                    self.link.heard_of_unload();
                }
                Some(record)
            }
            Content::Rundown => about_code(Timestamp(0)),
            Content::Events => self.is_wanted(event).then(|| {
                let (schema, payload, activity) = (event.schema.clone(), event.payload.to_vec(), event.activity);
                Record {
                    time,
                    pid: self.link.pid,
                    tid: self.thread_of(event, time),
                    cpu: if event.cpu < MAX_CPUS { event.cpu } else { 0 },
                    body: RecordKind::Event(Box::new(Event { schema, payload, activity, stack: stack(event) })),
                }
            }),
        }
    }

    fn thread_of(&mut self, event: &reader::Event<'_>, time: Timestamp) -> Tid {
        self.link.thread_ids.translate(event.tid, time).unwrap_or_else(|| {
            let is_routine = event.schema.provider == CLR_PROVIDER && THREAD_LIFE_EVENTS.contains(&event.schema.id);
            self.outcome.has_made_up_ids |= !is_routine;
            Tid(MADE_UP_BASE + event.tid % MADE_UP_BASE)
        })
    }

    fn is_wanted(&mut self, event: &reader::Event<'_>) -> bool {
        if self.wanted.len() <= event.schema_index {
            self.wanted.resize(event.schema_index + 1, None);
        }
        *self.wanted[event.schema_index].get_or_insert_with(|| {
            if let Some(complaint) = metrics_complaint(event.schema) {
                self.shared.tally.note(self.link, complaint.to_owned());
            }
            let asked_by = asked_by(self.shared.plan.providers(), event.schema);
            asked_by.inspect(|provider| self.shared.tally.saw_event_of(&provider.name)).is_some()
        })
    }
}

fn asked_by<'a>(providers: &'a [Provider], schema: &EventSchema) -> Option<&'a Provider> {
    let name = schema.provider.as_str();
    let is_ours = is_reserved_provider(name) || name.starts_with(TRACEPOINT_PROVIDER_PREFIX);
    let named = providers.iter().find(|provider| provider.name.eq_ignore_ascii_case(name));
    named.or_else(|| providers.iter().find(|provider| provider.name == "*" && !is_ours))
}

fn code_change(event: &reader::Event<'_>) -> Option<RuntimeChange> {
    Some(match CodeEvent::decode(event.schema, event.payload)? {
        CodeEvent::MethodLoaded(method) => RuntimeChange::MethodLoaded(Box::new(method)),
        CodeEvent::PrecompiledMethod(_) => return None,
        CodeEvent::MethodUnloaded { start } => RuntimeChange::MethodUnloaded { start },
        CodeEvent::ModuleLoaded { id, assembly, path } => {
            RuntimeChange::ModuleLoaded { id, assembly, path: path.into() }
        }
        CodeEvent::AssemblyLoaded { id, is_collectible } => RuntimeChange::AssemblyLoaded { id, is_collectible },
        CodeEvent::ModuleUnloaded { id } => RuntimeChange::ModuleUnloaded { id },
    })
}

/// Keeps the stacks that user_events would have, so that the two transports give the same trace.
fn stack(event: &reader::Event<'_>) -> RawStack {
    let takes_stack = event.schema.provider != CLR_PROVIDER || CLR_EVENTS_WITH_STACKS.contains(&event.schema.id);
    if !takes_stack || event.stack.is_empty() {
        return RawStack::default();
    }
    let addresses = event.stack[..event.stack.len().min(STACK_LIMIT)].to_vec();
    RawStack { kernel: Vec::new(), user: UserStack::Walked { is_cut: addresses.len() == STACK_LIMIT, addresses } }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dotnet::Level;
    use crate::nettrace::vocabulary::UNIVERSAL_SYSTEM;

    #[test]
    fn a_target_cannot_speak_for_providers_that_were_not_asked_for() {
        let passes = |asked, sent: &str| {
            let schema = EventSchema { provider: sent.to_owned(), ..EventSchema::default() };
            asked_by(&[Provider::new(asked, 0, Level::VERBOSE)], &schema).is_some()
        };
        assert!(passes("Shop", "Shop") && passes("*", "Shop"));
        assert!(!passes("Shop", "Other") && !passes("*", UNIVERSAL_SYSTEM) && !passes("*", "ucollect"));
    }
}
