//! Says why a process hangs, from its threads' stacks and its runtime's memory: locks, the pool, and async methods.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::live_heap::{HeapError, Limits, copy_heap};
use super::subject::{Progress, Subject};
use crate::analysis::ThreadGroup;
use crate::dotnet::inspect::{self, AsyncMethod, AwaitChain, LockKind, LockWait};
use crate::dotnet::memory::{OpenError, Runtime};
use crate::gcdump::names;
use crate::symbols::{is_framework_module, short_name};

/// What finding the async methods may cost, unless they are asked for. A process may hang in a collection.
const AUTOMATIC: Limits = Limits { pause: Duration::from_millis(500), wait: Duration::from_secs(1) };
const TIME_BETWEEN_READINGS: Duration = Duration::from_millis(50);

/// Whether to look for pending async methods, which takes a copy of the heap.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum AsyncChains {
    /// Unless the pause would be over half a second
    Auto,
    True,
    False,
}

/// What the runtime's memory adds to the stacks.
#[derive(Default, Serialize)]
pub struct Verdict {
    pub deadlocks: Vec<Deadlock>,
    /// Every wait for a lock, those of the deadlocks too.
    pub locks: Vec<Link>,
    pub starved_pool: Option<StarvedPool>,
    #[serde(rename = "async")]
    pub chains: Vec<AsyncChain>,
    /// How long the process stood still for the chains.
    pub paused_ms: Option<f64>,
    /// What could not be looked at.
    pub notes: Vec<String>,
}

/// Threads that each wait for the next, and the last for the first.
#[derive(Serialize)]
pub struct Deadlock {
    pub cycle: Vec<Link>,
}

/// A thread that waits for a lock, and the thread that owns it.
#[derive(Serialize)]
pub struct Link {
    pub tid: u32,
    pub method: String,
    pub waits_for_tid: u32,
    /// `None` if the owner has ended without releasing the lock.
    pub owner_method: Option<String>,
    pub kind: LockKind,
    pub lock_type: String,
    pub lock_address: String,
}

/// A pool with work in its queue, whose threads are blocked.
#[derive(Serialize)]
pub struct StarvedPool {
    pub queue: u64,
    pub workers: usize,
    pub blocked_workers: usize,
    /// Where most of them are.
    pub method: String,
}

/// Equal chains of async methods, each of which awaits the one before it.
#[derive(Serialize)]
pub struct AsyncChain {
    pub count: u64,
    /// The kind of task that the innermost awaits.
    pub awaits: Option<String>,
    pub frames: Vec<AsyncFrame>,
}

/// A suspended async method.
#[derive(Serialize)]
pub struct AsyncFrame {
    pub name: String,
    pub module: Arc<str>,
    /// Which of its awaits, from 1.
    #[serde(rename = "await")]
    pub await_number: Option<u32>,
    #[serde(skip)]
    pub is_own: bool,
}

pub fn verdict(
    subject: &Subject,
    groups: &[ThreadGroup],
    chains: AsyncChains,
    is_raw: bool,
    progress: &mut dyn Progress,
) -> Verdict {
    let mut verdict = Verdict::default();
    match subject.runtime() {
        Err(OpenError::NoRuntime) => {}
        Err(error) => verdict.notes.push(format!("locks and async methods were not read: {error}")),
        Ok(runtime) => match inspect::check_version(&runtime) {
            Err(reason) => verdict.notes.push(format!("locks and async methods were not read: {reason}")),
            Ok(()) => {
                verdict.add_locks(subject, &runtime, groups);
                verdict.starved_pool = starved_pool(subject, &runtime, groups);
                verdict.add_chains(subject, &runtime, chains, is_raw, progress);
            }
        },
    }
    verdict.notes.extend(subject.missed_files());
    verdict
}

impl Verdict {
    fn add_locks(&mut self, subject: &Subject, runtime: &Runtime, groups: &[ThreadGroup]) {
        let mut waits = match inspect::lasting_waits(runtime) {
            Ok(waits) => waits,
            Err(error) => return self.notes.push(format!("locks were not read: {error}")),
        };
        if let Subject::Process(pid) = subject {
            let ids = inspect::thread_ids(*pid);
            let is_nested = ids.iter().any(|(own, ours)| own != ours);
            waits.retain(|wait| ids.contains_key(&wait.tid));
            for wait in waits.iter_mut().filter(|_| is_nested) {
                wait.tid = ids[&wait.tid];
                // A thread that has ended has no id in our namespace.
                wait.waits_for_tid = ids.get(&wait.waits_for_tid).copied().unwrap_or(0);
            }
        }
        let threads = groups.iter().flat_map(|group| group.threads.iter().map(|thread| (thread.tid, group.method())));
        let methods: BTreeMap<u32, &str> = threads.collect();
        let has_ended = |tid: u32| match subject {
            Subject::Process(pid) => !std::path::Path::new(&format!("/proc/{pid}/task/{tid}")).exists(),
            Subject::Core { .. } => !methods.contains_key(&tid),
        };
        let method = |tid: u32| methods.get(&tid).copied().unwrap_or("[no stack]").to_owned();
        let link = |wait: &LockWait| Link {
            tid: wait.tid,
            method: method(wait.tid),
            waits_for_tid: wait.waits_for_tid,
            owner_method: (!has_ended(wait.waits_for_tid)).then(|| method(wait.waits_for_tid)),
            kind: wait.kind,
            lock_type: names::from_runtime(&wait.lock_type),
            lock_address: format!("{:#x}", wait.lock_address),
        };
        self.locks = waits.iter().map(link).collect();
        let cycles = inspect::cycles(&waits);
        self.deadlocks = cycles.iter().map(|cycle| Deadlock { cycle: cycle.iter().map(link).collect() }).collect();
    }

