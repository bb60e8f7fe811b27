//! One process's counters as they come, outside any recording. The process's own user needs no privileges.

use std::io::BufReader;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};

use super::free_memory::FreeMemory;
use super::{SILENCE, survey, thread};
use crate::dotnet::counter_events::{CounterDecoder, CounterValue};
use crate::dotnet::ipc::{IpcError, StreamRequest};
use crate::dotnet::selection::merge_providers;
use crate::dotnet::{Client, CounterFilter, Endpoint, Hangup, Session, Unreachable, metrics_complaint};
use crate::model::Pid;
use crate::nettrace::reader::{Block, ReadError, Reader};

pub const RUNTIME_COUNTERS: &str = "System.Runtime";
/// Nothing waits on this exchange but a person, so a slow runtime gets longer than in a recording.
const LONGEST_START: Duration = Duration::from_secs(5);

pub enum Update {
    Value(CounterValue),
    /// Why some values are missing.
    Complaint(&'static str),
    Ended(Result<(), ReadError>),
}

pub struct LiveCounters {
    pub name: String,
    client: Client,
    session: Arc<Session>,
    hangup: Arc<Hangup>,
}

impl LiveCounters {
    /// Updates go to `updates` until the session ends.
    pub fn start<T: From<Update> + Send + 'static>(
        pid: Pid,
        filter: CounterFilter,
        updates: SyncSender<T>,
    ) -> anyhow::Result<LiveCounters> {
        let found = Endpoint::find(pid).map_err(|reason| unreachable(pid, reason))?;
        let Some(buffer_mib) = FreeMemory::of(pid).for_live_session() else {
            bail!("process {pid} is too close to its memory limit to buffer counters\nfix: raise its limit");
        };
        let mut providers = merge_providers(filter.providers())?;
        let hangup = Arc::new(Hangup::default());
        let (started, is_late) = within(LONGEST_START, &hangup, || {
            let client = Client::greet(found, hangup.clone())?;
            // From .NET 9 on, a Meter of the same name has all that these EventCounters have.
            if client.info().major_version() >= 9 && filter.wants_whole_meter(RUNTIME_COUNTERS) {
                providers.retain(|provider| provider.name != RUNTIME_COUNTERS);
            }
            let providers = &providers;
            let request =
                StreamRequest { providers, buffer_mib, with_stacks: false, with_rundown: false, only_events: &[] };
            Ok::<_, IpcError>((Arc::new(client.start_stream(&request)?), client))
        });
        let (session, client) = started.map_err(|error| match is_late {
            true => unreachable(pid, Unreachable::NotAnswering),
            false => {
                anyhow!("cannot read the counters of process {pid}: {error}\nfix: see what `ucollect ps` says of it")
            }
        })?;

        let stream = session.clone();
        let read = move || {
            // Once nobody listens, the stream is still read, so that the runtime can end it.
            let mut send = |update: Update| drop(updates.send(update.into()));
            let end = decode(&stream, &filter, &mut send);
            send(Update::Ended(end));
        };
        thread("ucollect-stream").spawn(read).context("cannot start a thread")?;
        let name = Some(client.info().entry_assembly.clone()).filter(|name| !name.is_empty());
        Ok(LiveCounters { name: name.unwrap_or_else(|| survey::process_name(pid)), client, session, hangup })
    }

    /// Ends the session in the runtime. The receiver of the updates must have been dropped.
    pub fn stop(self) {
        let _ = within(SILENCE, &self.hangup, || self.client.stop(&self.session)?.wait());
    }
}

fn decode(session: &Session, filter: &CounterFilter, send: &mut impl FnMut(Update)) -> Result<(), ReadError> {
    let mut reader = Reader::new(BufReader::new(session))?;
    let mut decoder = CounterDecoder::default();
    loop {
        let block = reader.read_block(|event| {
            // Tools that share the metrics session get each other's Meters too.
            let values = decoder.decode(event.schema, event.payload).into_iter();
            let wanted = values.filter(|value| filter.admits(&value.counter.provider, &value.counter.name));
            wanted
                .map(Update::Value)
                .chain(metrics_complaint(event.schema).map(Update::Complaint))
                .for_each(&mut *send);
        })?;
        if block == Block::End {
            return Ok(());
        }
    }
}

/// Hangs up if `exchange` outlasts `limit`, and says whether it came to that.
fn within<T>(limit: Duration, hangup: &Hangup, exchange: impl FnOnce() -> T) -> (T, bool) {
    let (done, waiting) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let watchdog = scope.spawn(move || {
            let is_late = waiting.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout);
            is_late.then(|| hangup.hang_up()).is_some()
        });
        let outcome = exchange();
        drop(done);
        (outcome, watchdog.join().unwrap_or(false))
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
        Unreachable::NotAnswering => "let it continue, and try again",
        _ => "restart it, with diagnostics on and a writable TMPDIR",
    };
    anyhow!("cannot read the counters of process {pid}: {reason}\nfix: {fix}")
}
