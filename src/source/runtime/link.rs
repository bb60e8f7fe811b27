//! How far one process's attach has come, shared by its threads and whoever waits for them.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::command::{RuntimeCommand, StopReason};
use super::step_budget::StepBudget;
use super::thread_ids::ThreadIds;
use super::threads::{SILENCE, lock};
use crate::dotnet::Hangup;
use crate::model::{Pid, ProcessLabel, RuntimeProblem};
use crate::sys::clock;

/// However much a process goes on sending, a recording starts after this long.
const LONGEST_ATTACH: Duration = Duration::from_secs(30);

type Callback = Box<dyn FnOnce() + Send>;

/// One process, as its threads and the recording see it.
pub struct Link {
    pub pid: Pid,
    pub hangup: Arc<Hangup>,
    pub thread_ids: ThreadIds,
    pub step_budget: Mutex<StepBudget>,
    begun: Instant,
    state: Mutex<State>,
    changed: Condvar,
}

/// The part of a link that changes.
struct State {
    name: String,
    stop_reason: Option<StopReason>,
    /// Each with the time from which it is due. None is here twice.
    commands: Vec<(Instant, RuntimeCommand)>,
    last_heard: Instant,
    last_unload: Option<Instant>,
    has_answered: bool,
    has_meters: bool,
    problems: Vec<RuntimeProblem>,
    is_settled: bool,
    is_held: bool,
    /// `None` once the sessions run, or have failed.
    when_live: Option<Vec<Callback>>,
}

impl Link {
    pub fn new(pid: Pid) -> Link {
        let begun = Instant::now();
        let state = Mutex::new(State {
            name: String::new(),
            stop_reason: None,
            commands: Vec::new(),
            last_heard: begun,
            last_unload: None,
            has_answered: false,
            has_meters: false,
            problems: Vec::new(),
            is_settled: false,
            is_held: false,
            when_live: Some(Vec::new()),
        });
        Link {
            pid,
            hangup: Arc::default(),
            thread_ids: ThreadIds::new(pid),
            step_budget: Mutex::new(StepBudget::new(clock::now())),
            begun,
            state,
            changed: Condvar::new(),
        }
    }

    pub fn set_name(&self, name: &str) {
        lock(&self.state).name = name.to_owned();
    }

    pub fn label(&self) -> ProcessLabel {
        ProcessLabel { pid: self.pid, name: lock(&self.state).name.clone() }
    }

    /// Remembers a problem, and returns whether this process has not had it before.
    pub fn is_new_problem(&self, problem: &RuntimeProblem) -> bool {
        let problems = &mut lock(&self.state).problems;
        let is_new = !problems.contains(problem);
        if is_new {
            problems.push(problem.clone());
        }
        is_new
    }

    pub fn age(&self) -> Duration {
        self.begun.elapsed()
    }

    /// A whole reply or block has come. Single bytes do not count, or a slow drip would be waited for.
    pub fn heard(&self) {
        let mut state = lock(&self.state);
        state.last_heard = Instant::now();
        state.has_answered = true;
    }

    /// The attach is slow for its own work, and not for the process's silence.
    pub fn made_progress(&self) {
        lock(&self.state).last_heard = Instant::now();
    }

    pub fn has_answered(&self) -> bool {
        lock(&self.state).has_answered
    }

    /// A Meter that stands in for EventCounters has announced an instrument.
    pub fn heard_of_meter(&self) {
        lock(&self.state).has_meters = true;
    }

    pub fn has_meters(&self) -> bool {
        lock(&self.state).has_meters
    }

    pub fn silence(&self) -> Duration {
        lock(&self.state).last_heard.elapsed()
    }

    pub fn heard_of_unload(&self) {
        lock(&self.state).last_unload = Some(Instant::now());
    }

    /// When it last told of unloading an assembly.
    pub fn last_unload(&self) -> Option<Instant> {
        lock(&self.state).last_unload
    }

