//! One process's sessions, from finding its socket to stopping them.
//!
//! Names have a session of their own, so that a flood of events cannot push them out. It starts
//! before the rundown, so that no method falls between the two.

use std::sync::Arc;
use std::thread::Scope;
use std::time::Duration;

use super::free_memory::FreeMemory;
use super::link::{Link, Phase};
use super::route::Route;
use super::stream::{self, Content};
use super::{Rundown, Shared, rundown, survey, thread};
use crate::dotnet::code_events::{CODE_EVENT_IDS, CODE_KEYWORDS};
use crate::dotnet::ipc::{IpcError, StreamRequest};
use crate::dotnet::{CLR_PROVIDER, Client, Endpoint, Level, Provider, Session, Unreachable};
use crate::record::RuntimeChange;

/// How long a socket that is not there is looked for.
const LONGEST_SEARCH: Duration = Duration::from_secs(30);
/// A process that ends this soon after a failure was only starting or exiting, which is not worth a note.
const GRACE: Duration = Duration::from_secs(1);
const NOTHING: &str = "no JIT method names or .NET events";

pub fn run(shared: &Shared, link: &Link) {
    link.set_name(&survey::process_name(link.pid));
    let attachment = Attachment { shared, link };
    if let Some(client) = attachment.reach() {
        std::thread::scope(|scope| attachment.record(&client, scope));
    }
    settle(shared, link);
}

/// Tells everyone who waits for this attach that it is over.
pub fn settle(shared: &Shared, link: &Link) {
    link.release();
    if link.settle() {
        shared.post(link.pid, RuntimeChange::Attached);
    }
}

#[derive(Clone, Copy)]
struct Attachment<'a> {
    shared: &'a Shared,
    link: &'a Link,
}

impl<'a> Attachment<'a> {
    fn reach(self) -> Option<Client> {
        let mut pause = Duration::from_millis(2);
        let found = loop {
            // A runtime opens its socket before it lets itself be held, so then one more look is enough.
            let is_last_look = self.link.is_held() || self.link.age() > LONGEST_SEARCH;
            match Endpoint::find(self.link.pid) {
                Ok(found) => break found,
                Err(Unreachable::Gone) => return None,
                Err(reason @ (Unreachable::NoSocket | Unreachable::Foreign | Unreachable::NotAnswering))
                    if !is_last_look =>
                {
                    self.link.pause(pause);
                    pause = (pause * 3 / 2).min(Duration::from_secs(1));
                    if self.link.phase() != Phase::Recording {
                        if self.link.age() > GRACE {
                            self.note(NOTHING, reason);
                        }
                        return None;
                    }
                }
                Err(reason @ Unreachable::SwitchedOff(_)) => {
                    self.note(NOTHING, reason);
                    return None;
                }
                Err(reason) => {
                    self.note_unless_ending(NOTHING, reason);
                    return None;
                }
            }
        };
        Client::greet(found, self.link.hangup.clone()).map_err(|error| self.fail(NOTHING, error)).ok()
    }

