//! Decides, once for each schema, what its events mean to a report and how they are listed.

use std::sync::Arc;

use crate::dotnet::clr_layouts::clr_layout;
use crate::dotnet::counter_events::CounterDecoder;
use crate::dotnet::{CLR_PROVIDER, RUNDOWN_PROVIDER, SAMPLE_PROFILER_PROVIDER};
use crate::model::{EventSchema, Field, FieldKind};
use crate::nettrace::payload::{self, Value};
use crate::nettrace::vitals;
use crate::nettrace::vocabulary::*;

/// Closes a runtime's stream with the command line of its process.
const EVENT_PIPE_PROVIDER: &str = "Microsoft-DotNETCore-EventPipe";

/// What the loader does with an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    CpuSample,
    ThreadSample,
    Wait,
    System,
    Count,
    Note,
    ProcessInfo,
    CommandLine,
    Clr,
    Rundown,
    Counter,
    Vital,
    Other,
}

/// One schema, with the name and fields that it is listed by.
pub struct EventType {
    schema: Arc<EventSchema>,
    pub name: String,
    pub(super) meaning: Meaning,
    /// For events whose metadata gives no fields, or wrong ones.
    known_fields: Option<Vec<Field>>,
}

impl EventType {
    pub(super) fn new(schema: &Arc<EventSchema>, pointer_size: usize) -> EventType {
        let meaning = match (schema.provider.as_str(), schema.name.as_str()) {
            (UNIVERSAL_EVENTS, CPU) => Meaning::CpuSample,
            (UNIVERSAL_EVENTS, CSWITCH) => Meaning::Wait,
            (UNIVERSAL_SYSTEM, _) => Meaning::System,
            (UCOLLECT, COUNT) => Meaning::Count,
            (UCOLLECT, NOTE) => Meaning::Note,
            (UCOLLECT, PROCESS_INFO) => Meaning::ProcessInfo,
            (vitals::PROVIDER, _) => Meaning::Vital,
            (EVENT_PIPE_PROVIDER, "ProcessInfo") => Meaning::CommandLine,
            (SAMPLE_PROFILER_PROVIDER, _) => Meaning::ThreadSample,
            (CLR_PROVIDER, _) => Meaning::Clr,
            (RUNDOWN_PROVIDER, _) => Meaning::Rundown,
            _ if CounterDecoder::accepts(schema) => Meaning::Counter,
            _ => Meaning::Other,
        };
        let (name, known_fields) = match clr_layout(&schema.provider, schema.id, pointer_size) {
            Some((name, fields)) => (name.to_owned(), Some(fields)),
            None if schema.name.is_empty() => (format!("EventID({})", schema.id), None),
            None => (schema.name.clone(), (meaning == Meaning::System).then(|| system_fields(schema))),
        };
        EventType { schema: schema.clone(), name, meaning, known_fields }
    }

    pub fn provider(&self) -> &str {
        &self.schema.provider
    }

    /// `None` if the trace does not describe the payload.
    pub fn fields(&self, payload: &[u8]) -> Option<Value<'_>> {
        match &self.known_fields {
            Some(fields) => Some(payload::decode_leading(fields, payload)),
            None if self.schema.fields.is_empty() && !payload.is_empty() => None,
            None => payload::decode(&self.schema.fields, payload),
        }
    }
}

/// collect-linux declares each string of these events as a single character.
fn system_fields(schema: &EventSchema) -> Vec<Field> {
    let mended = |field: &Field| match field.kind {
        FieldKind::Utf8Unit => Field::new(&field.name, FieldKind::Array(Box::new(FieldKind::Utf8Unit))),
        _ => field.clone(),
    };
    schema.fields.iter().map(mended).collect()
}