    fn add_chains(
        &mut self,
        subject: &Subject,
        runtime: &Runtime,
        choice: AsyncChains,
        is_raw: bool,
        progress: &mut dyn Progress,
    ) {
        let limits = match choice {
            AsyncChains::Auto => AUTOMATIC,
            AsyncChains::True => Limits::GENEROUS,
            AsyncChains::False => return,
        };
        let copied = match copy_heap(subject, runtime, limits, progress) {
            Ok(copied) => copied,
            Err(error) => {
                let fix = if matches!(error, HeapError::TooLong(_)) { "\nfix: pass --async true" } else { "" };
                return self.notes.push(format!("async methods are in the heap, which was not read: {error}{fix}"));
            }
        };
        self.paused_ms = copied.pause.map(|pause| 1e3 * pause.as_secs_f64());
        progress.step("Following the async methods");
        let chain = |chain: AwaitChain| AsyncChain {
            count: chain.count,
            awaits: chain.awaited.map(|name| task_name(&name)),
            frames: chain.methods.into_iter().map(|method| async_frame(method, is_raw)).collect(),
        };
        self.chains = inspect::await_chains(runtime, &copied.live).into_iter().map(chain).collect();
        self.chains.sort_by_key(|chain| (!chain.frames.iter().any(|frame| frame.is_own), Reverse(chain.count)));
    }
}

fn async_frame(method: AsyncMethod, is_raw: bool) -> AsyncFrame {
    let full_name = format!("{}.MoveNext()", method.state_machine);
    AsyncFrame {
        name: if is_raw { full_name } else { short_name(&full_name) },
        is_own: !is_framework_module(&method.module),
        module: method.module,
        await_number: method.await_index.map(|index| index + 1),
    }
}

/// The call that makes a task of this type, where there is only one.
fn task_name(type_name: &str) -> String {
    let name = type_name.strip_prefix("System.Threading.Tasks.").unwrap_or(type_name);
    let makers = [
        ("Task+DelayPromise", "Task.Delay"),
        ("Task+WhenAllPromise", "Task.WhenAll"),
        ("Task+TwoTaskWhenAnyPromise", "Task.WhenAny"),
        ("TaskFactory+CompleteOnInvokePromise", "Task.WhenAny"),
        ("Task+CancellationPromise", "Task.WaitAsync"),
        ("System.Threading.SemaphoreSlim+TaskNode", "SemaphoreSlim.WaitAsync"),
    ];
    let maker = makers.iter().find(|(start, _)| name.starts_with(start));
    maker.map_or_else(|| names::from_runtime(name), |(_, maker)| (*maker).to_owned())
}

/// Work waits in the queue, no thread of the pool is idle, and most are blocked.
fn starved_pool(subject: &Subject, runtime: &Runtime, groups: &[ThreadGroup]) -> Option<StarvedPool> {
    let has = |group: &ThreadGroup, name: &str| group.frames.iter().any(|frame| frame.name.contains(name));
    let workers: Vec<_> = groups.iter().filter(|group| has(group, "WorkerThread.WorkerThreadStart")).collect();
    let mut blocked = BTreeMap::<&str, usize>::new();
    let is_idle = |group: &ThreadGroup| has(group, "LowLevelLifoSemaphore.");
    for group in workers.iter().filter(|group| !group.is_running && !is_idle(group)) {
        *blocked.entry(group.method()).or_default() += group.threads.len();
    }
    let blocked_workers: usize = blocked.values().sum();
    let workers: usize = workers.iter().map(|group| group.threads.len()).sum();
    let (method, _) =
        blocked.into_iter().max_by_key(|&(_, count)| count).filter(|_| 4 * blocked_workers >= 3 * workers)?;
    let mut queue = inspect::queue_length(runtime).ok()?;
    if matches!(subject, Subject::Process(_)) {
        std::thread::sleep(TIME_BETWEEN_READINGS);
        queue = queue.min(inspect::queue_length(runtime).unwrap_or(queue));
    }
    (queue > 0).then(|| StarvedPool { queue, workers, blocked_workers, method: method.to_owned() })
}