    fn record<'scope>(self, client: &Client, scope: &'scope Scope<'scope, 'a>) {
        let (shared, link) = (self.shared, self.link);
        link.heard();
        self.identify(client);
        link.thread_ids.prepare();
        let Some(buffer_mib) = FreeMemory::of(link.pid).for_live_session() else {
            return self.note(NOTHING, "it is too close to its memory limit to buffer them");
        };
        let request = StreamRequest {
            providers: &[Provider::new(CLR_PROVIDER, CODE_KEYWORDS, Level::VERBOSE)],
            buffer_mib,
            with_stacks: false,
            with_rundown: false,
            only_events: &CODE_EVENT_IDS,
        };
        let names = client.start_stream(&request).and_then(|session| Ok((client.is_starting(&session)?, session)));
        let (is_starting, names) = match names {
            Ok(names) => names,
            Err(error) => return self.fail(NOTHING, error),
        };
        link.heard();
        let names = self.read_in_background(names, Content::Names, scope);
        let mut failures = Vec::new();
        let mut sessions = self.start_events(client, buffer_mib, scope, &mut failures);
        sessions.push(names);
        link.release();

        if shared.rundown != Rundown::Never
            && !is_starting
            && !link.is_held()
            && let Err(error) = rundown::run(client, shared, link)
        {
            failures.push(("no names for the methods compiled before the recording", error));
        }
        settle(shared, link);
        failures.into_iter().for_each(|(loss, error)| self.fail(loss, error));

        link.wait_while_recording();
        for session in sessions {
            // One at a time: the runtime would serve them so anyway, and each reply is a sign of life.
            match client.stop(&session).and_then(|stopping| stopping.wait()) {
                Ok(()) => link.heard(),
                Err(_) => session.abandon(),
            }
        }
    }

    fn identify(self, client: &Client) {
        let version = client.info().version.clone();
        let entry_assembly = match client.info().entry_assembly.as_str() {
            "" => survey::process_name(self.link.pid),
            known => known.to_owned(),
        };
        self.link.set_name(&entry_assembly);
        self.shared.post(self.link.pid, RuntimeChange::Identified { entry_assembly, version });
    }

    fn start_events<'scope>(
        self,
        client: &Client,
        buffer_mib: u32,
        scope: &'scope Scope<'scope, 'a>,
        failures: &mut Vec<(&'static str, IpcError)>,
    ) -> Vec<Arc<Session>> {
        let plan = &self.shared.plan;
        let mut sessions = Vec::new();
        let mut route = plan.route_for(client.info());
        if route == Route::UserEvents {
            match plan.start_user_events(client, self.link.pid) {
                Ok(session) => sessions.push(Arc::new(session)),
                Err(_) => route = Route::Socket("user_events session refused".into()),
            }
            self.link.heard();
        }
        let providers = plan.streamed_on(&route);
        if let (Route::Socket(reason), true) = (&route, plan.insists_on_user_events()) {
            self.note("no .NET events", format_args!("--transport user-events cannot serve it ({reason})"));
            route = Route::NamesOnly;
        } else if !providers.is_empty() {
            let request =
                StreamRequest { providers, buffer_mib, with_stacks: true, with_rundown: false, only_events: &[] };
            match client.start_stream(&request) {
                Ok(session) => sessions.insert(0, self.read_in_background(session, Content::Events, scope)),
                Err(error) if sessions.is_empty() => {
                    failures.push(("no .NET events", error));
                    route = Route::NamesOnly;
                }
                Err(error) => failures.push(("no events from the providers that need its socket", error)),
            }
            self.link.heard();
        }
        self.shared.tally.count_route(route);
        sessions
    }

    fn read_in_background<'scope>(
        self,
        session: Session,
        content: Content,
        scope: &'scope Scope<'scope, 'a>,
    ) -> Arc<Session> {
        let session = Arc::new(session);
        let stream = session.clone();
        let read = move || stream::read_live(&stream, content, self.shared, self.link);
        if let Err(error) = thread("ucollect-stream").spawn_scoped(scope, read) {
            session.abandon();
            self.note(NOTHING, format_args!("no thread could start: {error}"));
        }
        session
    }

    fn fail(self, loss: &str, error: IpcError) {
        match (error, self.link.phase()) {
            (IpcError::Closed, Phase::Abandoned) if self.link.age() > GRACE => {
                self.note(loss, Unreachable::NotAnswering)
            }
            (IpcError::Closed, Phase::Abandoned) => {}
            (error, _) => self.note_unless_ending(loss, error),
        }
    }

    fn note_unless_ending(self, loss: &str, reason: impl std::fmt::Display) {
        settle(self.shared, self.link);
        self.link.pause(GRACE);
        if self.link.phase() != Phase::Ended && survey::is_running(self.link.pid) {
            self.note(loss, reason);
        }
    }

    fn note(self, loss: &str, reason: impl std::fmt::Display) {
        self.shared.tally.note(self.link, format!("{loss}, as {reason}"));
    }
}
