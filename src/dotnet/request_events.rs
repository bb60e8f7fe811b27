//! Decodes the events that `request_providers` asks for.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::FxBuildHasher;

use super::provider::{DIAGNOSTIC_SOURCE_PROVIDER, METRICS_PROVIDER, TASKS_PROVIDER};
use crate::model::EventSchema;
use crate::nettrace::cursor::{Cursor, ascii_as_utf16, utf16};
use crate::nettrace::payload;

pub(super) const FRAMEWORK_PROVIDER: &str = "System.Diagnostics.Eventing.FrameworkEventSource";
pub(super) const HTTP_PROVIDER: &str = "System.Net.Http";
pub(super) const DNS_PROVIDER: &str = "System.Net.NameResolution";
/// The Meter and the instrument whose tags are the only word that a runtime gives of route templates.
pub(super) const ROUTE_COUNTER: (&str, &str) = ("Microsoft.AspNetCore.Routing", "aspnetcore.routing.match_attempts");

/// The provider of the events by which ucollect says whether it is following a process's requests.
pub const FOLLOWING_PROVIDER: &str = "UCollect.Requests";
const FOLLOWING: u32 = 1;
const NOT_FOLLOWING: u32 = 2;

/// A plain event, and what the `database` profile makes of the same. Their ids differ from process to process.
const DIAGNOSTIC_EVENTS: [&str; 5] = ["Event", "Activity1Start", "Activity1Stop", "Activity2Start", "Activity2Stop"];
/// How these events begin: with their listener and their name.
const REQUEST_START: &str = "Microsoft.AspNetCore\0Microsoft.AspNetCore.Hosting.HttpRequestIn.Start\0";
const REQUEST_STOP: &str = "Microsoft.AspNetCore\0Microsoft.AspNetCore.Hosting.HttpRequestIn.Stop\0";

/// The names that are compared for every request, as payloads spell them.
mod encoded {
    use super::{REQUEST_START, REQUEST_STOP, ascii_as_utf16};

    pub const START: &[u8] = &ascii_as_utf16::<140>(REQUEST_START);
    pub const STOP: &[u8] = &ascii_as_utf16::<138>(REQUEST_STOP);
    pub const ID: &[u8] = &ascii_as_utf16::<4>("Id");
    pub const VERB: &[u8] = &ascii_as_utf16::<8>("Verb");
    pub const PATH: &[u8] = &ascii_as_utf16::<8>("Path");
    pub const VALUES: &[u8] = &ascii_as_utf16::<12>("Values");
    pub const STATUS: &[u8] = &ascii_as_utf16::<12>("Status");
    pub const TICKS: &[u8] = &ascii_as_utf16::<10>("Ticks");
    pub const DATABASE: &[u8] = &ascii_as_utf16::<16>("Database");
    pub const SERVER_LOOP: &[u8] = &ascii_as_utf16::<48>("Async: <ProcessRequests>");
}

const CALL_STARTED: u32 = 1;
const CALL_ENDED: u32 = 2;
const TASK_CREATED: u32 = 14;
const TASK_ENDED: u32 = 15;
const TASK_RESUMED: u32 = 17;
const TASK_PAUSED: u32 = 18;
const WORK_QUEUED: u32 = 30;
const WORK_DEQUEUED: u32 = 31;
/// The events of `request_providers::tasks` and `steps` that are read.
pub const STEP_IDS: [u32; 8] =
    [CALL_STARTED, CALL_ENDED, TASK_CREATED, TASK_ENDED, TASK_RESUMED, TASK_PAUSED, WORK_QUEUED, WORK_DEQUEUED];
/// The kind of work that runs a task's own code, rather than telling others that it has ended.
const EXECUTION: u32 = 2;

/// Something that happened to a request, or to a task or thread that may be serving one.
#[derive(Debug, Clone, PartialEq)]
pub enum RequestEvent {
    /// With a hash of its id. [`Request::parse`] reads the rest, which few requests need.
    Started(u64),
    Finished(u64, Outcome),
    /// A route with this template was matched.
    Template(String),
    /// Whether steps are being recorded from now on.
    Following(bool),
    /// A task began, or an async method awaited for the first time.
    TaskCreated {
        task: u32,
        /// It is Kestrel's loop over a connection's requests.
        is_server_loop: bool,
    },
    TaskEnded(u32),
    /// The thread runs this task, until the matching `TaskPaused`. These pairs nest.
    TaskResumed(u32),
    TaskPaused,
    WorkQueued(u64),
    WorkDequeued(u64),
    /// With the other end: a URL without its query, a host or a database.
    CallStarted(CallKind, String),
    CallEnded(CallKind),
}

