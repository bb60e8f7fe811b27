//! One process's sessions, from finding its socket to stopping them.
//!
//! Names have a session of their own, so that a flood of events cannot push them out. It starts
//! before the rundown, so that no method falls between the two.

use std::time::Duration;

use super::command::{RuntimeCommand, StopReason};
use super::free_memory::FreeMemory;
use super::link::Link;
use super::options::Rundown;
use super::sessions::Sessions;
use super::shared::Shared;
use super::{rundown, survey};
use crate::dotnet::ipc::IpcError;
use crate::dotnet::{Client, Endpoint, Unreachable};
use crate::model::{Cause, Missing};
use crate::record::RuntimeChange;

/// How long a socket that is not there is looked for.
const LONGEST_SEARCH: Duration = Duration::from_secs(30);
/// A process that ends this soon after a failure was only starting or exiting, which is not worth a note.
const GRACE: Duration = Duration::from_secs(1);

pub fn run(shared: &Shared, link: &Link) {
    link.set_name(&survey::process_name(link.pid));
    let mut attachment = Attachment { shared, link, has_memory_names: false };
    attachment.read_names_from_memory();
    if let Some(client) = attachment.reach() {
        attachment.record(&client);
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

/// The work of one process's attach thread.
struct Attachment<'a> {
    shared: &'a Shared,
    link: &'a Link,
    /// Whether methods are named from the runtime's memory, so that it need not list them.
    has_memory_names: bool,
}

impl Attachment<'_> {
    /// Tried before the socket is looked for, and again once that answers, as a runtime that is starting is unreadable.
    fn read_names_from_memory(&mut self) {}

    /// What is lost if the process gives no session.
    fn without_sessions(&self) -> Option<Missing> {
        if !self.has_memory_names {
            return Some(Missing::NamesAndEvents);
        }
        (!self.shared.router.providers().is_empty()).then_some(Missing::Events)
    }

    fn reach(&self) -> Option<Client> {
        let missing = self.without_sessions();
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
                    if self.link.stop_reason().is_some() {
                        if self.link.age() > GRACE {
                            self.note(missing, reason);
                        }
                        return None;
                    }
                }
                Err(reason @ Unreachable::SwitchedOff(_)) => {
                    self.note(missing, reason);
                    return None;
                }
                Err(reason) => {
                    self.note_unless_ending(missing, reason);
                    return None;
                }
            }
        };
        Client::greet(found, self.link.hangup.clone()).map_err(|error| self.fail(missing, error)).ok()
    }

    fn record(&mut self, client: &Client) {
        self.link.heard();
        self.identify(client);
        self.link.thread_ids.prepare();
        if !self.has_memory_names {
            self.read_names_from_memory();
        }
        let Some(buffers) = FreeMemory::of(self.link.pid).for_live_sessions() else {
            return self.note(self.without_sessions(), Cause::NoRoomForSession);
        };
        std::thread::scope(|scope| self.serve(client, Sessions::new(client, buffers, self.shared, self.link, scope)));
    }

    fn serve(&self, client: &Client, mut sessions: Sessions<'_, '_>) {
        let is_starting = match sessions.start_names() {
            Ok(is_starting) => is_starting,
            Err(error) => return self.fail(self.without_sessions(), error),
        };
        sessions.start_events();
        self.link.release();

        let has_earlier_code = !is_starting && !self.link.is_held();
        let wants_rundown = self.shared.options.rundown == Rundown::Always || !self.has_memory_names;
        if has_earlier_code && wants_rundown {
            self.run_rundown(client);
        }
        settle(self.shared, self.link);
        loop {
            for (missing, error) in sessions.take_failures() {
                self.fail(Some(missing), error);
            }
            match self.link.next_command() {
                RuntimeCommand::Rundown => self.run_rundown(client),
                RuntimeCommand::Stop(_) => return sessions.stop_all(),
                command => sessions.obey(command),
            }
        }
    }

    fn run_rundown(&self, client: &Client) {
        if let Err(error) = rundown::run(client, self.shared, self.link) {
            self.fail(Some(Missing::EarlierNames), error);
        }
    }

    fn identify(&self, client: &Client) {
        let version = client.info().version.clone();
        let entry_assembly = survey::entry_assembly(self.link.pid, client.info());
        self.link.set_name(&entry_assembly);
        self.shared.post(self.link.pid, RuntimeChange::Identified { entry_assembly, version });
    }

    fn fail(&self, missing: Option<Missing>, error: IpcError) {
        match (error, self.link.stop_reason()) {
            (IpcError::Closed, Some(StopReason::NotAnswering)) if self.link.age() > GRACE => {
                self.note(missing, Unreachable::NotAnswering)
            }
            (IpcError::Closed, Some(StopReason::NotAnswering)) => {}
            (error, _) => self.note_unless_ending(missing, error),
        }
    }

    fn note_unless_ending(&self, missing: Option<Missing>, cause: impl Into<Cause>) {
        settle(self.shared, self.link);
        self.link.pause(GRACE);
        let has_ended = self.link.stop_reason() > Some(StopReason::NotAnswering);
        if !has_ended && survey::is_running(self.link.pid) {
            self.note(missing, cause);
        }
    }

    fn note(&self, missing: Option<Missing>, cause: impl Into<Cause>) {
        if let Some(missing) = missing {
            self.shared.totals.miss(self.link, missing, cause.into());
        }
    }
}
