//! The messages of the diagnostic IPC protocol. Connections are the job of `client`.

use std::io::{self, Read};

use super::provider::Provider;
use crate::model::Cause;
use crate::nettrace::cursor::{Cursor, utf16};

const MAGIC: &[u8; 14] = b"DOTNET_IPC_V1\0";
const HEADER_LEN: usize = 20;
const NETTRACE_FORMAT: u32 = 1;
/// Modules and JIT-compiled methods. Precompiled methods are named from their images.
const RUNDOWN_KEYWORDS: u64 = 0x18;
const UNKNOWN_COMMAND: u32 = 0x8013_1385;

/// A command set and an id in it.
type Command = [u8; 2];
const STOP_TRACING: Command = [2, 1];
const WRITE_DUMP: Command = [1, 1];
const WRITE_DUMP_3: Command = [1, 3];
const PROCESS_INFO_2: Command = [4, 4];
const SUCCESS: Command = [0xff, 0];
const FAILURE: Command = [0xff, 0xff];

/// Why an exchange with a runtime failed, as a clause about the process.
#[derive(Debug, thiserror::Error)]
pub enum IpcError {
    #[error("its runtime does not know a command")]
    UnknownCommand,
    #[error("its runtime refused a request with error {0:#010x}")]
    Refused(u32),
    #[error("its runtime could not write the dump: {0}")]
    DumpFailed(String),
    #[error("its diagnostic socket does not speak the .NET protocol")]
    Garbled,
    #[error("its runtime closed the connection")]
    Closed,
    #[error("its diagnostic socket failed: {0}")]
    Io(io::Error),
}

impl From<IpcError> for Cause {
    fn from(error: IpcError) -> Cause {
        Cause::Other(error.to_string())
    }
}

impl From<io::Error> for IpcError {
    fn from(error: io::Error) -> IpcError {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
        match error.kind() {
            BrokenPipe | ConnectionRefused | ConnectionReset | UnexpectedEof => IpcError::Closed,
            _ => IpcError::Io(error),
        }
    }
}

/// The forms of the command that starts a session, by their ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CollectTracing {
    V2 = 3,
    /// Can leave out stacks.
    V3 = 4,
    /// Can choose a rundown's contents.
    V4 = 5,
    /// Can filter by event id, and write to user_events.
    V5 = 6,
}

impl CollectTracing {
    /// Newest first, each with the first runtime that has it.
    pub const ALL: [(CollectTracing, u32); 4] =
        [(CollectTracing::V5, 10), (CollectTracing::V4, 9), (CollectTracing::V3, 8), (CollectTracing::V2, 0)];
}

/// A session whose events come back over the connection. An older runtime may send more than this asks for.
#[derive(Debug, Clone, Copy)]
pub struct StreamRequest<'a> {
    pub providers: &'a [Provider],
    /// The most that the session may hold in the target's memory.
    pub buffer_mib: u32,
    pub with_stacks: bool,
    pub with_rundown: bool,
}

/// The tracepoints that a provider's events are written to.
#[derive(Debug, Clone)]
pub struct TracepointRoute {
    pub provider: Provider,
    pub tracepoint: String,
    /// Another tracepoint, and the ids of the events that go there instead.
    pub exception: Option<(String, &'static [u32])>,
}

/// What a runtime says of itself.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct ProcessInfo {
    /// Empty while the runtime is starting.
    pub entry_assembly: String,
    /// Such as `8.0.15`. Empty before .NET 6.
    pub version: String,
}

impl ProcessInfo {
    pub fn parse(reply: &[u8]) -> Option<ProcessInfo> {
        let mut reply = Cursor::new(reply);
        reply.skip(8 + 16)?;
        let [_command_line, _os, _architecture, entry_assembly, version] = std::array::from_fn(|_| text(&mut reply));
        // What follows the plus sign is the commit that the runtime was built from.
        let version = version?.split(['+', ' ']).next()?.chars().take(64).collect();
        Some(ProcessInfo { entry_assembly: entry_assembly?.chars().take(256).collect(), version })
    }

    /// Zero if it is not known.
    pub fn major_version(&self) -> u32 {
        self.version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0)
    }
}

fn text(reply: &mut Cursor<'_>) -> Option<String> {
    let units = reply.u32()? as usize;
    Some(utf16(reply.bytes(units.checked_mul(2)?)?).trim_end_matches('\0').to_owned())
}

pub fn process_info_request() -> Vec<u8> {
    Message::new(PROCESS_INFO_2).finish()
}

