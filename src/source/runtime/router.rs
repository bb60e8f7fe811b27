//! Decides which way each process's events travel.

use std::io;
use std::sync::Arc;

use anyhow::{anyhow, bail};

use super::options::RuntimeOptions;
use super::route::{Route, Transport};
use super::totals::AttachTotals;
use super::user_events::{RingReader, UserEvents};
use crate::dotnet::ipc::{IpcError, ProcessInfo};
use crate::dotnet::user_event::{has_large_events, needs_a_stream};
use crate::dotnet::{Client, Provider, Session, request_providers};
use crate::model::Pid;
use crate::source::inbox::Inbox;
use crate::sys::tracefs::Tracefs;
use crate::sys::user_events::{probe, require_kernel_support, warnings_are_fatal};

/// The providers of a recording, by the session that carries them.
pub struct Router {
    providers: Vec<Provider>,
    /// All but those of requests and Meters, which have sessions of their own, without stacks.
    general: Vec<Provider>,
    /// The starts and ends of requests.
    pub requests: Option<Provider>,
    pub meters: Option<Provider>,
    /// The EventSources that are asked only where no Meter has their counters.
    pub spare_sources: Vec<Provider>,
    insists: bool,
    /// The error is why no process gets user_events.
    user_events: Result<UserEvents, String>,
    /// The providers that are streamed even from a process that has user_events.
    always_streamed: Vec<Provider>,
}

impl Router {
    pub fn prepare(
        options: &RuntimeOptions,
        inbox: &Inbox,
        totals: &Arc<AttachTotals>,
    ) -> anyhow::Result<(Router, Option<RingReader>)> {
        let transport = options.transport;
        let counters = &options.selection.counters;
        let providers = options.selection.providers.clone();
        let mut general = providers.clone();
        let starts_and_ends = request_providers::starts_and_ends();
        let requests = general.extract_if(.., |provider| *provider == starts_and_ends).next();
        let meters = general.extract_if(.., |provider| provider.meter_client_id().is_some()).next();
        let superseded = counters.superseded_sources(u32::MAX);
        let spare_sources = general.extract_if(.., |provider| superseded.contains(provider)).collect();

        let insists = transport == Transport::UserEvents && !general.is_empty();
        if let Some(provider) = providers.iter().find(|provider| insists && needs_a_stream(provider)) {
            bail!("user_events cannot carry the provider '{}'\nfix: leave out --transport", provider.name);
        }
        let has_wildcard = providers.iter().any(|provider| provider.name == "*");
        let is_streamed = |it: &Provider| has_wildcard || needs_a_stream(it) || !insists && has_large_events(it);
        let (always_streamed, written): (Vec<_>, Vec<_>) = general.iter().cloned().partition(is_streamed);

        let opened = match transport {
            Transport::Socket => Err(anyhow!("as --transport asks")),
            _ if written.is_empty() => Err(anyhow!("events too large for user_events")),
            _ => open_tracefs().and_then(|tracefs| {
                Ok(UserEvents::open(tracefs, &written, options.event_buffer_bytes, inbox.clone(), totals.clone())?)
            }),
        };
        let (user_events, ring_reader) = match opened {
            Ok((user_events, ring_reader)) => (Ok(user_events), Some(ring_reader)),
            Err(error) if insists => {
                bail!(
                    "--transport user-events is not possible: {error}; or leave the flag out, and events arrive over sockets"
                )
            }
            Err(error) => (Err(cause_of(&error)), None),
        };
        Ok((
            Router { providers, general, requests, meters, spare_sources, insists, user_events, always_streamed },
            ring_reader,
        ))
    }

    pub fn providers(&self) -> &[Provider] {
        &self.providers
    }

    pub fn insists_on_user_events(&self) -> bool {
        self.insists
    }

    pub fn route_for(&self, info: &ProcessInfo) -> Route {
        let obstacle = self.user_events.as_ref().err().map(String::as_str);
        if self.providers.is_empty() { Route::NamesOnly } else { Route::choose(obstacle, info) }
    }

    pub fn streamed_on(&self, route: &Route) -> &[Provider] {
        if *route == Route::UserEvents { &self.always_streamed } else { &self.general }
    }

    pub fn start_user_events(&self, client: &Client, pid: Pid) -> Result<Session, IpcError> {
        self.user_events.as_ref().map_err(|obstacle| io::Error::other(obstacle.clone()))?.start_session(client, pid)
    }

    pub fn process_ended(&self, pid: Pid) {
        if let Ok(user_events) = &self.user_events {
            user_events.process_ended(pid);
        }
    }
}

/// Why a recording on this host would not get user_events, if it would not.
pub fn host_obstacle() -> Option<String> {
    open_tracefs().and_then(|tracefs| Ok(probe(&tracefs)?)).err().as_ref().map(cause_of)
}

fn open_tracefs() -> anyhow::Result<Tracefs> {
    require_kernel_support()?;
    if warnings_are_fatal() {
        bail!("an event over 8 KB would halt this kernel\nfix: set kernel.panic_on_warn and kernel.warn_limit to 0");
    }
    Ok(Tracefs::open()?)
}

fn cause_of(error: &anyhow::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