    /// Notes that the runtime waits at start-up until `ready` is called.
    pub fn hold(&self, ready: Callback) {
        let mut state = lock(&self.state);
        state.is_held = true;
        match &mut state.when_live {
            Some(waiting) => waiting.push(ready),
            None => {
                drop(state);
                ready();
            }
        }
        self.changed.notify_all();
    }

    pub fn is_held(&self) -> bool {
        lock(&self.state).is_held
    }

    /// Lets a runtime that is held go on, now or whenever it is reported.
    pub fn release(&self) {
        let waiting = lock(&self.state).when_live.take();
        for ready in waiting.unwrap_or_default() {
            ready();
        }
    }

    /// Returns whether this is news.
    pub fn settle(&self) -> bool {
        !std::mem::replace(&mut lock(&self.state).is_settled, true)
    }

    /// Whether its sessions run, or have failed.
    pub fn has_started(&self) -> bool {
        lock(&self.state).is_settled
    }

    /// Whether it has started, or is no longer waited for.
    pub fn is_settled(&self) -> bool {
        let state = lock(&self.state);
        state.is_settled || state.last_heard.elapsed() > SILENCE || self.age() > LONGEST_ATTACH
    }

    /// `None` while the process is being recorded.
    pub fn stop_reason(&self) -> Option<StopReason> {
        lock(&self.state).stop_reason
    }

    /// Whether the process can still be asked for something.
    pub fn is_connected(&self) -> bool {
        self.stop_reason() <= Some(StopReason::RecordingEnded)
    }

    pub fn end_recording(&self) {
        lock(&self.state).last_heard = Instant::now();
        // A process that has never answered has no session to stop.
        self.stop(if self.has_answered() { StopReason::RecordingEnded } else { StopReason::NotAnswering });
    }

    pub fn stop(&self, reason: StopReason) {
        let mut state = lock(&self.state);
        state.stop_reason = state.stop_reason.max(Some(reason));
        if reason != StopReason::RecordingEnded {
            self.hangup.hang_up();
        }
        self.changed.notify_all();
    }

    pub fn send(&self, command: RuntimeCommand) {
        self.send_after(Duration::ZERO, command);
    }

    /// Replaces the same command, if that is waiting.
    pub fn send_after(&self, delay: Duration, command: RuntimeCommand) {
        let mut state = lock(&self.state);
        state.commands.retain(|&(_, waiting)| waiting != command);
        state.commands.push((Instant::now() + delay, command));
        state.commands.sort_by_key(|&(due, _)| due);
        self.changed.notify_all();
    }

    /// Waits until a command is due.
    pub fn next_command(&self) -> RuntimeCommand {
        let mut state = lock(&self.state);
        loop {
            if let Some(reason) = state.stop_reason {
                return RuntimeCommand::Stop(reason);
            }
            let left = state.commands.first().map(|(due, _)| due.saturating_duration_since(Instant::now()));
            state = match left {
                Some(Duration::ZERO) => return state.commands.remove(0).1,
                Some(left) => self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0,
                None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }

    /// Sleeps until the recording or the process ends, `limit` has passed, or the runtime turns out to be held.
    pub fn pause(&self, limit: Duration) {
        let state = lock(&self.state);
        let was_held = state.is_held;
        let is_same = |state: &mut State| state.stop_reason.is_none() && state.is_held == was_held;
        drop(self.changed.wait_timeout_while(state, limit, is_same));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_come_when_due_and_a_stop_overtakes_them() {
        let link = Link::new(Pid(1));
        link.send_after(Duration::from_secs(3600), RuntimeCommand::Follow);
        link.send(RuntimeCommand::ReadMemory);
        assert_eq!(link.next_command(), RuntimeCommand::ReadMemory);
        link.send(RuntimeCommand::JoinMeters);
        link.stop(StopReason::Executed);
        link.stop(StopReason::RecordingEnded);
        assert_eq!(link.next_command(), RuntimeCommand::Stop(StopReason::Executed));
    }
}
