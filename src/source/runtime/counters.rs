//! One process's counters as they come, outside any recording. The process's own user needs no privileges.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};

use super::command::{RuntimeCommand, StopReason};
use super::free_memory::{Buffers, FreeMemory};
use super::link::Link;
use super::options::{Rundown, RuntimeOptions};
use super::route::Transport;
use super::sessions::Sessions;
use super::shared::Shared;
use super::survey;
use super::threads::{SILENCE, thread};
use crate::dotnet::counter_events::{CounterDecoder, CounterValue};
use crate::dotnet::ipc::IpcError;
use crate::dotnet::{Client, Endpoint, Selection, Unreachable};
use crate::model::{Cause, Missing, Note, Pid, ProcessLabel, RuntimeNote, RuntimeProblem};
use crate::record::RecordKind;
use crate::source::inbox::Inbox;
use crate::sys::clock;

pub const RUNTIME_COUNTERS: &str = "System.Runtime";
/// Nothing waits on this exchange but a person, so a slow runtime gets longer than in a recording.
const LONGEST_START: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_millis(5);

/// Something that has come from the process.
pub enum Update {
    Value(CounterValue),
    /// Why some values are missing.
    Problem(RuntimeProblem),
    /// No more can be read.
    Damaged,
}

/// The counter sessions of a recording, without the rest of it.
pub struct LiveCounters {
    shared: Arc<Shared>,
    link: Arc<Link>,
    worker: JoinHandle<Result<(), IpcError>>,
    decoder: CounterDecoder,
}

impl LiveCounters {
    /// Returns once the sessions run.
    pub fn start(pid: Pid, selection: Selection) -> anyhow::Result<LiveCounters> {
        let found = Endpoint::find(pid).map_err(|reason| unreachable(pid, reason))?;
        let Some(buffers) = FreeMemory::of(pid).for_live_sessions() else {
            bail!("process {pid} is too close to its memory limit to buffer counters\nfix: raise its limit");
        };
        let options = RuntimeOptions {
            selection,
            transport: Transport::Socket,
            rundown: Rundown::Never,
            abort_watch: None,
            dying_threads: None,
            follows_new_code: false,
            cpus: 1,
            event_buffer_bytes: 0,
            runtime_buffer_bytes: None,
        };
        let shared = Arc::new(Shared::new(options, Inbox::default())?.0);
        let link = Arc::new(Link::new(pid));
        let worker = thread("ucollect-attach").spawn({
            let shared = shared.clone();
            let link = link.clone();
            move || serve(&Client::greet(found, link.hangup.clone())?, buffers, &shared, &link)
        });
        let worker = worker.context("cannot start a thread")?;
        while !link.has_started() && !worker.is_finished() {
            if link.age() > LONGEST_START {
                link.stop(StopReason::NotAnswering);
                return Err(unreachable(pid, Unreachable::NotAnswering));
            }
            std::thread::sleep(POLL_PERIOD);
        }
        if !link.has_started() {
            let error = worker.join().ok().and_then(Result::err).unwrap_or(IpcError::Closed);
            bail!("cannot read the counters of process {pid}: {error}\nfix: see what `ucollect ps` says of it");
        }
        Ok(LiveCounters { shared, link, worker, decoder: CounterDecoder::default() })
    }

    pub fn process(&self) -> ProcessLabel {
        self.link.label()
    }

    pub fn has_ended(&self) -> bool {
        !survey::is_running(self.link.pid)
    }

    /// What has come since the last call.
    pub fn take_updates(&mut self) -> Vec<Update> {
        let mut records = Vec::new();
        self.shared.inbox.collect(clock::now(), &mut records);
        let filter = &self.shared.options.selection.counters;
        let mut updates = Vec::new();
        for record in records {
            match record.body {
                RecordKind::PackedEvent(packed) => {
                    let event = packed.open();
                    // Tools that share the session for Meters get each other's too.
                    let values = self.decoder.decode(event.schema, event.payload).into_iter();
                    let wanted = values.filter(|value| filter.admits(&value.counter.provider, &value.counter.name));
                    updates.extend(wanted.map(Update::Value));
                }
                RecordKind::Note(Note::Runtime(RuntimeNote::Process { problem, .. })) => match problem {
                    // The caller says that the process has ended.
                    RuntimeProblem::Missing(Missing::LastFlush, _) => {}
                    RuntimeProblem::Missing(_, Cause::DamagedStream) => updates.push(Update::Damaged),
                    problem => updates.push(Update::Problem(problem)),
                },
                _ => {}
            }
        }
        updates
    }

    /// Ends the sessions in the runtime.
    pub fn stop(self) {
        self.link.end_recording();
        let deadline = self.link.age() + LONGEST_START;
        while !self.worker.is_finished() && self.link.silence() < SILENCE && self.link.age() < deadline {
            std::thread::sleep(POLL_PERIOD);
        }
        self.link.stop(StopReason::NotAnswering);
    }
}

fn serve(client: &Client, buffers: Buffers, shared: &Shared, link: &Link) -> Result<(), IpcError> {
    link.set_name(&survey::entry_assembly(link.pid, client.info()));
    std::thread::scope(|scope| {
        let mut sessions = Sessions::new(client, buffers, shared, link, scope);
        sessions.start_events();
        if let Some((_, error)) = sessions.take_failures().pop() {
            sessions.stop_all();
            return Err(error);
        }
        link.settle();
        loop {
            match link.next_command() {
                RuntimeCommand::Stop(_) => break,
                command => sessions.obey(command),
            }
            for (missing, error) in sessions.take_failures() {
                shared.totals.miss(link, missing, error.into());
            }
        }
        sessions.stop_all();
        Ok(())
    })
}

fn unreachable(pid: Pid, reason: Unreachable) -> anyhow::Error {
    let fix = match reason {
        Unreachable::Gone => return anyhow!("there is no process {pid}\nfix: choose one that `ucollect ps` lists"),
        Unreachable::NoSocket if survey::signs_of_a_runtime(pid).is_none() => {
            return anyhow!("process {pid} does not run .NET\nfix: choose one that `ucollect ps` lists");
        }
        Unreachable::Denied => "run as its user, or with sudo",
        Unreachable::SwitchedOff(_) => "restart it without that variable",
        Unreachable::LongTmpdir => "restart it with a shorter TMPDIR",
        Unreachable::NotAnswering => "let it continue, and try again",
        _ => "restart it, with diagnostics on and a writable TMPDIR",
    };
    anyhow!("cannot read the counters of process {pid}: {reason}\nfix: {fix}")
}
