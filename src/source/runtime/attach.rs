//! One process's sessions, from finding its socket to stopping them.
//!
//! The code that is there already is named from memory, or else by a rundown. New code has a session of its own, so
//! that a flood of events cannot push its names out. It starts before the rundown, so that no method falls between.

use std::time::Duration;

use super::command::{RuntimeCommand, StopReason};
use super::free_memory::FreeMemory;
use super::link::Link;
use super::memory_names::{self, MemoryNames};
use super::options::Rundown;
use super::sessions::Sessions;
use super::shared::Shared;
use super::{rundown, survey};
use crate::dotnet::ipc::IpcError;
use crate::dotnet::{Client, Endpoint, Unreachable};
use crate::model::{Cause, Missing, RuntimeProblem};
use crate::record::RuntimeChange;

/// How long a socket that is not there is looked for.
const LONGEST_SEARCH: Duration = Duration::from_secs(30);
/// A process that ends this soon after a failure was only starting or exiting, which is not worth a note.
const GRACE: Duration = Duration::from_secs(1);

/// How often the memory of a runtime that is starting is tried.
const MEMORY_RETRY: Duration = Duration::from_millis(50);

pub fn run(shared: &Shared, link: &Link) {
    link.set_name(&survey::process_name(link.pid));
    let mut attachment = Attachment { shared, link, memory: MemoryNames::Starting, is_announced: false };
    attachment.read_memory();
    if attachment.needs_sessions()
        && let Some(client) = attachment.reach()
    {
        attachment.record(&client);
    }
    link.release();
    while attachment.is_starting() && link.stop_reason().is_none() {
        link.pause(attachment.memory_retry());
        attachment.read_memory();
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
    memory: MemoryNames,
    /// The session for names began before the runtime had compiled anything.
    is_announced: bool,
}

impl Attachment<'_> {
    fn is_starting(&self) -> bool {
        self.memory == MemoryNames::Starting
    }

    /// Some runtimes wait at start-up for ever.
    fn memory_retry(&self) -> Duration {
        MEMORY_RETRY.max(self.link.age() / 4)
    }

    fn read_memory(&mut self) {
        if !self.is_starting() {
            return;
        }
        self.memory = memory_names::open(self.shared, self.link, self.is_announced);
        if let MemoryNames::Read(version) = &self.memory
            && !self.link.has_answered()
        {
            let entry_assembly = self.link.label().name;
            self.shared.post(self.link.pid, RuntimeChange::Identified { entry_assembly, version: version.clone() });
        }
    }

    fn needs_sessions(&self) -> bool {
        let options = &self.shared.options;
        options.follows_new_code || options.rundown == Rundown::Always || self.without_sessions().is_some()
    }

    /// What is lost if the process gives no session.
    fn without_sessions(&self) -> Option<Missing> {
        if matches!(self.memory, MemoryNames::Unreadable(_)) {
            return Some(Missing::NamesAndEvents);
        }
        (!self.shared.router.providers().is_empty()).then_some(Missing::Events)
    }

    fn reach(&mut self) -> Option<Client> {
        let mut pause = Duration::from_millis(2);
        let found = loop {
            // A runtime opens its socket before it lets itself be held, so then one more look is enough.
            let is_last_look = self.link.is_held() || self.link.age() > LONGEST_SEARCH;
            let missing = self.without_sessions();
            match Endpoint::find(self.link.pid) {
                Ok(found) => break found,
                Err(Unreachable::Gone) => return None,
                Err(reason @ (Unreachable::NoSocket | Unreachable::Foreign | Unreachable::NotAnswering))
                    if !is_last_look =>
                {
                    self.link.pause(pause);
                    self.read_memory();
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
        Client::greet(found, self.link.hangup.clone()).map_err(|error| self.fail(self.without_sessions(), error)).ok()
    }

    fn record(&mut self, client: &Client) {
        self.link.heard();
        self.identify(client);
        self.link.thread_ids.prepare();

        let Some(buffers) = FreeMemory::of(self.link.pid).for_live_sessions() else {
            return self.note(self.without_sessions(), Cause::NoRoomForSession);
        };
        let Attachment { shared, link, .. } = *self;
        std::thread::scope(|scope| self.serve(client, Sessions::new(client, buffers, shared, link, scope)));
    }

    fn serve(&mut self, client: &Client, mut sessions: Sessions<'_, '_>) {
        let is_starting = match sessions.start_names() {
            Ok(is_starting) => is_starting,
            Err(error) => return self.fail(self.without_sessions(), error),
        };
        self.shared.post(self.link.pid, RuntimeChange::Announcing);
        sessions.start_events();
        self.link.release();
        self.is_announced = is_starting || self.link.is_held();
        self.name_earlier_code(client);
        if !self.is_announced && self.shared.options.rundown == Rundown::Always {
            self.run_rundown(client);
        }
        settle(self.shared, self.link);
        loop {
            for (missing, error) in sessions.take_failures() {
                self.fail(Some(missing), error);
            }
            match self.link.next_command() {
                RuntimeCommand::ReadMemory => self.name_earlier_code(client),
                RuntimeCommand::Stop(_) => return sessions.stop_all(),
                command => sessions.obey(command),
            }
        }
    }

    /// From memory, as soon as that can be read, or else by a rundown.
    fn name_earlier_code(&mut self, client: &Client) {
        self.read_memory();
        match &self.memory {
            MemoryNames::Starting => self.link.send_after(self.memory_retry(), RuntimeCommand::ReadMemory),
            MemoryNames::Unreadable(reason) if !self.is_announced && self.shared.options.rundown != Rundown::Always => {
                if let Some(reason) = reason.clone() {
                    self.shared.totals.note(self.link, RuntimeProblem::MemoryUnreadable(reason));
                }
                self.run_rundown(client);
            }
            _ => {}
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
