//! Opens a runtime's memory, and hands it to the pipeline, which reads names from it as samples need them.

use std::time::Duration;

use super::link::Link;
use super::listing::listed_changes;
use super::shared::Shared;
use crate::dotnet::Endpoint;
use crate::dotnet::inspect::thread_layout;
use crate::dotnet::memory::{CodeReader, Listing, OpenError, Runtime};
use crate::model::Timestamp;
use crate::record::{Record, RecordKind, RuntimeChange};
use crate::source::tracker::proc;
use crate::sys::clock;

/// A younger process that fails a check may only be setting its structures up.
const START_UP: Duration = Duration::from_secs(2);
/// About the time between two readings of a method's name, so that methods which take turns within it show.
const WATCH_WITHOUT_EVENTS: Duration = Duration::from_millis(400);

/// Whether methods are named from a runtime's memory.
#[derive(Debug, PartialEq, Eq)]
pub enum MemoryNames {
    /// With the runtime's version.
    Read(String),
    /// It has compiled nothing yet.
    Starting,
    /// With the reason. A NativeAOT program has none to give, since it compiles nothing.
    Unreadable(Option<String>),
}

/// `is_announced` says that events have told of all its code so far.
pub fn open(shared: &Shared, link: &Link, is_announced: bool) -> MemoryNames {
    let is_young = || proc::age(link.pid).is_some_and(|age| age < START_UP);
    let runtime = match Runtime::of_process(link.pid) {
        Ok(runtime) => runtime,
        Err(OpenError::Starting) => return MemoryNames::Starting,
        Err(OpenError::NoRuntime | OpenError::FailedCheck(_)) if is_young() => return MemoryNames::Starting,
        Err(OpenError::NoRuntime) => return MemoryNames::Unreadable(None),
        Err(error) => return MemoryNames::Unreadable(Some(error.to_string())),
    };
    if let Some(watch) = &shared.options.abort_watch
        && let Some(layout) = thread_layout(&runtime)
    {
        watch.add(link.pid, &layout);
        shared.last_code.watch(link.pid, runtime.for_another_thread());
    }
    let version = runtime.version().to_string();
    let mut reader = CodeReader::new(runtime);
    let now = || {
        link.made_progress();
        clock::now()
    };
    let mut listing = Listing::default();
    if !is_announced {
        listing = reader.list(|| link.made_progress());
        let lacks_events = shared.options.follows_new_code && !Endpoint::is_advertised(link.pid);
        reader.survey(if lacks_events { WATCH_WITHOUT_EVENTS } else { Duration::ZERO }, now);
    }
    let changes = listed_changes(listing).chain([RuntimeChange::Readable(Some(Box::new(reader)))]);
    shared
        .inbox
        .post(&mut changes.map(|change| Record::about(link.pid, Timestamp(0), RecordKind::Runtime(change))).collect());
    MemoryNames::Read(version)
}
