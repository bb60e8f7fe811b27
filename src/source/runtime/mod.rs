//! Method names and events from .NET runtimes.
//!
//! Each process has threads of its own, which block on its sockets, so one that is frozen or sends
//! garbage delays no other. Only this module watches the clock, and it measures silence.

mod attach;
mod command;
pub mod counters;
mod free_memory;
mod last_code;
mod link;
mod listing;
mod memory_names;
mod meters;
mod options;
mod resume_timer;
mod route;
mod router;
mod rundown;
mod rundown_cost;
mod rundown_gate;
mod sessions;
mod shared;
mod slow_kinds;
mod step_budget;
mod stream;
mod survey;
mod thread_ids;
mod threads;
mod totals;
mod user_events;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

pub use self::command::StopReason;
pub use self::free_memory::FreeMemory;
use self::link::Link;
pub use self::options::{Rundown, RuntimeOptions};
use self::resume_timer::ResumeTimer;
pub use self::route::{Route, Transport};
use self::shared::Shared;
pub use self::survey::{SurveyedRuntime, runtimes_named, survey};
use self::threads::{SILENCE, thread};
use self::user_events::RingReader;
use super::inbox::Inbox;
use crate::model::{Cause, Missing, Note, Pid, RuntimeNote, Tid};
use crate::record::RuntimeChange;

/// However much a process goes on sending, stopping takes no longer than this.
const LONGEST_STOP: Duration = Duration::from_secs(10);
/// The time that threads get to post what they have read, once their sockets are closed.
const FINAL_READ_TIMEOUT: Duration = Duration::from_millis(500);

/// The .NET processes of one recording.
pub struct Runtimes {
    shared: Arc<Shared>,
    living: FxHashMap<Pid, Arc<Link>>,
    /// Also of processes that have ended, while their streams are being read.
    workers: Vec<(Arc<Link>, JoinHandle<()>)>,
    ring_reader: Option<RingReader>,
    resume_timer: ResumeTimer,
}

impl Runtimes {
    /// Fails if user_events is insisted on and this host cannot give it.
    pub fn start(options: RuntimeOptions, inbox: Inbox) -> anyhow::Result<Runtimes> {
        let (shared, ring_reader) = Shared::new(options, inbox)?;
        Ok(Runtimes {
            shared: Arc::new(shared),
            living: FxHashMap::default(),
            workers: Vec::new(),
            ring_reader,
            resume_timer: ResumeTimer::new(),
        })
    }

    /// Starts attaching to a process, unless that has been done. Its socket need not exist yet.
    pub fn attach(&mut self, pid: Pid) {
        self.link_to(pid);
    }

    /// Attaches to a runtime that is held at start-up. `ready` is called once its sessions run, or have failed.
    pub fn attach_suspended(&mut self, pid: Pid, ready: Box<dyn FnOnce() + Send>) {
        self.link_to(pid).hold(ready);
    }

    /// A container's thread can be given its id on the host only while it lives.
    pub fn thread_started(&mut self, pid: Pid, tid: Tid) {
        if let Some(link) = self.living.get(&pid) {
            link.thread_ids.learn(tid);
        }
    }

    /// What the process has sent is still read.
    pub fn process_ended(&mut self, pid: Pid, reason: StopReason) {
        if let Some(link) = self.living.remove(&pid) {
            link.stop(reason);
            self.shared.router.process_ended(pid);
            self.shared.last_code.forget(pid);
            self.workers.retain(|(_, worker)| !worker.is_finished());
        }
    }

    pub fn expects_events(&self) -> bool {
        !self.living.is_empty() && !self.shared.router.providers().is_empty()
    }

    /// Shows that we are running. Call it at least once a second.
    pub fn show_alive(&mut self) {
        self.resume_timer.renew(!self.living.is_empty());
    }

    /// Whether every attach is done, or has fallen silent.
    pub fn is_settled(&self) -> bool {
        self.living.values().all(|link| link.is_settled())
    }

    /// The notes that the user must see at once, since they come before a risk is taken.
    pub fn take_warnings(&self) -> Vec<Note> {
        self.shared.totals.take_warnings()
    }

    /// Ends every session. All records and notes have been posted when this returns.
    ///
    /// Returns a line such as "2 processes over user_events, 1 over its socket (.NET 8)", empty if there were none.
    pub fn stop(mut self, give_up: &dyn Fn() -> bool) -> String {
        for link in self.living.values() {
            link.end_recording();
        }
        let all_are_silent = |runtimes: &Runtimes| runtimes.workers.iter().all(|(link, _)| link.silence() > SILENCE);
        let mut has_given_up = false;
        self.wait_for_workers(LONGEST_STOP, |runtimes| {
            has_given_up = give_up();
            has_given_up || all_are_silent(runtimes)
        });
        for (link, _) in &self.workers {
            link.stop(StopReason::NotAnswering);
        }
        self.wait_for_workers(FINAL_READ_TIMEOUT, |_| false);
        if let Some(ring_reader) = self.ring_reader.take() {
            ring_reader.finish();
        }
        let totals = &self.shared.totals;
        totals.post_closing_notes(self.shared.router.providers());
        if has_given_up {
            totals.post(RuntimeNote::StopCutShort);
        }
        if self.resume_timer.has_expired {
            totals.post(RuntimeNote::HeldUp { seconds: resume_timer::LONGEST_PAUSE.as_secs() });
        }
        totals.transports()
    }

    fn wait_for_workers(&mut self, limit: Duration, mut is_hopeless: impl FnMut(&Runtimes) -> bool) {
        let deadline = Instant::now() + limit;
        loop {
            self.show_alive();
            self.workers.retain(|(_, worker)| !worker.is_finished());
            if self.workers.is_empty() || is_hopeless(self) || Instant::now() > deadline {
                return;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn link_to(&mut self, pid: Pid) -> &Link {
        self.resume_timer.renew(true);
        self.living.entry(pid).or_insert_with(|| {
            let link = Arc::new(Link::new(pid));
            self.shared.post(pid, RuntimeChange::Attaching);
            let shared = self.shared.clone();
            let own_link = link.clone();
            match thread("ucollect-attach").spawn(move || attach::run(&shared, &own_link)) {
                Ok(worker) => self.workers.push((link.clone(), worker)),
                Err(error) => {
                    self.shared.totals.miss(&link, Missing::NamesAndEvents, Cause::NoThread(error.to_string()));
                    attach::settle(&self.shared, &link);
                }
            }
            link
        })
    }
}

/// Lets go of every process when a recording fails.
impl Drop for Runtimes {
    fn drop(&mut self) {
        for link in self.living.values() {
            link.stop(StopReason::NotAnswering);
        }
    }
}
