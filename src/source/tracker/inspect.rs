//! The tracker's look at a living process: its threads, its description and the files that it maps.

use std::fs::File;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::changes::{Ending, TargetChange};
use super::{Tracked, Tracker, files, proc};
use crate::dotnet::{Endpoint, looks_like_dotnet_mapping, looks_like_dotnet_thread};
use crate::model::{HostNote, Pid, Tid, Timestamp};
use crate::process::{Mapping, MappingKind};
use crate::record::{Record, RecordKind};
use crate::source::side_band::MapEntry;
use crate::sys::{clock, guarded_file};

/// One process cannot use up the descriptors that others need.
const MAX_FILES_PER_PROCESS: usize = 4096;

impl Tracker {
    pub(super) fn adopt(&mut self, pid: Pid, time: Timestamp) {
        // One that has gone is on no list, but nothing else made it a target.
        let is_in_cgroup = self.targets.cgroup.is_some() && (self.is_member(pid) || !self.targets.is_named(pid, None));
        self.processes.insert(pid, Tracked { since: time, is_in_cgroup, ..Tracked::default() });
        self.tell_kernel_of(pid);
        self.records.push(Record::about(pid, time, RecordKind::Found));
        for mapping in self.scan(pid, time) {
            self.records.push(Record::about(pid, time, RecordKind::Mapped(mapping.into())));
        }
    }

    /// Reads a process's threads and description, and returns its mappings.
    fn scan(&mut self, pid: Pid, time: Timestamp) -> Vec<Mapping> {
        let threads = proc::threads(pid);
        let Some(process) = self.processes.get_mut(&pid) else { return Vec::new() };
        process.threads = threads.iter().map(|&(tid, _)| tid).collect();
        let Some(&(living, _)) = threads.first() else {
            // Its notices are still to come, and end with its exit. If they do not, it is forgotten all the same.
            process.ended = Some(clock::now());
            self.changes.push(TargetChange::Unwanted(pid));
            return Vec::new();
        };
        // A NativeAOT app maps no runtime, and may not name its threads.
        if threads.len() > 1 && Endpoint::is_advertised(pid) {
            self.note_dotnet(pid);
        }
        let main_name = (living != pid.main_thread()).then(|| proc::thread_name(pid.main_thread())).flatten();
        for (tid, name) in main_name.map(|name| (pid.main_thread(), name)).into_iter().chain(threads) {
            self.name_thread(pid, tid, name, time);
        }
        self.describe(pid, living, time);
        let entries = proc::executable_mappings(living).inspect_err(|error| {
            if error.kind() == std::io::ErrorKind::PermissionDenied && !self.has_warned_of_access {
                self.has_warned_of_access = true;
                self.note(HostNote::MappingsUnreadable(pid), time);
            }
        });
        let now = clock::now();
        // A file can be mapped tens of thousands of times, and is opened once.
        let mut first_of_file: FxHashMap<(u64, u64, Vec<u8>), Option<Mapping>> = FxHashMap::default();
        let open = |entry: MapEntry| {
            let (range, offset) = (entry.range.clone(), entry.offset);
            let first = first_of_file.entry((entry.device, entry.inode, entry.path.clone()));
            let first = first.or_insert_with(|| self.open_mapping(pid, living, entry, now));
            first.clone().map(|first| Mapping { range, offset, ..first })
        };
        entries.into_iter().flatten().filter_map(open).collect()
    }

    /// Reads `/proc` again after notices were lost.
    pub(super) fn recover(&mut self, since: Timestamp) {
        for pid in self.living() {
            let (now, ticks) = (clock::now(), proc::stat(pid).map(|stat| stat.starttime));
            let known_ticks = self.processes.get(&pid).and_then(|process| process.start_ticks);
            if ticks.is_none() || known_ticks.is_some_and(|known| Some(known) != ticks) {
                self.end(pid, now, Ending::Exited);
                self.processes.remove(&pid);
                continue;
            }
            let time = self.since(pid).unwrap_or(since).max(since);
            for mapping in self.scan(pid, time) {
                self.records.push(Record::about(pid, time, RecordKind::MappedInGap(mapping.clone().into())));
                self.records.push(Record::about(pid, now, RecordKind::Mapped(mapping.into())));
            }
        }
        self.others.clear();
        for pid in self.candidates() {
            self.track_if_target(pid, since);
        }
    }

    pub(super) fn describe(&mut self, pid: Pid, tid: Tid, time: Timestamp) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.is_described = true;
        process.start_ticks = proc::stat(pid).map(|stat| stat.starttime).or(process.start_ticks);
        let Some(mut info) = proc::describe(pid, tid, &process.name, process.start_ticks) else { return };
        process.root = self.files.root_of(tid).or(process.root.take());
        info.root = process.root.clone();
        if self.reads_environment {
            [info.service_name, info.host_name] = proc::variables(tid, ["OTEL_SERVICE_NAME", "HOSTNAME"]);
        }
        self.records.push(Record::about(pid, time, RecordKind::Described(Box::new(info))));
    }

    pub(super) fn name_thread(&mut self, pid: Pid, tid: Tid, name: String, time: Timestamp) {
        if looks_like_dotnet_thread(&name) {
            self.note_dotnet(pid);
        }
        if let Some(process) = self.processes.get_mut(&pid).filter(|_| tid == pid.main_thread()) {
            process.name.clone_from(&name);
        }
        self.records.push(Record { time, pid, tid, cpu: 0, body: RecordKind::ThreadNamed(name) });
    }

    pub(super) fn open_mapping(&mut self, pid: Pid, tid: Tid, entry: MapEntry, time: Timestamp) -> Option<Mapping> {
        let path = String::from_utf8_lossy(entry.path.strip_suffix(files::DELETED_SUFFIX).unwrap_or(&entry.path));
        if looks_like_dotnet_mapping(&path) {
            self.note_dotnet(pid);
        }
        let process = self.processes.get_mut(&pid)?;
        // The thread that made the mapping may be gone, and so may the main thread.
        let living = if process.threads.contains(&pid.main_thread()) { pid.main_thread() } else { tid };
        let kind = files::kind_of(&entry);
        let mut file = None;
        let mut memory = None;
        if kind == MappingKind::Generated {
            process.memory =
                process.memory.take().or_else(|| File::open(format!("/proc/{living}/mem")).ok().map(Arc::new));
            memory = process.memory.clone().map(|file| file as crate::model::SharedMemory);
        } else if entry.inode != 0
            && (process.files.len() < MAX_FILES_PER_PROCESS || process.files.contains(&entry.inode))
        {
            process.files.insert(entry.inode);
            file = self.files.open(living, process.root.as_deref(), &entry, time);
            if file.is_none() && guarded_file::is_given_up(entry.device) && self.hung_devices.insert(entry.device) {
                self.note(HostNote::FileSystemHangs(path.to_string()), time);
            }
        }
        let (range, offset, inode) = (entry.range.clone(), entry.offset, entry.inode);
        Some(Mapping { range, offset, kind, path: path.into(), inode, file, memory })
    }

    fn note(&mut self, note: HostNote, time: Timestamp) {
        self.records.push(Record::about(Pid(0), time, RecordKind::Note(note.into())));
    }

    fn note_dotnet(&mut self, pid: Pid) {
        if let Some(process) = self.processes.get_mut(&pid).filter(|it| !it.is_dotnet && it.ended.is_none()) {
            process.is_dotnet = true;
            self.changes.push(TargetChange::DotnetFound(pid));
        }
    }
}
