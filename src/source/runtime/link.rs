//! How far one process's attach has come, shared by its threads and whoever waits for them.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::thread_ids::ThreadIds;
use super::{SILENCE, lock};
use crate::dotnet::Hangup;
use crate::model::Pid;

/// However much a process goes on sending, a recording starts after this long.
const LONGEST_ATTACH: Duration = Duration::from_secs(30);

type Callback = Box<dyn FnOnce() + Send>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Recording,
    /// The recording is ending, and sessions are to be stopped in good order.
    Stopping,
    /// The process did not stop its sessions in time, and was hung up on.
    Abandoned,
    /// The process has exited or called exec.
    Ended,
}

pub struct Link {
    pub pid: Pid,
    pub hangup: Arc<Hangup>,
    pub thread_ids: ThreadIds,
    begun: Instant,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    name: String,
    phase: Phase,
    last_heard: Instant,
    last_unload: Option<Instant>,
    has_answered: bool,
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
            phase: Phase::Recording,
            last_heard: begun,
            last_unload: None,
            has_answered: false,
            is_settled: false,
            is_held: false,
            when_live: Some(Vec::new()),
        });
        Link { pid, hangup: Arc::default(), thread_ids: ThreadIds::new(pid), begun, state, changed: Condvar::new() }
    }

    pub fn set_name(&self, name: &str) {
        lock(&self.state).name = name.to_owned();
    }

    /// Such as `Shop (4120)`.
    pub fn label(&self) -> String {
        match lock(&self.state).name.as_str() {
            "" => format!("process {}", self.pid),
            name => format!("{name} ({})", self.pid),
        }
    }

    pub fn age(&self) -> Duration {
        self.begun.elapsed()
    }

    /// A whole reply or block has come. Single bytes do not count, or a slow drip would be waited for.
    pub fn heard(&self) {
        let mut state = lock(&self.state);
        (state.last_heard, state.has_answered) = (Instant::now(), true);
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
        waiting.into_iter().flatten().for_each(|ready| ready());
    }

    /// Returns whether this is news.
    pub fn settle(&self) -> bool {
        !std::mem::replace(&mut lock(&self.state).is_settled, true)
    }

    pub fn is_settled(&self) -> bool {
        let state = lock(&self.state);
        state.is_settled || state.last_heard.elapsed() > SILENCE || self.age() > LONGEST_ATTACH
    }

    pub fn phase(&self) -> Phase {
        lock(&self.state).phase
    }

    pub fn stop(&self) {
        let has_answered = {
            let mut state = lock(&self.state);
            state.last_heard = Instant::now();
            state.has_answered
        };
        // A process that has never answered has no session to stop.
        self.advance(if has_answered { Phase::Stopping } else { Phase::Abandoned });
    }

    pub fn abandon(&self) {
        self.advance(Phase::Abandoned);
    }

    pub fn end(&self) {
        self.advance(Phase::Ended);
    }

    fn advance(&self, phase: Phase) {
        let mut state = lock(&self.state);
        state.phase = state.phase.max(phase);
        if phase > Phase::Stopping {
            self.hangup.hang_up();
        }
        self.changed.notify_all();
    }

    /// Sleeps until the recording or the process ends, `limit` has passed, or the runtime turns out to be held.
    pub fn pause(&self, limit: Duration) {
        let state = lock(&self.state);
        let was_held = state.is_held;
        let is_same = |state: &mut State| state.phase == Phase::Recording && state.is_held == was_held;
        drop(self.changed.wait_timeout_while(state, limit, is_same));
    }

    pub fn wait_while_recording(&self) {
        let state = self.changed.wait_while(lock(&self.state), |state| state.phase == Phase::Recording);
        drop(state.unwrap_or_else(PoisonError::into_inner));
    }
}
