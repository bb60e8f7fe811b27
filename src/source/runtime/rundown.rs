//! Asks a runtime, once, for the names of all that it has compiled so far.
//!
//! The runtime lists them when a session stops, and buffers the whole list in its own memory. While
//! it lists them it may be unable to compile, and it can crash if it unloads an assembly.

use std::time::{Duration, Instant};

use super::free_memory::FreeMemory;
use super::link::Link;
use super::options::Rundown;
use super::rundown_cost::RundownCost;
use super::rundown_gate::{RundownGate, Turn};
use super::shared::Shared;
use super::stream::{self, Content};
use crate::dotnet::ipc::{IpcError, StreamRequest};
use crate::dotnet::{Client, Level, Provider};
use crate::model::{Cause, Missing, RundownRisk, RuntimeProblem};
use crate::nettrace::reader::ReadError;
use crate::source::tracker::proc;

/// A process must have unloaded no assembly for this long. It tells of an unload up to 100 ms late.
const UNLOAD_FREE_PERIOD: Duration = Duration::from_millis(300);
const LONGEST_WAIT_FOR_CALM: Duration = Duration::from_secs(2);
/// A process this young is not watched first, since it may be gone by then.
const YOUTH: Duration = Duration::from_secs(1);
/// The time between the warning of a risky rundown and its start.
const TIME_TO_INTERRUPT: Duration = Duration::from_secs(1);

/// The process's session for names must be running.
pub fn run(client: &Client, shared: &Shared, link: &Link) -> Result<(), IpcError> {
    let cost = RundownCost::of(link.pid, client.info().major_version());
    let cost_risk = || cost.risk(FreeMemory::of(link.pid).bytes());
    let gate = &shared.rundown_gate;
    let turn = match shared.options.rundown {
        Rundown::Never => return Ok(()),
        Rundown::Always => {
            if let Some(risk) = cost_risk() {
                shared.totals.warn(link, RuntimeProblem::RiskyRundown(risk));
                link.pause(TIME_TO_INTERRUPT);
                if link.stop_reason().is_some() {
                    return Ok(());
                }
            }
            Ok(wait_for_turn(gate, link)?)
        }
        // The rundowns that went before may have left less memory.
        Rundown::Auto => match wait_for_calm_turn(gate, link)? {
            Some(turn) => cost_risk().map_or(Ok(turn), Err),
            None => Err(RundownRisk::Unloading),
        },
    };
    match turn {
        Ok(_turn) => ask(client, shared, link),
        Err(risk) => {
            shared.totals.miss(link, Missing::EarlierNames, Cause::RiskyRundown(risk));
            Ok(())
        }
    }
}

fn ask(client: &Client, shared: &Shared, link: &Link) -> Result<(), IpcError> {
    let buffer_mib = FreeMemory::of(link.pid).for_rundown();
    // A session needs a provider. No runtime has this one.
    let providers = &[Provider::new("UCollect-Rundown", 0, Level::CRITICAL)];
    let request = StreamRequest { providers, buffer_mib, with_stacks: false, with_rundown: true };
    let started = Instant::now();
    let session = client.start_stream(&request)?;
    link.heard();
    let stopping = client.stop(&session)?;
    let outcome = stream::read(&session, Content::Rundown, providers, shared, link);
    match outcome.error {
        None => {}
        Some(ReadError::Truncated { .. } | ReadError::Io(_)) => return Err(IpcError::Closed),
        Some(_) => return Err(IpcError::Garbled),
    }
    shared.totals.count_rundown(link, started.elapsed());
    if outcome.lost > 0 {
        shared.totals.miss(link, Missing::SomeEarlierNames, Cause::RundownOverflowed);
    }
    // The names are complete, whatever the reply says.
    let _ = stopping.wait();
    Ok(())
}

fn wait_for_turn<'a>(gate: &'a RundownGate, link: &Link) -> Result<Turn<'a>, IpcError> {
    gate.wait_for_turn(link, FreeMemory::of(link.pid).limit).ok_or(IpcError::Closed)
}

/// A turn that begins while the process has unloaded nothing for a while. `None` if it goes on unloading.
fn wait_for_calm_turn<'a>(gate: &'a RundownGate, link: &Link) -> Result<Option<Turn<'a>>, IpcError> {
    let began = Instant::now();
    let is_young = proc::age(link.pid).is_some_and(|age| age < YOUTH);
    let time_until_calm = || {
        let calm_since = link.last_unload().or((!is_young).then_some(began));
        calm_since.map_or(Duration::ZERO, |since| UNLOAD_FREE_PERIOD.saturating_sub(since.elapsed()))
    };
    let mut slept = Duration::ZERO;
    while slept <= LONGEST_WAIT_FOR_CALM {
        let left = time_until_calm();
        std::thread::sleep(left);
        slept += left;
        // A turn can take seconds to come, so only the look that is taken with it in hand counts.
        let turn = wait_for_turn(gate, link)?;
        if time_until_calm().is_zero() {
            return Ok(Some(turn));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;
    use crate::model::Pid;

    #[test]
    fn a_process_that_starts_unloading_while_it_waits_for_its_turn_gets_none() {
        let gate = RundownGate::default();
        let others: Vec<_> = (1..=4).map(|pid| gate.wait_for_turn(&Link::new(Pid(pid)), None)).collect();
        let link = Link::new(Pid(u32::MAX));
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| {
                let has_turn = wait_for_calm_turn(&gate, &link).unwrap().is_some();
                is_done.store(true, Ordering::Relaxed);
                has_turn
            });
            // The gate counts a wait for a turn as a sign of life.
            while !link.has_answered() {
                std::thread::sleep(Duration::from_millis(1));
            }
            link.heard_of_unload();
            drop(others);
            while !is_done.load(Ordering::Relaxed) {
                link.heard_of_unload();
                std::thread::sleep(Duration::from_millis(1));
            }
            assert!(!waiter.join().unwrap());
        });
    }
}
