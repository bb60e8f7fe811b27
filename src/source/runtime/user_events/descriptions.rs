//! Remembers what each process has said about its kinds of event.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use rustc_hash::FxHashMap;

use super::super::totals::AttachTotals;
use crate::dotnet::CLR_PROVIDER;
use crate::dotnet::code_events::method_event_version;
use crate::dotnet::user_event::{UserEvent, usual_clr_event_version};
use crate::model::{EventSchema, Pid};
use crate::nettrace::reader::parse_v5_metadata;

/// For each process. A large service describes some 100 KB of events.
const MAX_BYTES: usize = 4 << 20;
/// What a kind of event costs beyond its description.
const BYTES_PER_KIND: usize = 256;
/// How often the rings are read before an ended process can have no record left in them, or waiting.
const ROUNDS_AFTER_END: u32 = 4;

/// What the threads that attach tell the one that reads the rings.
pub enum Notice {
    SessionStarts(Pid),
    ProcessEnded(Pid),
}

/// A kind of event, in one process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kind {
    tracepoint: u16,
    id: u16,
    /// Set for the CLR's method events, of which two versions share an id.
    version: Option<u8>,
}

/// The kinds of event of every process that has a session.
pub struct Descriptions {
    /// By tracepoint.
    providers: FxHashMap<u16, String>,
    processes: FxHashMap<Pid, Described>,
    notices: Receiver<Notice>,
    totals: Arc<AttachTotals>,
}

/// What one process has described.
#[derive(Default)]
struct Described {
    schemas: FxHashMap<Kind, Arc<EventSchema>>,
    bytes: usize,
    rounds_since_end: Option<u32>,
}

impl Descriptions {
    pub fn new(providers: Vec<(u16, String)>, notices: Receiver<Notice>, totals: Arc<AttachTotals>) -> Descriptions {
        Descriptions { providers: providers.into_iter().collect(), processes: FxHashMap::default(), notices, totals }
    }

    /// Takes note of an event's description, if it has one. `None` if no session of ours wrote the event.
    pub fn learn(&mut self, pid: Pid, event: &UserEvent<'_>) -> Option<Kind> {
        if event.description.is_some() || !self.processes.contains_key(&pid) {
            self.heed_notices();
        }
        let process = self.processes.get_mut(&pid)?;
        let provider = self.providers.get(&event.tracepoint)?;
        let version =
            (provider == CLR_PROVIDER).then(|| method_event_version(event.id.into(), event.payload)).flatten();
        let kind = Kind { tracepoint: event.tracepoint, id: event.id, version };
        if let Some(description) = event.description.filter(|_| process.bytes < MAX_BYTES)
            && let Some(schema) = parse_v5_metadata(description)
        {
            self.totals.saw_event_of(provider);
            process.bytes += description.len();
            // The tracepoint says whose event this is, whatever the target claims.
            process.insert(kind, EventSchema { provider: provider.clone(), ..schema });
        }
        Some(kind)
    }

    pub fn schema(&self, pid: Pid, kind: Kind) -> Option<Arc<EventSchema>> {
        self.processes.get(&pid)?.schemas.get(&kind).cloned()
    }

    /// Stands in for a description that was lost. Readers know the CLR's events by id and version alone.
    pub fn make_do(&mut self, pid: Pid, kind: Kind) -> Option<Arc<EventSchema>> {
        let provider = self.providers.get(&kind.tracepoint)?.clone();
        let process = self.processes.get_mut(&pid).filter(|process| process.bytes < MAX_BYTES)?;
        self.totals.saw_event_of(&provider);
        let mut schema = EventSchema { provider, id: kind.id.into(), ..EventSchema::default() };
        if schema.provider == CLR_PROVIDER {
            schema.version = kind.version.unwrap_or(usual_clr_event_version(schema.id));
        } else {
            self.totals.count_undescribed_kind();
        }
        Some(process.insert(kind, schema))
    }

    /// All rings have been read once more.
    pub fn end_round(&mut self) {
        self.heed_notices();
        self.processes.retain(|_, process| {
            process.rounds_since_end = process.rounds_since_end.map(|rounds| rounds + 1);
            process.rounds_since_end < Some(ROUNDS_AFTER_END)
        });
    }

    fn heed_notices(&mut self) {
        for notice in self.notices.try_iter() {
            match notice {
                Notice::SessionStarts(pid) => drop(self.processes.insert(pid, Described::default())),
                Notice::ProcessEnded(pid) => {
                    self.processes.entry(pid).and_modify(|process| process.rounds_since_end = Some(0));
                }
            }
        }
    }
}

impl Described {
    fn insert(&mut self, kind: Kind, schema: EventSchema) -> Arc<EventSchema> {
        let schema = Arc::new(schema);
        self.bytes += BYTES_PER_KIND;
        self.schemas.insert(kind, schema.clone());
        schema
    }
}
