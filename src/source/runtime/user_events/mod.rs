//! Events that runtimes write to user_events tracepoints, read through perf.
//!
//! A record does not name its provider, so each provider has a tracepoint. Every tracepoint is live on
//! every CPU before any session starts, because an event's description is sent only once.

mod descriptions;
mod ring_reader;

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use super::totals::AttachTotals;
use crate::dotnet::ipc::{IpcError, TracepointRoute};
use crate::dotnet::user_event::{CLR_EVENTS_WITH_STACKS, TRACEPOINT_FIELDS};
use crate::dotnet::{CLR_PROVIDER, Client, Provider, Session};
use crate::model::Pid;
use crate::source::inbox::Inbox;
use crate::sys::tracefs::Tracefs;
use crate::sys::user_events::{Tracepoints, open_data};
use descriptions::{Descriptions, Notice};
pub use ring_reader::RingReader;
use ring_reader::RingSet;

/// The tracepoints of a recording, to which any number of runtimes write.
pub struct UserEvents {
    tracefs: Tracefs,
    routes: Vec<TracepointRoute>,
    notices: Sender<Notice>,
}

impl UserEvents {
    /// `buffer_bytes` is for each CPU.
    pub fn open(
        tracefs: Tracefs,
        providers: &[Provider],
        buffer_bytes: usize,
        inbox: Inbox,
        totals: Arc<AttachTotals>,
    ) -> io::Result<(UserEvents, RingReader)> {
        let mut tracepoints = Tracepoints::open(&tracefs)?;
        let mut routes = Vec::new();
        let mut names = Vec::new();
        let mut with_stacks = Vec::new();
        let mut without_stacks = Vec::new();
        for provider in providers {
            let mut add = |ids: &mut Vec<u16>| {
                let tracepoint = tracepoints.add(&tracefs, TRACEPOINT_FIELDS)?;
                ids.push(tracepoint.id);
                names.push((tracepoint.id, provider.name.clone()));
                io::Result::Ok(tracepoint.name)
            };
            let (tracepoint, exception) = match provider.name.as_str() {
                CLR_PROVIDER => (add(&mut without_stacks)?, Some((add(&mut with_stacks)?, CLR_EVENTS_WITH_STACKS))),
                _ => (add(&mut with_stacks)?, None),
            };
            routes.push(TracepointRoute { provider: provider.clone(), tracepoint, exception });
        }

        // Records of the two kinds have different layouts, and nothing in one tells which it is.
        let kinds = [(with_stacks, true), (without_stacks, false)];
        let kinds: Vec<_> = kinds.into_iter().filter(|(ids, _)| !ids.is_empty()).collect();
        let rings = kinds.iter().map(|(ids, has_stacks)| RingSet::open(ids, *has_stacks, buffer_bytes / kinds.len()));
        let rings = rings.collect::<io::Result<_>>()?;
        let (notices, received) = mpsc::channel();
        let ring_reader = RingReader::start(rings, tracepoints, Descriptions::new(names, received, totals), inbox)?;
        Ok((UserEvents { tracefs, routes, notices }, ring_reader))
    }

    pub fn start_session(&self, client: &Client, pid: Pid) -> Result<Session, IpcError> {
        let data = open_data(&self.tracefs)?;
        let _ = self.notices.send(Notice::SessionStarts(pid));
        client.start_user_events(&self.routes, data.as_fd())
    }

    pub fn process_ended(&self, pid: Pid) {
        let _ = self.notices.send(Notice::ProcessEnded(pid));
    }
}
