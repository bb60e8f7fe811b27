//! Turns a session's NetTrace stream into records.
//!
//! The stream is the target's word: it may speak only of its own process, of the providers that
//! were asked for, and of the past.

use std::borrow::Cow;
use std::io::BufReader;
use std::time::Duration;

use super::command::{RuntimeCommand, StopReason};
use super::link::Link;
use super::meters::MeterWatch;
use super::shared::Shared;
use super::threads::lock;
use crate::dotnet::clr_events::{CONTENTION_START, replace_holder_tid};
use crate::dotnet::code_events::{CodeEvent, JITTING_STARTED, announces_exit};
use crate::dotnet::request_events::{RequestEvent, request_mark, step_payload};
use crate::dotnet::user_event::CLR_EVENTS_WITH_STACKS;
use crate::dotnet::{CLR_PROVIDER, Provider, Session};
use crate::model::{Activity, Cause, EventSchema, Loss, Missing, RuntimeProblem, Tid, Timestamp};
use crate::nettrace::payload;
use crate::nettrace::reader::{self, Block, ReadError, Reader};
use crate::nettrace::vocabulary::{TRACEPOINT_PROVIDER_PREFIX, is_reserved_provider};
use crate::record::{EventBuffer, EventOrigin, EventParts, Record, RecordKind, RuntimeChange};
use crate::sys::clock;

/// Older samples have been written.
const LONGEST_DOUBT: Duration = Duration::from_secs(1);

/// The most that the Linux kernel is built for.
const MAX_CPUS: u32 = 8192;
/// Added to the inner id of a thread that ended unseen. No real id is that high, so none is mistaken for it.
const MADE_UP_BASE: u32 = 1_000_000_000;
/// ThreadCreated and ThreadTerminated, the only events of the brief threads that serve our own sessions.
const THREAD_LIFE_EVENTS: [u32; 2] = [85, 86];

/// What a session is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Names,
    Rundown,
    Events,
    /// The starts and ends of requests.
    Requests,
    /// The starts and ends of their tasks.
    Tasks,
    /// What else happens to those.
    Steps,
    Counters,
}

impl Content {
    pub fn has_stacks(self) -> bool {
        matches!(self, Content::Events | Content::Tasks)
    }

    fn is_of_spell(self) -> bool {
        matches!(self, Content::Tasks | Content::Steps)
    }

    fn is_about_code(self) -> bool {
        matches!(self, Content::Names | Content::Rundown)
    }
}

/// How a stream ended.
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
pub fn read_live(session: &Session, content: Content, providers: &[Provider], shared: &Shared, link: &Link) {
    let Outcome { lost, error, has_begun, has_made_up_ids } = read(session, content, providers, shared, link);
    let miss = |missing, cause| shared.totals.miss(link, missing, cause);
    match error {
        None => {}
        Some(ReadError::Truncated { .. } | ReadError::Io(_)) => match link.stop_reason() {
            _ if content == Content::Names || !has_begun => {}
            Some(StopReason::NoLongerTarget) => {}
            Some(StopReason::NotAnswering) => miss(Missing::LastEvents, Cause::SilentAtEnd),
            _ => miss(Missing::LastFlush, Cause::EndedEarly),
        },
        Some(_) => miss(Missing::LaterEvents, Cause::DamagedStream),
    }
    if content == Content::Names && lost > 0 {
        miss(Missing::SomeNames, Cause::BufferFull);
    }
    if has_made_up_ids {
        shared.totals.note(link, RuntimeProblem::MadeUpThreadIds);
    }
}

/// `providers` are those that the session asked for.
pub fn read(session: &Session, content: Content, providers: &[Provider], shared: &Shared, link: &Link) -> Outcome {
    let mut stream = Stream {
        content,
        providers,
        shared,
        link,
        clock_offset: clock::monotonic_offset(link.pid),
        handlings: Vec::new(),
        meters: MeterWatch::new(providers),
        is_exiting: false,
        records: Vec::new(),
        events: EventBuffer::default(),
        outcome: Outcome::default(),
    };
    let error = stream.pump(session).err();
    if error.is_some() {
        session.abandon();
    }
    Outcome { error, ..stream.outcome }
}

/// What becomes of the events of one type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Handling {
    Drop,
    Keep,
    KeepWithStack,
}

/// A session's stream, as far as it has been read.
struct Stream<'a> {
    content: Content,
    providers: &'a [Provider],
    shared: &'a Shared,
    link: &'a Link,
    /// What the target's time namespace adds to its clock.
    clock_offset: i64,
    /// By schema index, once the first such event has come.
    handlings: Vec<Option<Handling>>,
    meters: MeterWatch,
    is_exiting: bool,
    /// Those of the block in hand.
    records: Vec<Record>,
    events: EventBuffer,
    outcome: Outcome,
}