pub fn stop_request(session_id: u64) -> Vec<u8> {
    Message::new(STOP_TRACING).u64(session_id).finish()
}

/// The forms of the request for a dump, newest first. Only the newer one says why it failed.
pub fn dump_requests(path: &str, kind: u32) -> [Vec<u8>; 2] {
    [WRITE_DUMP_3, WRITE_DUMP].map(|command| Message::new(command).text(path).u32(kind).u32(0).finish())
}

pub fn stream_request(form: CollectTracing, request: &StreamRequest<'_>) -> Vec<u8> {
    let mut message = Message::new([2, form as u8]);
    if form >= CollectTracing::V5 {
        message.u32(0);
    }
    message.u32(request.buffer_mib).u32(NETTRACE_FORMAT);
    if form >= CollectTracing::V4 {
        message.u64(if request.with_rundown { RUNDOWN_KEYWORDS } else { 0 });
    } else {
        message.flag(request.with_rundown);
    }
    if form >= CollectTracing::V3 {
        message.flag(request.with_stacks);
    }
    message.u32(request.providers.len() as u32);
    for provider in request.providers {
        message.provider(provider);
        if form >= CollectTracing::V5 {
            message.event_filter(provider);
        }
    }
    message.finish()
}

pub fn user_events_request(routes: &[TracepointRoute]) -> Vec<u8> {
    let mut message = Message::new([2, CollectTracing::V5 as u8]);
    message.u32(1).u64(0).u32(routes.len() as u32);
    for route in routes {
        message.provider(&route.provider).event_filter(&route.provider).text(&route.tracepoint);
        match &route.exception {
            Some((tracepoint, ids)) => message.u32(1).text(tracepoint).ids(ids),
            None => message.u32(0),
        };
    }
    message.finish()
}

/// Whether every form of request for these providers stays within a message's 16-bit size.
pub fn fit_in_a_message(providers: &[Provider]) -> bool {
    const ROOM_FOR_TRACEPOINTS: usize = 256;
    let size = |provider| Message::new(SUCCESS).provider(provider).0.len() + ROOM_FOR_TRACEPOINTS;
    providers.iter().map(size).sum::<usize>() < usize::from(u16::MAX)
}

/// Reads one reply and nothing beyond it, and returns its payload.
pub fn read_reply(input: impl Read) -> Result<Vec<u8>, IpcError> {
    let (command, payload) = read_message(input)?;
    judge(command, payload)
}

/// Reads the reply to a request for a dump.
pub fn read_dump_reply(input: impl Read) -> Result<(), IpcError> {
    let (command, payload) = read_message(input)?;
    let mut fields = Cursor::new(&payload);
    let code = fields.u32().ok_or(IpcError::Garbled)?;
    if let Some(explanation) = text(&mut fields).filter(|text| command == FAILURE && !text.trim().is_empty()) {
        return Err(IpcError::DumpFailed(explanation.trim().to_owned()));
    }
    judge(command, payload)?;
    if code == 0 { Ok(()) } else { Err(IpcError::Refused(code)) }
}

fn read_message(mut input: impl Read) -> Result<(Command, Vec<u8>), IpcError> {
    let mut header = [0; HEADER_LEN];
    input.read_exact(&mut header)?;
    let [magic @ .., size_low, size_high, set, id, _, _] = header;
    let size = usize::from(u16::from_le_bytes([size_low, size_high]));
    if magic != *MAGIC || size < HEADER_LEN {
        return Err(IpcError::Garbled);
    }
    let mut payload = vec![0; size - HEADER_LEN];
    input.read_exact(&mut payload)?;
    Ok(([set, id], payload))
}

fn judge(command: Command, payload: Vec<u8>) -> Result<Vec<u8>, IpcError> {
    match (command, Cursor::new(&payload).u32()) {
        (SUCCESS, _) => Ok(payload),
        (FAILURE, Some(UNKNOWN_COMMAND)) => Err(IpcError::UnknownCommand),
        (FAILURE, Some(code)) => Err(IpcError::Refused(code)),
        _ => Err(IpcError::Garbled),
    }
}

/// A message that is being built.
struct Message(Vec<u8>);