/// What is known of a request from its start.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// Its Activity's id, which no other request has.
    pub id: String,
    pub verb: String,
    pub path: String,
}

/// How a request ended.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Outcome {
    pub verb: String,
    pub path: String,
    /// The values of its route's parameters, as `[name, value],[name, value]`.
    pub route_values: String,
    pub status: u16,
    pub duration: Duration,
}

/// The start or the end of a request, with a hash of its id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestMark {
    Start(u64),
    End(u64),
}

/// A kind of outgoing call that .NET or its libraries report.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum CallKind {
    Http,
    Dns,
    Database,
}

impl Request {
    /// From the payload of its start or its end.
    pub fn parse(payload: &[u8]) -> Option<Request> {
        let arguments = payload.strip_prefix(encoded::START).or_else(|| payload.strip_prefix(encoded::STOP))?;
        let text = |key| argument(arguments, key).map(utf16);
        Some(Request {
            id: text(encoded::ID).unwrap_or_default(),
            verb: text(encoded::VERB)?,
            path: text(encoded::PATH).unwrap_or_default(),
        })
    }

    /// The W3C trace id in its id, or else all of that.
    pub fn trace_id(&self) -> &str {
        self.id.split('-').nth(1).filter(|part| part.len() == 32).unwrap_or(&self.id)
    }
}

impl RequestEvent {
    /// Whether events of this type can be one of these.
    pub fn accepts(schema: &EventSchema) -> bool {
        match (schema.provider.as_str(), schema.id) {
            (DIAGNOSTIC_SOURCE_PROVIDER, _) => DIAGNOSTIC_EVENTS.contains(&schema.name.as_str()),
            (FOLLOWING_PROVIDER, _) => true,
            (TASKS_PROVIDER, TASK_CREATED | TASK_ENDED | TASK_RESUMED | TASK_PAUSED) => true,
            (FRAMEWORK_PROVIDER, WORK_QUEUED | WORK_DEQUEUED) => true,
            (HTTP_PROVIDER | DNS_PROVIDER, CALL_STARTED | CALL_ENDED) => true,
            (METRICS_PROVIDER, _) => schema.name == "CounterRateValuePublished",
            _ => false,
        }
    }

    /// Whether this type's stack is needed: it says which method awaits.
    pub fn needs_stack(schema: &EventSchema) -> bool {
        schema.provider == TASKS_PROVIDER && schema.id == TASK_CREATED
    }

    /// `None` for another event, or one that is cut short.
    pub fn parse(schema: &EventSchema, payload: &[u8]) -> Option<RequestEvent> {
        let mut fields = Cursor::new(payload);
        Some(match (schema.provider.as_str(), schema.id) {
            (TASKS_PROVIDER, TASK_CREATED) => RequestEvent::TaskCreated {
                task: fields.u32()?,
                is_server_loop: fields.utf16z_bytes()?.starts_with(encoded::SERVER_LOOP),
            },
            (TASKS_PROVIDER, TASK_ENDED) => RequestEvent::TaskEnded(fields.u32()?),
            (TASKS_PROVIDER, TASK_RESUMED) => {
                let task = fields.u32()?;
                fields.u32().filter(|&work| work == EXECUTION).map(|_| RequestEvent::TaskResumed(task))?
            }
            (TASKS_PROVIDER, TASK_PAUSED) if fields.u32()? == EXECUTION => RequestEvent::TaskPaused,
            (FRAMEWORK_PROVIDER, WORK_QUEUED) => RequestEvent::WorkQueued(fields.u64()?),
            (FRAMEWORK_PROVIDER, WORK_DEQUEUED) => RequestEvent::WorkDequeued(fields.u64()?),
            (HTTP_PROVIDER, CALL_STARTED) => RequestEvent::CallStarted(CallKind::Http, origin(&mut fields)?),
            (HTTP_PROVIDER, CALL_ENDED) => RequestEvent::CallEnded(CallKind::Http),
            (DNS_PROVIDER, CALL_STARTED) => RequestEvent::CallStarted(CallKind::Dns, fields.utf16z()?),
            (DNS_PROVIDER, CALL_ENDED) => RequestEvent::CallEnded(CallKind::Dns),
            (DIAGNOSTIC_SOURCE_PROVIDER, _) if RequestEvent::accepts(schema) => diagnostic_event(payload)?,
            (METRICS_PROVIDER, _) => RequestEvent::Template(template(schema, payload)?),
            (FOLLOWING_PROVIDER, id) => RequestEvent::Following(id == FOLLOWING),
            _ => return None,
        })
    }
}

