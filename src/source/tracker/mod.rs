//! Follows the target processes, from `/proc` and from side-band notices, and turns both into records.
//!
//! All that needs a living process happens here, as soon as it can: a short process is soon gone.

mod changes;
mod files;
mod inspect;
pub mod proc;
mod targets;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::changes::{Ending, ExitedTarget, LivingTarget, TargetChange};
use self::files::OpenFiles;
pub use self::targets::{Cgroup, Targets, nearest_process_name, processes_named};
use crate::model::{Loss, Pid, Tid, Timestamp};
use crate::record::{Record, RecordKind};
use crate::source::side_band::{Change, SideBandRecord};
use crate::sys::own_process::is_in_first_pid_namespace;
use crate::sys::root::Root;

/// Samples and events of a process can trail its exit by this much.
const KEEP_AFTER_EXIT: Duration = Duration::from_secs(2);
/// The parent of every kernel thread.
const KTHREADD: Pid = Pid(2);

/// What is known of one target.
#[derive(Default)]
struct Tracked {
    /// When it was found, forked or last executed.
    since: Timestamp,
    ended: Option<Timestamp>,
    /// It ended as a target only: it has taken another name, or moved to another cgroup.
    has_left: bool,
    /// Tells it from a later process with its PID, when the notices between were lost.
    start_ticks: Option<u64>,
    name: String,
    threads: FxHashSet<Tid>,
    root: Option<Arc<Root>>,
    memory: Option<Arc<File>>,
    files: FxHashSet<u64>,
    is_described: bool,
    is_dotnet: bool,
    /// It is a target by `--cgroup`, whether or not `-p` or `-n` names it too.
    is_in_cgroup: bool,
    has_run: bool,
}

impl Tracked {
    fn is_target_at(&self, time: Timestamp) -> bool {
        !self.has_left || self.ended.is_some_and(|left| time < left)
    }
}

/// The targets of a recording, and those that have just ended.
pub struct Tracker {
    targets: Targets,
    processes: FxHashMap<Pid, Tracked>,
    /// Known not to be targets, until they change or the next `evict`.
    others: FxHashSet<Pid>,
    /// The cgroup's members, as listed at most once for each batch of notices.
    members: Option<FxHashSet<Pid>>,
    files: OpenFiles,
    /// Whether the names that a process gives its service and its host are wanted.
    pub reads_environment: bool,
    has_warned_of_access: bool,
    /// Those that have had their warning.
    hung_devices: FxHashSet<u64>,
    pub records: Vec<Record>,
    pub changes: Vec<TargetChange>,
}

impl Tracker {
    pub fn new(targets: Targets, descriptor_limit: u64) -> Tracker {
        Tracker {
            targets,
            processes: FxHashMap::default(),
            others: FxHashSet::default(),
            members: None,
            files: OpenFiles::new(descriptor_limit),
            reads_environment: false,
            has_warned_of_access: false,
            hung_devices: FxHashSet::default(),
            records: Vec::new(),
            changes: Vec::new(),
        }
    }

    /// The processes to `track_if_target` at the start.
    pub fn candidates(&self) -> Vec<Pid> {
        if self.targets.is_closed() { self.targets.pids.clone() } else { proc::all_pids() }
    }

    pub fn living_count(&self) -> usize {
        self.processes.iter().filter(|&(&pid, it)| it.ended.is_none() && Some(pid) != self.targets.ancestor).count()
    }

    /// Lists the living targets, and starts afresh to see which of them run.
    pub fn list_living(&mut self) -> Vec<LivingTarget> {
        let mut living = Vec::new();
        for (&pid, process) in &mut self.processes {
            if process.ended.is_none() && Some(pid) != self.targets.ancestor {
                let Tracked { since, is_dotnet, has_run, .. } = *process;
                living.push(LivingTarget { pid, since, is_dotnet, threads: process.threads.len(), has_run });
                process.has_run = false;
            }
        }
        living
    }

    pub fn have_all_exited(&self) -> bool {
        self.targets.is_closed() && self.living_count() == 0
    }

    /// When a process became what it is now.
    pub fn since(&self, pid: Pid) -> Option<Timestamp> {
        self.processes.get(&pid).map(|process| process.since)
    }

    /// Whether the samples and events of `pid` are wanted. An unknown target is followed from `time` on.
    pub fn track_if_target(&mut self, pid: Pid, time: Timestamp) -> bool {
        if pid == Pid(0) {
            // It is the idle task there. Elsewhere it is any process that we may not see.
            return self.targets.all && is_in_first_pid_namespace();
        }
        let is_known = self.processes.get(&pid).map(|process| process.is_target_at(time));
        is_known.unwrap_or_else(|| self.adopt_if_target(pid, None, time)) && Some(pid) != self.targets.ancestor
    }

