//! Method names and events from .NET runtimes.
//!
//! Each process has threads of its own, which block on its sockets, so one that is frozen or sends
//! garbage delays no other. Only this module watches the clock, and it measures silence.

mod attach;
pub mod counters;
mod free_memory;
mod link;
mod resume_timer;
mod route;
mod router;
mod rundown;
mod stream;
mod summary;
mod survey;
mod thread_ids;
mod user_events;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::inbox::Inbox;
use crate::dotnet::Provider;
use crate::model::{Pid, Tid};
use crate::record::{Record, RecordKind, RuntimeChange};
use crate::sys::clock;
use link::Link;
use resume_timer::ResumeTimer;
pub use route::{Route, Transport};
use router::Router;
pub use rundown::Rundown;
use summary::AttachTotals;
pub use summary::RuntimeSummary;
pub use survey::{SurveyedRuntime, survey};
use user_events::RingReader;

/// A process that has said nothing for this long is not waited for.
const SILENCE: Duration = Duration::from_secs(2);
/// However much a process goes on sending, stopping takes no longer than this.
const LONGEST_STOP: Duration = Duration::from_secs(10);
/// The time that threads get to post what they have read, once their sockets are closed.
const FINAL_READ_TIMEOUT: Duration = Duration::from_millis(500);

pub struct RuntimeOptions {
    pub providers: Vec<Provider>,
    pub transport: Transport,
    pub rundown: Rundown,
    /// For each CPU.
    pub event_buffer_bytes: usize,
}

/// What the threads of all processes share.
struct Shared {
    plan: Router,
    rundown: Rundown,
    rundown_gate: rundown::Gate,
    inbox: Inbox,
    tally: Arc<AttachTotals>,
}

pub struct Runtimes {
    shared: Arc<Shared>,
    living: FxHashMap<Pid, Arc<Link>>,
    /// Also of processes that have ended, while their streams are being read.
    workers: Vec<(Arc<Link>, JoinHandle<()>)>,
    drain: Option<RingReader>,
    resume_timer: ResumeTimer,
}

impl Runtimes {
    /// Fails if user_events is insisted on and this host cannot give it.
    pub fn start(options: RuntimeOptions, inbox: Inbox) -> anyhow::Result<Runtimes> {
        let tally = Arc::new(AttachTotals::default());
        let (plan, drain) = Router::prepare(&options, &inbox, &tally)?;
        let shared = Shared { plan, rundown: options.rundown, rundown_gate: Default::default(), inbox, tally };
        Ok(Runtimes {
            shared: Arc::new(shared),
            living: FxHashMap::default(),
            workers: Vec::new(),
            drain,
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
        self.resume_timer.renew(!self.living.is_empty());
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
        self.wait_for_workers(FINAL_READ_TIMEOUT, |_| false);
        if let Some(drain) = self.drain.take() {
            drain.finish();
        }
        let mut summary = self.shared.tally.summary(self.shared.plan.providers());
        summary.notes.extend(has_given_up.then(|| "a second signal cut the wait for the runtimes short".to_owned()));
        summary.notes.extend(self.resume_timer.has_expired.then(|| {
            let seconds = resume_timer::LONGEST_PAUSE.as_secs();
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
        self.resume_timer.renew(true);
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
        self.inbox.post(&mut vec![Record::about(pid, clock::now(), RecordKind::Runtime(change))]);
    }
}

fn thread(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.to_owned()).stack_size(512 << 10)
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