/// The type of the event, without fields, that reads as [`RequestEvent::Following`].
pub fn following_schema(is_following: bool) -> EventSchema {
    let (id, name) = if is_following { (FOLLOWING, "Following") } else { (NOT_FOLLOWING, "NotFollowing") };
    EventSchema { provider: FOLLOWING_PROVIDER.to_owned(), id, name: name.to_owned(), ..EventSchema::default() }
}

/// How long a request took, if this event is its end.
pub fn request_duration(schema: &EventSchema, payload: &[u8]) -> Option<Duration> {
    if schema.provider != DIAGNOSTIC_SOURCE_PROVIDER {
        return None;
    }
    match RequestEvent::parse(schema, payload)? {
        RequestEvent::Finished(_, outcome) => Some(outcome.duration),
        _ => None,
    }
}

/// Reads just enough of a DiagnosticSource event to pair it. This runs for every request, and so copies no text.
pub fn request_mark(payload: &[u8]) -> Option<RequestMark> {
    let key = |arguments| argument(arguments, encoded::ID).filter(|id| !id.is_empty()).map(request_key);
    match payload.strip_prefix(encoded::START) {
        Some(arguments) => key(arguments).map(RequestMark::Start),
        None => key(payload.strip_prefix(encoded::STOP)?).map(RequestMark::End),
    }
}

fn request_key(id: &[u8]) -> u64 {
    FxBuildHasher.hash_one(id)
}

/// Looks in the list that ends a DiagnosticSource event.
fn argument<'a>(arguments: &'a [u8], wanted: &[u8]) -> Option<&'a [u8]> {
    let mut fields = Cursor::new(arguments);
    for _ in 0..fields.u16()? {
        let key = fields.utf16z_bytes()?;
        let value = fields.utf16z_bytes()?;
        if key == wanted {
            return Some(value);
        }
    }
    None
}

/// The payload of a step as it may go into a file: an outgoing call loses its query. `None` if it is not read.
pub fn step_payload(schema: &EventSchema, payload: &[u8]) -> Option<Vec<u8>> {
    let RequestEvent::CallStarted(CallKind::Http, _) = RequestEvent::parse(schema, payload)? else {
        return Some(payload.to_vec());
    };
    let mut fields = Cursor::new(payload);
    origin(&mut fields)?;
    let path_start = payload.len() - fields.rest().len();
    let path_units = fields.rest().chunks_exact(2).position(|unit| matches!(unit, [0 | b'?', 0]))?;
    fields.utf16z()?;
    Some([&payload[..path_start + 2 * path_units], &[0, 0], fields.rest()].concat())
}

/// Reads an outgoing call's scheme, host and port.
fn origin(fields: &mut Cursor<'_>) -> Option<String> {
    Some(format!("{}://{}:{}", fields.utf16z()?, fields.utf16z()?, fields.u32()?))
}

fn diagnostic_event(payload: &[u8]) -> Option<RequestEvent> {
    if let Some(arguments) = payload.strip_prefix(encoded::STOP) {
        return request_end(Cursor::new(arguments));
    }
    match request_mark(payload) {
        Some(RequestMark::Start(key)) => Some(RequestEvent::Started(key)),
        _ => database_event(Cursor::new(payload)),
    }
}

fn request_end(mut arguments: Cursor<'_>) -> Option<RequestEvent> {
    let mut id: &[u8] = &[];
    let mut outcome = Outcome::default();
    for _ in 0..arguments.u16()? {
        let key = arguments.utf16z_bytes()?;
        let value = arguments.utf16z_bytes()?;
        match key {
            encoded::ID => id = value,
            encoded::VERB => outcome.verb = utf16(value),
            encoded::PATH => outcome.path = utf16(value),
            encoded::VALUES => outcome.route_values = utf16(value),
            encoded::STATUS => outcome.status = whole_number(value)?.try_into().ok()?,
            // The runtime takes these from the wall clock, which can be set back.
            encoded::TICKS => {
                outcome.duration = Duration::from_nanos(whole_number(value).unwrap_or(0).saturating_mul(100))
            }
            _ => {}
        }
    }
    // Another tool's choice of properties can replace ours.
    let is_ours = !outcome.verb.is_empty();
    is_ours.then(|| RequestEvent::Finished(request_key(id), outcome))
}