impl Stream<'_> {
    fn pump(&mut self, session: &Session) -> Result<(), ReadError> {
        let mut reader = Reader::new(BufReader::new(session))?;
        self.outcome.has_begun = true;
        let mut last_event = Timestamp(0);
        loop {
            let mut events = 0;
            let block = reader.read_block(|event| {
                events += 1;
                self.take(event);
            });
            self.events.seal(&mut self.records);
            let now = clock::now();
            for record in &mut self.records {
                record.time = record.time.min(now);
                last_event = last_event.max(record.time);
            }
            let newly_lost = reader.lost_events() - self.outcome.lost;
            self.outcome.lost = reader.lost_events();
            if newly_lost > 0 && !self.content.is_about_code() {
                self.add(now, RecordKind::Lost(Loss::RuntimeBufferFull, newly_lost));
            }
            let was_hung_up_on = self.link.stop_reason() == Some(StopReason::NotAnswering);
            if self.content == Content::Names && block.is_err() && !was_hung_up_on {
                // All that it did after its last event is unknown.
                self.add(last_event.max(now - LONGEST_DOUBT), RecordKind::Runtime(RuntimeChange::StreamCut));
            }
            if self.content.is_of_spell() && lock(&self.link.step_budget).spend(events, now) {
                self.link.send(RuntimeCommand::StopFollowing);
            }
            self.shared.inbox.post(&mut self.records);
            let block = block?;
            self.link.heard();
            if block == Block::End {
                return Ok(());
            }
        }
    }

    fn add(&mut self, time: Timestamp, body: RecordKind) {
        self.records.push(Record::about(self.link.pid, time, body));
    }

    fn take(&mut self, event: &reader::Event<'_>) {
        let time = Timestamp(event.ticks.wrapping_add_signed(self.clock_offset.wrapping_neg()));
        match self.content {
            Content::Names if event.schema.id == JITTING_STARTED => {
                if self.shared.options.selection.adds_compile_starts {
                    self.take_event(event, time);
                }
            }
            Content::Names => self.take_code_change(event, time),
            Content::Rundown => {
                if let Some(change) = code_change(event) {
                    self.add(Timestamp(0), RecordKind::Runtime(change));
                }
            }
            _ => self.take_event(event, time),
        }
    }

    fn take_code_change(&mut self, event: &reader::Event<'_>, time: Timestamp) {
        self.is_exiting |= announces_exit(event.schema, event.payload);
        let Some(change) = code_change(event) else { return };
        if let RuntimeChange::ModuleUnloaded { .. } = change {
            // An exiting runtime announces the end of every module, and goes on running their code.
            if self.is_exiting {
                return;
            }
            self.link.heard_of_unload();
        }
        self.add(time, RecordKind::Runtime(change));
    }

    fn take_event(&mut self, event: &reader::Event<'_>, time: Timestamp) {
        let handling = self.handling(event);
        let payload = match self.content {
            _ if handling == Handling::Drop => None,
            Content::Tasks | Content::Steps => step_payload(event.schema, event.payload).map(Cow::Owned),
            _ => Some(payload::conformed(&event.schema.fields, event.payload)),
        };
        let Some(mut payload) = payload else { return };
        if event.schema.id == CONTENTION_START && event.schema.provider == CLR_PROVIDER {
            let on_host = |inner| self.link.thread_ids.translate(inner, time).map_or(0, |tid| tid.0);
            replace_holder_tid(payload.to_mut(), |inner| if inner == 0 { 0 } else { on_host(inner) });
        }
        if self.content == Content::Requests
            && let Some(mark) = request_mark(event.payload)
        {
            lock(&self.link.step_budget).note_request(mark, time);
        }
        let tid = self.thread_of(event, time);
        let cpu = if event.cpu < MAX_CPUS { event.cpu } else { 0 };
        let origin = EventOrigin { time, pid: self.link.pid, tid, cpu };
        if self.content == Content::Counters {
            for (schema, payload) in &self.meters.observe(event, self.shared, self.link) {
                let repeated = EventParts { schema, payload, activity: &Activity::default(), stack: &[] };
                self.events.add(origin, repeated, 0, &mut self.records);
            }
        }
        let stack = if handling == Handling::KeepWithStack { event.stack } else { &[] };
        let parts = EventParts { schema: event.schema, payload: &payload, activity: &event.activity, stack };
        self.events.add(origin, parts, event.stack_key, &mut self.records);
    }

    fn thread_of(&mut self, event: &reader::Event<'_>, time: Timestamp) -> Tid {
        self.link.thread_ids.translate(event.tid, time).unwrap_or_else(|| {
            let is_routine = event.schema.provider == CLR_PROVIDER && THREAD_LIFE_EVENTS.contains(&event.schema.id);
            self.outcome.has_made_up_ids |= !is_routine;
            Tid(MADE_UP_BASE + event.tid % MADE_UP_BASE)
        })
    }

    fn handling(&mut self, event: &reader::Event<'_>) -> Handling {
        if self.handlings.len() <= event.schema_index {
            self.handlings.resize(event.schema_index + 1, None);
        }
        *self.handlings[event.schema_index].get_or_insert_with(|| {
            let schema = event.schema;
            let Some(provider) = asked_by(self.providers, schema) else { return Handling::Drop };
            self.shared.totals.saw_event_of(&provider.name);
            if !provider.admits_event(schema.id) {
                return Handling::Drop;
            }
            // These are the stacks that user_events would have, so that the two transports give the same trace.
            let takes_stack = match self.content {
                Content::Tasks => RequestEvent::needs_stack(schema),
                Content::Events => schema.provider != CLR_PROVIDER || CLR_EVENTS_WITH_STACKS.contains(&schema.id),
                _ => false,
            };
            if takes_stack { Handling::KeepWithStack } else { Handling::Keep }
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