    /// Makes sure that the owner of a sample that passed a filter is described, and followed from `since` on.
    /// Returns false if it is no longer a target, which the kernel's filter learns a moment late.
    pub fn admit_sample(&mut self, &Record { pid, tid, time, .. }: &Record, since: Timestamp) -> bool {
        match self.processes.get_mut(&pid) {
            // Another CPU's ring may hold an earlier sample of it.
            None => self.adopt(pid, since.min(time)),
            Some(process) if !process.is_described => self.describe(pid, tid, time),
            Some(process) => {
                process.has_run = true;
                return process.is_target_at(time);
            }
        }
        true
    }

    pub fn apply(&mut self, notices: Vec<SideBandRecord>) {
        self.members = None;
        let mut lost_since = None;
        for notice in notices {
            let about_kernel = |body| Record::about(Pid(0), notice.time, body);
            match notice.change {
                Change::Lost(count) => {
                    lost_since.get_or_insert(notice.time);
                    self.records.push(about_kernel(RecordKind::Lost(Loss::SideBandRingFull, count)));
                }
                Change::KernelCode { start, is_unloaded: true, .. } => {
                    self.records.push(about_kernel(RecordKind::KernelCodeUnloaded { start }));
                }
                Change::KernelCode { start, size, name, .. } => {
                    self.records.push(about_kernel(RecordKind::KernelCodeLoaded { start, size, name }));
                }
                Change::Forked { parent, parent_thread } if parent != notice.pid => {
                    self.fork(notice.pid, parent, parent_thread, notice.time);
                }
                _ => self.apply_to_process(notice),
            }
        }
        if let Some(since) = lost_since {
            self.recover(since);
        }
    }

    /// Forgets what is over, and looks for processes that were moved into the cgroup. Their samples may go back
    /// to `since`.
    pub fn evict(&mut self, since: Timestamp, now: Timestamp) {
        self.processes.retain(|_, process| process.ended.is_none_or(|ended| now.since(ended) < KEEP_AFTER_EXIT));
        self.files.forget_closed();
        self.others.clear();
        let Some(members) = self.targets.cgroup.as_ref().map(Cgroup::members) else { return };
        self.members = Some(members.clone());
        for pid in self.living() {
            let is_member = members.contains(&pid);
            // One that is exiting has left the list too, and its notice is on its way.
            if !is_member && !proc::is_alive(pid) {
                continue;
            }
            self.processes.entry(pid).and_modify(|process| process.is_in_cgroup = is_member);
            if !is_member && !self.targets.is_named(pid, None) {
                self.leave(pid, now);
            }
        }
        for pid in members {
            match self.processes.get(&pid) {
                None => self.adopt(pid, since),
                Some(process) if process.has_left => self.adopt(pid, process.ended.unwrap_or(since).max(since)),
                Some(_) => {}
            }
        }
    }

    fn living(&self) -> Vec<Pid> {
        self.processes.iter().filter(|(_, process)| process.ended.is_none()).map(|(&pid, _)| pid).collect()
    }