fn database_event(mut fields: Cursor<'_>) -> Option<RequestEvent> {
    let _listener = fields.utf16z_bytes()?;
    Some(match fields.utf16z()?.rsplit_once('.')?.1 {
        "WriteCommandBefore" | "CommandExecuting" => {
            let database = argument(fields.rest(), encoded::DATABASE).map(utf16);
            RequestEvent::CallStarted(CallKind::Database, database.unwrap_or_default())
        }
        "WriteCommandAfter" | "WriteCommandError" | "CommandExecuted" | "CommandError" | "CommandCanceled" => {
            RequestEvent::CallEnded(CallKind::Database)
        }
        _ => return None,
    })
}

/// From its digits in UTF-16.
fn whole_number(text: &[u8]) -> Option<u64> {
    text.as_chunks().0.iter().try_fold(0_u64, |number, &unit| {
        let digit = char::from_u32(u16::from_le_bytes(unit).into())?.to_digit(10)?;
        number.checked_mul(10)?.checked_add(digit.into())
    })
}

fn template(schema: &EventSchema, payload: &[u8]) -> Option<String> {
    let fields = payload::decode(&schema.fields, payload)?;
    let text = |name| fields.field(name)?.as_text();
    if (text("meterName")?, text("instrumentName")?) != ROUTE_COUNTER {
        return None;
    }
    // A template can hold commas, so only the next tag's name ends it.
    let (_, rest) = text("tags")?.split_once("http.route=")?;
    rest.split(",aspnetcore.").next().map(str::to_owned)
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    request_mark(data);
    Request::parse(data);
    for provider in [DIAGNOSTIC_SOURCE_PROVIDER, TASKS_PROVIDER, FRAMEWORK_PROVIDER, HTTP_PROVIDER, DNS_PROVIDER] {
        for id in STEP_IDS {
            let schema =
                EventSchema { provider: provider.to_owned(), id, name: "Event".into(), ..EventSchema::default() };
            if let Some(kept) = step_payload(&schema, data) {
                assert_eq!(RequestEvent::parse(&schema, &kept), RequestEvent::parse(&schema, data));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dotnet::testing::{damaged, seeded, texts};

    fn schema(provider: &str, id: u32) -> EventSchema {
        EventSchema { provider: provider.to_owned(), id, name: "Event".into(), ..EventSchema::default() }
    }

    fn call(path: &str) -> Vec<u8> {
        [texts(&["https", "depot"]), 443_u32.to_le_bytes().to_vec(), texts(&[path]), vec![1, 1]].concat()
    }

    fn request_end() -> Vec<u8> {
        let name = texts(&["Microsoft.AspNetCore", "Microsoft.AspNetCore.Hosting.HttpRequestIn.Stop"]);
        [name, vec![3, 0], texts(&["Verb", "GET", "Status", "503", "Ticks", "25000"])].concat()
    }

    #[test]
    fn an_outgoing_call_loses_its_query_and_nothing_else() {
        let schema = schema(HTTP_PROVIDER, CALL_STARTED);
        assert_eq!(step_payload(&schema, &call("/a?key=secret")), Some(call("/a")));
        assert_eq!(step_payload(&schema, &call("/a")), Some(call("/a")));
    }

    #[test]
    fn a_requests_end_gives_its_duration() {
        let duration = request_duration(&schema(DIAGNOSTIC_SOURCE_PROVIDER, 157), &request_end());
        assert_eq!(duration, Some(Duration::from_micros(2500)));
    }

    #[test]
    fn the_marks_of_one_request_pair_up() {
        let mark = |opening: &str, id| {
            let opening = opening.encode_utf16().flat_map(u16::to_le_bytes).collect();
            request_mark(&[opening, vec![2, 0], texts(&["Path", "/", "Id", id])].concat())
        };
        let Some(RequestMark::Start(id)) = mark(REQUEST_START, "a") else { panic!() };
        assert_eq!(mark(REQUEST_STOP, "a"), Some(RequestMark::End(id)));
        assert_ne!(mark(REQUEST_STOP, "b"), Some(RequestMark::End(id)));
        assert_eq!(mark("Sql\0System.Data.SqlClient.WriteCommandBefore\0", "a"), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_damaged_event_panics(end in damaged(request_end()), call in damaged(call("/a?b"))) {
            fuzz(&end);
            fuzz(&call);
        }
    }
}