impl Message {
    fn new([set, id]: Command) -> Message {
        Message([MAGIC.as_slice(), &[0, 0, set, id, 0, 0]].concat())
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Message {
        self.0.extend_from_slice(bytes);
        self
    }

    fn flag(&mut self, value: bool) -> &mut Message {
        self.bytes(&[value.into()])
    }

    fn u32(&mut self, value: u32) -> &mut Message {
        self.bytes(&value.to_le_bytes())
    }

    fn u64(&mut self, value: u64) -> &mut Message {
        self.bytes(&value.to_le_bytes())
    }

    fn event_filter(&mut self, provider: &Provider) -> &mut Message {
        self.flag(!provider.only_events.is_empty()).ids(&provider.only_events)
    }

    fn ids(&mut self, ids: &[u32]) -> &mut Message {
        self.u32(ids.len() as u32);
        for &id in ids {
            self.u32(id);
        }
        self
    }

    fn text(&mut self, text: &str) -> &mut Message {
        let units = text.encode_utf16().chain((!text.is_empty()).then_some(0));
        self.u32(units.clone().count() as u32);
        for unit in units {
            self.bytes(&unit.to_le_bytes());
        }
        self
    }

    fn provider(&mut self, provider: &Provider) -> &mut Message {
        self.u64(provider.keyword_mask()).u32(provider.level.0.into());
        self.text(&provider.name).text(&provider.filter_text())
    }

    fn finish(&mut self) -> Vec<u8> {
        let size = self.0.len() as u16;
        self.0[MAGIC.len()..][..2].copy_from_slice(&size.to_le_bytes());
        std::mem::take(&mut self.0)
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    ProcessInfo::parse(data).map(|info| info.major_version());
    let _ = read_dump_reply(data);
    if let Ok(payload) = read_reply(data) {
        assert_eq!(payload, data[HEADER_LEN..][..payload.len()]);
        ProcessInfo::parse(&payload);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dotnet::Level;

    fn process_info_reply() -> Vec<u8> {
        let mut reply = Message::new(SUCCESS);
        reply.bytes(&[0; 24]).text("dotnet Zoë.dll").text("Linux").text("x64").text("Zoë").text("8.0.15+50c4cb9f");
        reply.finish()
    }

    #[test]
    fn reads_the_entry_assembly_and_the_bare_version() {
        let info = ProcessInfo::parse(&read_reply(process_info_reply().as_slice()).unwrap()).unwrap();
        assert_eq!((info.entry_assembly.as_str(), info.version.as_str(), info.major_version()), ("Zoë", "8.0.15", 8));
    }

    #[test]
    fn failures_are_told_apart() {
        let read = |bytes: &[u8]| read_reply(bytes).unwrap_err();
        assert!(matches!(read(&Message::new(FAILURE).u32(UNKNOWN_COMMAND).finish()), IpcError::UnknownCommand));
        assert!(matches!(read(&Message::new(FAILURE).u32(5).finish()), IpcError::Refused(5)));
        assert!(matches!(read(b"HTTP/1.1 400 Bad Request\r\n"), IpcError::Garbled));
        assert!(matches!(read(&process_info_reply()[..30]), IpcError::Closed));
    }

    #[test]
    fn a_failed_dump_gives_the_runtimes_explanation() {
        let read = |bytes: Vec<u8>| read_dump_reply(bytes.as_slice());
        assert!(read(Message::new(SUCCESS).u32(0).finish()).is_ok());
        assert!(matches!(read(Message::new(SUCCESS).u32(5).finish()), Err(IpcError::Refused(5))));
        let failure = read(Message::new(FAILURE).u32(5).text("disk full\n").finish());
        assert!(matches!(failure, Err(IpcError::DumpFailed(text)) if text == "disk full"));
    }

    #[test]
    fn a_rundown_request_for_dotnet_9_has_keywords_and_no_filter() {
        let providers = &[Provider::new("A", 7, Level(5)).with_only_events(&[1])];
        let request = StreamRequest { providers, buffer_mib: 9, with_stacks: false, with_rundown: true };
        let expected = b"DOTNET_IPC_V1\0\x41\0\x02\x05\0\0\
            \x09\0\0\0\x01\0\0\0\x18\0\0\0\0\0\0\0\0\x01\0\0\0\
            \x07\0\0\0\0\x80\0\0\x05\0\0\0\x02\0\0\0A\0\0\0\0\0\0\0";
        assert_eq!(stream_request(CollectTracing::V4, &request), expected);
    }

    proptest! {
        #![proptest_config(crate::dotnet::testing::seeded())]

        #[test]
        fn no_damaged_reply_panics(reply in crate::dotnet::testing::damaged(process_info_reply())) {
            fuzz(&reply);
        }
    }
}
