//! Method names and events from .NET runtimes.
//!
//! Each process has threads of its own, which block on its sockets, so one that is frozen or sends
//! garbage delays no other. Only this module watches the clock, and it measures silence.

mod attach;
pub mod counters;
mod headroom;
mod link;
mod route;
mod rundown;
mod stream;
mod summary;
mod survey;
mod thread_ids;
mod user_events;
mod vigil;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::inbox::Inbox;
use crate::dotnet::Provider;
use crate::model::{Pid, Tid};
use crate::process::{Body, Record, RuntimeChange};
use crate::sys::clock;
use link::Link;
use route::Plan;
pub use route::{Route, Transport};
pub use rundown::Rundown;
pub use summary::RuntimeSummary;
use summary::Tally;
pub use survey::{SurveyedRuntime, survey};
use user_events::Drain;
use vigil::Vigil;

/// A process that has said nothing for this long is not waited for.
const SILENCE: Duration = Duration::from_secs(2);
/// However much a process goes on sending, stopping takes no longer than this.
const LONGEST_STOP: Duration = Duration::from_secs(10);
/// The time that threads get to post what they have read, once their sockets are closed.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub struct RuntimeOptions {
    pub providers: Vec<Provider>,
    pub transport: Transport,
    pub rundown: Rundown,
    /// For each CPU.
    pub event_buffer_bytes: usize,
}

/// What the threads of all processes share.
struct Shared {
    plan: Plan,
    rundown: Rundown,
    rundown_gate: rundown::Gate,
    inbox: Inbox,
    tally: Arc<Tally>,
}

pub struct Runtimes {
    shared: Arc<Shared>,
    living: FxHashMap<Pid, Arc<Link>>,
    /// Also of processes that have ended, while their streams are being read.
    workers: Vec<(Arc<Link>, JoinHandle<()>)>,
    drain: Option<Drain>,
    vigil: Vigil,
}

impl Runtimes {
    /// Fails if user_events is insisted on and this host cannot give it.
    pub fn start(options: RuntimeOptions, inbox: Inbox) -> anyhow::Result<Runtimes> {
        let tally = Arc::new(Tally::default());
        let (plan, drain) = Plan::prepare(&options, &inbox, &tally)?;
        let shared = Shared { plan, rundown: options.rundown, rundown_gate: Default::default(), inbox, tally };
        Ok(Runtimes {
            shared: Arc::new(shared),
            living: FxHashMap::default(),
            workers: Vec::new(),
            drain,
            vigil: Vigil::new(),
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

    /// The process has exited or called exec. What it has sent is still read.
    pub fn process_ended(&mut self, pid: Pid) {
        if let Some(link) = self.living.remove(&pid) {
            link.end();
            self.shared.plan.process_ended(pid);
            self.workers.retain(|(_, worker)| !worker.is_finished());
        }
    }

    pub fn expects_events(&self) -> bool {
        !self.living.is_empty() && !self.shared.plan.providers().is_empty()
    }

    /// Shows that we are running. Call it at least once a second.
    pub fn keep_vigil(&mut self) {
        self.vigil.renew(!self.living.is_empty());
    }

    /// Whether every attach is done, or has fallen silent.
    pub fn is_settled(&self) -> bool {
        self.living.values().all(|link| link.is_settled())
    }

    /// Ends every session. All records have been posted when this returns.
    pub fn stop(mut self, give_up: &dyn Fn() -> bool) -> RuntimeSummary {
        self.living.values().for_each(|link| link.stop());
        let all_are_silent = |runtimes: &Runtimes| runtimes.workers.iter().all(|(link, _)| link.silence() > SILENCE);
        let mut has_given_up = false;
        self.wait_for_workers(LONGEST_STOP, |runtimes| {
            has_given_up = give_up();
            has_given_up || all_are_silent(runtimes)
        });
        self.workers.iter().for_each(|(link, _)| link.abandon());
        self.wait_for_workers(LAST_WORDS, |_| false);
        if let Some(drain) = self.drain.take() {
            drain.finish();
        }
        let mut summary = self.shared.tally.summary(self.shared.plan.providers());
        summary.notes.extend(has_given_up.then(|| "a second signal cut the wait for the runtimes short".to_owned()));
        summary.notes.extend(self.vigil.has_expired.then(|| {
            let seconds = vigil::LONGEST_PAUSE.as_secs();
            format!("ucollect was held up; if stopped, it continues within {seconds} s, as runtimes wait for it")
        }));
        summary
    }

    fn wait_for_workers(&mut self, limit: Duration, mut is_hopeless: impl FnMut(&Runtimes) -> bool) {
        let deadline = Instant::now() + limit;
        loop {
            self.keep_vigil();
            self.workers.retain(|(_, worker)| !worker.is_finished());
            if self.workers.is_empty() || is_hopeless(self) || Instant::now() > deadline {
                return;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn link_to(&mut self, pid: Pid) -> &Link {
        self.vigil.renew(true);
        self.living.entry(pid).or_insert_with(|| {
            let link = Arc::new(Link::new(pid));
            self.shared.post(pid, RuntimeChange::Attaching);
            let (shared, own_link) = (self.shared.clone(), link.clone());
            match thread("ucollect-attach").spawn(move || attach::run(&shared, &own_link)) {
                Ok(worker) => self.workers.push((link.clone(), worker)),
                Err(error) => {
                    self.shared
                        .tally
                        .note(&link, format!("no method names or events, as no thread could start: {error}"));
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
        self.living.values().for_each(|link| link.abandon());
    }
}

impl Shared {
    fn post(&self, pid: Pid, change: RuntimeChange) {
        self.inbox.post(&mut vec![Record::about(pid, clock::now(), Body::Runtime(change))]);
    }
}

fn thread(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.to_owned()).stack_size(512 << 10)
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
