//! Asks a runtime, once, for the names of all that it has compiled so far.
//!
//! The runtime lists them when a session stops, and buffers the whole list in its own memory. While
//! it lists them it may be unable to compile, and it can crash if it unloads an assembly.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::free_memory::{FreeMemory, LimitId};
use super::link::{Link, Phase};
use super::stream::{self, Content};
use super::{Shared, lock};
use crate::dotnet::ipc::{IpcError, StreamRequest};
use crate::dotnet::{Client, Level, Provider};
use crate::model::Pid;
use crate::nettrace::reader::ReadError;
use crate::source::tracker::proc;

const MOST_AT_ONCE: usize = 4;
/// After this long a rundown no longer holds others up: its process may be frozen.
const LONGEST_TURN: Duration = Duration::from_millis(1500);
/// A process must have unloaded no assembly for this long. It tells of an unload up to 100 ms late.
const UNLOAD_FREE_PERIOD: Duration = Duration::from_millis(300);
const LONGEST_WAIT_FOR_CALM: Duration = Duration::from_secs(2);
/// A process this young is not watched first, since it may be gone by then.
const YOUTH: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rundown {
    Never,
    /// Unless the process keeps unloading assemblies.
    IfSafe,
    Always,
}

pub fn run(client: &Client, shared: &Shared, link: &Link) -> Result<(), IpcError> {
    if shared.rundown == Rundown::IfSafe && !wait_for_calm(link) {
        let text = "no names for the methods compiled before the recording, as it keeps unloading assemblies, \
                    and a rundown can then crash its runtime; --rundown true takes that risk";
        shared.tally.note(link, text.to_owned());
        return Ok(());
    }
    let _turn = shared.rundown_gate.wait_for_turn(link, FreeMemory::of(link.pid).limit).ok_or(IpcError::Closed)?;
    let Some(buffer_mib) = FreeMemory::of(link.pid).for_rundown() else {
        let text =
            "no names for the methods compiled before the recording, as a rundown would not fit under its memory limit";
        shared.tally.note(link, text.to_owned());
        return Ok(());
    };
    // A session needs a provider. No runtime has this one.
    let providers = &[Provider::new("UCollect-Rundown", 0, Level::CRITICAL)];
    let request = StreamRequest { providers, buffer_mib, with_stacks: false, with_rundown: true, only_events: &[] };
    let started = Instant::now();
    let session = client.start_stream(&request)?;
    link.heard();
    let stopping = client.stop(&session)?;
    let outcome = stream::read(&session, Content::Rundown, shared, link);
    match outcome.error {
        None => {}
        Some(ReadError::Truncated { .. } | ReadError::Io(_)) => return Err(IpcError::Closed),
        Some(_) => return Err(IpcError::Garbled),
    }
    shared.tally.count_rundown(link, started.elapsed());
    if outcome.lost > 0 {
        let text =
            "some methods compiled before the recording have no names, as their rundown did not fit in its free memory";
        shared.tally.note(link, text.to_owned());
    }
    // The names are complete, whatever the reply says.
    let _ = stopping.wait();
    Ok(())
}

/// Returns false if the process goes on unloading assemblies. Its session for names must be running.
fn wait_for_calm(link: &Link) -> bool {
    let began = Instant::now();
    let is_young = proc::age(link.pid).is_some_and(|age| age < YOUTH);
    while link.phase() <= Phase::Stopping {
        let calm_since = link.last_unload().or((!is_young).then_some(began));
        let left = calm_since.map_or(Duration::ZERO, |since| UNLOAD_FREE_PERIOD.saturating_sub(since.elapsed()));
        if left.is_zero() || began.elapsed() > LONGEST_WAIT_FOR_CALM {
            return left.is_zero();
        }
        std::thread::sleep(left);
    }
    true
}

/// Lets few rundowns run at once, and only one under the same memory limit.
#[derive(Default)]
pub struct Gate {
    running: Mutex<Vec<Entry>>,
    freed: Condvar,
}

struct Entry {
    pid: Pid,
    limit: Option<LimitId>,
    since: Instant,
}

struct Turn<'a>(&'a Gate, Pid);

impl Gate {
    /// `None` if the process ends or is given up on first.
    fn wait_for_turn(&self, link: &Link, limit: Option<LimitId>) -> Option<Turn<'_>> {
        let mut running = lock(&self.running);
        while link.phase() <= Phase::Stopping {
            // Waiting here is not the process's silence.
            link.heard();
            running.retain(|entry| entry.since.elapsed() < LONGEST_TURN);
            if running.len() < MOST_AT_ONCE && running.iter().all(|entry| limit.is_none() || entry.limit != limit) {
                running.push(Entry { pid: link.pid, limit, since: Instant::now() });
                return Some(Turn(self, link.pid));
            }
            running = self.freed.wait_timeout(running, LONGEST_TURN / 8).unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.running).retain(|entry| entry.pid != self.1);
        self.0.freed.notify_all();
    }
}