    fn apply_to_process(&mut self, SideBandRecord { time, pid, tid, change }: SideBandRecord) {
        let new_name = match &change {
            Change::Named { name, .. } if tid == pid.main_thread() => Some(name.as_str()),
            _ => None,
        };
        if new_name.is_some() {
            self.others.remove(&pid);
        }
        let is_exec = matches!(change, Change::Named { is_exec: true, .. });
        match self.processes.get(&pid) {
            Some(process) if process.has_left => {
                if new_name.is_none() || !self.targets.is_named(pid, new_name) {
                    return;
                }
                self.adopt(pid, time);
            }
            Some(process) if is_exec && !process.is_in_cgroup && !self.targets.is_inherited() => {
                let stays = self.targets.is_named(pid, new_name) || self.is_member(pid);
                if !stays {
                    return self.leave(pid, time);
                }
            }
            _ => {}
        }
        if !self.processes.contains_key(&pid)
            && (change == Change::Exited || !self.adopt_if_target(pid, new_name, time))
        {
            return;
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let record = |body| Record { time, pid, tid, cpu: 0, body };
        match change {
            Change::Forked { parent_thread, .. } => {
                process.threads.insert(tid);
                if process.is_dotnet {
                    self.changes.push(TargetChange::DotnetThreadStarted(pid, tid));
                }
                self.records.push(record(RecordKind::ThreadStarted { creator: parent_thread }));
            }
            Change::Named { name, is_exec: true } => {
                if process.is_dotnet {
                    self.changes.push(TargetChange::DotnetEnded(pid, Ending::Executed));
                }
                *process = Tracked {
                    since: time,
                    name: name.clone(),
                    root: process.root.take(),
                    threads: FxHashSet::from_iter([tid]),
                    is_in_cgroup: process.is_in_cgroup,
                    ..Tracked::default()
                };
                self.records.extend([record(RecordKind::Executed), record(RecordKind::ThreadNamed(name))]);
                self.describe(pid, tid, time);
            }
            Change::Named { name, .. } => self.name_thread(pid, tid, name, time),
            Change::Exited => {
                process.threads.remove(&tid);
                self.records.push(record(RecordKind::ThreadExited));
                if process.threads.is_empty() {
                    self.end(pid, time, Ending::Exited);
                }
            }
            Change::Mapped(entry) => {
                let mapping = self.open_mapping(pid, tid, entry, time);
                self.records.extend(mapping.map(|mapping| record(RecordKind::Mapped(mapping.into()))));
            }
            Change::KernelCode { .. } | Change::Lost(_) => {}
        }
    }

    fn fork(&mut self, pid: Pid, parent: Pid, parent_thread: Tid, time: Timestamp) {
        self.others.remove(&pid);
        // The first scan may have found it already, and then this is no second process.
        let was_scanned = self.processes.get(&pid).is_some_and(|known| known.ended.is_none());
        let has_member_parent = self.processes.get(&parent).is_some_and(|parent| parent.is_in_cgroup);
        // A child can be born into another cgroup. One that has already gone is taken to have stayed.
        let is_in_cgroup = has_member_parent && (self.is_member(pid) || !proc::is_alive(pid));
        let inherited = self.processes.get(&parent).filter(|parent| {
            !parent.has_left
                && (is_in_cgroup || self.targets.is_inherited() || self.targets.is_named(pid, Some(&parent.name)))
        });
        let Some(from) = inherited else {
            if !was_scanned {
                self.processes.remove(&pid);
                self.adopt_if_target(pid, None, time);
            }
            return;
        };
        let threads = FxHashSet::from_iter([pid.main_thread()]);
        let child = Tracked {
            since: time,
            name: from.name.clone(),
            root: from.root.clone(),
            threads,
            is_in_cgroup,
            ..Tracked::default()
        };
        self.processes.insert(pid, child);
        self.tell_kernel_of(pid);
        self.records.push(Record::about(pid, time, RecordKind::Forked { parent, parent_thread }));
        // A kernel thread gets its own name during the fork, and no notice tells of it.
        if parent == KTHREADD && is_in_first_pid_namespace() {
            let tid = pid.main_thread();
            self.name_thread(pid, tid, proc::thread_name(tid).unwrap_or_default(), time);
        }
    }

    fn adopt_if_target(&mut self, pid: Pid, name: Option<&str>, time: Timestamp) -> bool {
        let is_target = !self.others.contains(&pid)
            && (self.targets.all
                || self.targets.is_named(pid, name)
                || self.targets.is_descendant(pid)
                || self.is_member(pid));
        if is_target {
            self.adopt(pid, time);
        } else {
            self.others.insert(pid);
        }
        is_target
    }

    fn is_member(&mut self, pid: Pid) -> bool {
        let Some(cgroup) = &self.targets.cgroup else { return false };
        self.members.get_or_insert_with(|| cgroup.members()).contains(&pid)
    }

    fn tell_kernel_of(&mut self, pid: Pid) {
        let targets = &self.targets;
        let is_by_rule = targets.all
            || targets.ancestor.is_some()
            || targets.cgroup.as_ref().is_some_and(Cgroup::is_filtered_in_kernel);
        if !is_by_rule || !targets.names.is_empty() || targets.pids.contains(&pid) {
            self.changes.push(TargetChange::Wanted(pid));
        }
    }

    fn leave(&mut self, pid: Pid, time: Timestamp) {
        self.end(pid, time, Ending::NoLongerTarget);
        self.processes.entry(pid).and_modify(|process| process.has_left = true);
    }

    fn end(&mut self, pid: Pid, time: Timestamp, ending: Ending) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let is_dotnet = process.is_dotnet;
        if is_dotnet {
            self.changes.push(TargetChange::DotnetEnded(pid, ending));
        }
        if ending == Ending::Exited {
            self.changes.push(TargetChange::Exited(ExitedTarget { pid, since: process.since, time, is_dotnet }));
        }
        if !self.targets.all {
            // The kernel's filter would let through the next owner of this PID.
            self.changes.push(TargetChange::Unwanted(pid));
        }
        *process = Tracked { since: process.since, ended: Some(time), is_described: true, ..Tracked::default() };
        // A later process with this PID is another one.
        self.targets.pids.retain(|&asked| asked != pid);
        self.records.push(Record::about(pid, time, RecordKind::ProcessExited));
    }
}
