//! One process as of the record in hand, and its rows in the file.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use crate::model::{Pid, Tid, Timestamp};
use crate::nettrace::vocabulary::NAME_SLASH;
use crate::nettrace::writer::ThreadIndex;
use crate::output::file::late_names::LateNames;
use crate::output::file::placement::{Placement, Placer};
use crate::output::file::trace_writer::{PerEpoch, TraceWriter, Value};
use crate::pipeline::totals::MethodSamples;
use crate::process::{CodeMap, ProcessInfo};
use crate::record::RuntimeChange;
use crate::resolve::sites::Sites;
use crate::stacks::trie::NodeId;
use crate::symbols::PerfMap;

const PERF_MAP_RETRY: Duration = Duration::from_secs(1);

/// What a .NET runtime is telling us of its code.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum AttachState {
    #[default]
    None,
    Attaching,
    Attached,
}

/// What one file has been told of a process. A process with no rows is never mentioned.
#[derive(Default)]
pub struct InFile {
    placement: Placement,
    late_names: LateNames,
    /// Set once it has been announced.
    thread_id_shift: Option<u32>,
    is_outdated: bool,
    main_thread: PerEpoch<ThreadIndex>,
    pub empty_stack: PerEpoch<NodeId>,
}

#[derive(Default)]
pub struct Process {
    pub pid: Pid,
    /// The main thread's name.
    pub kernel_name: String,
    pub info: ProcessInfo,
    /// When it was forked, if we saw that.
    pub born: Option<Timestamp>,
    pub exited: Option<Timestamp>,
    pub code: CodeMap,
    pub names: AttachState,
    entry_assembly: String,
    runtime_version: String,
    perf_map: Option<PerfMap>,
    perf_map_checked: Option<Timestamp>,
    pub sites: Sites,
    pub file: InFile,
    pub busy: MethodSamples,
}

impl Process {
    pub fn new(pid: Pid) -> Process {
        let kernel_name = if pid == Pid(0) { "Idle".to_owned() } else { String::new() };
        Process { pid, kernel_name, ..Process::default() }
    }

    pub fn forked(&self, pid: Pid, time: Timestamp) -> Process {
        let (kernel_name, info) = (self.kernel_name.clone(), ProcessInfo { own_pid: 0, ..self.info.clone() });
        Process { kernel_name, info, born: Some(time), code: self.code.forked(), ..Process::new(pid) }
    }

    pub fn execute(&mut self) {
        let old = std::mem::replace(self, Process::new(self.pid));
        (self.info, self.born) = (ProcessInfo { name: None, ..old.info }, old.born);
        (self.sites, self.file, self.busy) = (old.sites, old.file, old.busy);
        self.sites.clear();
        self.file.is_outdated = true;
    }

    pub fn name(&self) -> &str {
        let known = [&self.entry_assembly, self.info.name.as_deref().unwrap_or_default(), &self.kernel_name];
        known.into_iter().find(|name| !name.is_empty()).unwrap_or("unknown")
    }

    pub fn rename(&mut self, kernel_name: &str) {
        self.file.is_outdated |= self.kernel_name != kernel_name;
        kernel_name.clone_into(&mut self.kernel_name);
    }

    pub fn describe(&mut self, info: ProcessInfo) {
        self.file.is_outdated |= (&self.info.name, &self.info.cgroup) != (&info.name, &info.cgroup);
        self.info = info;
    }

    /// Whether unknown generated code may yet be announced.
    pub fn expects_names(&self) -> bool {
        self.names == AttachState::Attaching || self.code.has_methods()
    }

    pub fn apply(&mut self, change: RuntimeChange, time: Timestamp, trace: &mut TraceWriter) {
        match change {
            RuntimeChange::Attaching => self.names = AttachState::Attaching,
            RuntimeChange::Attached => {
                self.names = AttachState::Attached;
                self.write_late_names(trace);
                // A rundown gives the assemblies after their methods.
                self.sites.clear();
            }
            RuntimeChange::Identified { entry_assembly, version } => {
                (self.entry_assembly, self.runtime_version) = (entry_assembly, version);
                self.file.is_outdated = true;
            }
            RuntimeChange::MethodLoaded(method) => self.sites.forget(self.code.load_method(*method, time)),
            RuntimeChange::MethodUnloaded { start } => self.sites.forget(self.code.unload_method(start)),
            RuntimeChange::StreamCut => self.sites.forget(self.code.unload_collectible_methods()),
            RuntimeChange::ModuleLoaded { id, assembly, path } => self.code.load_module(id, assembly, path),
            RuntimeChange::AssemblyLoaded { id, is_collectible } => self.code.load_assembly(id, is_collectible),
            RuntimeChange::ModuleUnloaded { id } => self.code.unload_module(id),
        }
    }

    /// While its names are on their way, returns a made-up address whose symbol is to follow.
    pub fn reserve_late_name(&mut self, address: u64, trace: &mut TraceWriter) -> Option<u64> {
        let thread = (self.names == AttachState::Attaching).then(|| self.announce(trace))?;
        self.file.late_names.reserve(address, thread, trace)
    }

    pub fn write_late_names(&mut self, trace: &mut TraceWriter) {
        if !self.file.late_names.is_empty() {
            let thread = self.announce(trace);
            std::mem::take(&mut self.file.late_names).write(&self.code, thread, trace);
            self.sites.clear();
        }
    }

    /// The start, size and name that the process's own perf map gives an address.
    pub fn perf_map_entry(&mut self, address: u64, now: Timestamp) -> Option<(u64, u64, Box<str>)> {
        if self.perf_map.is_none() && self.perf_map_checked.is_none_or(|checked| now.since(checked) > PERF_MAP_RETRY) {
            self.perf_map_checked = Some(now);
            self.perf_map = self.open_perf_map();
        }
        self.perf_map.as_mut()?.lookup(address).map(|(start, size, name)| (start, size, name.into()))
    }

    pub fn refresh_perf_map(&mut self) {
        if self.perf_map.as_mut().is_some_and(PerfMap::refresh) {
            self.sites.clear();
        }
    }

    /// One that another user wrote, or that an earlier process with this PID left, would give wrong names.
    fn open_perf_map(&self) -> Option<PerfMap> {
        let file =
            self.info.root.as_ref()?.open_file(Path::new(&format!("/tmp/perf-{}.map", self.info.own_pid))).ok()?;
        let metadata = file.metadata().ok()?;
        let is_current = metadata.modified().ok()? + Duration::from_millis(20) >= self.info.started?;
        (is_current && [0, self.info.user].contains(&metadata.uid())).then(|| PerfMap::new(file))
    }

    pub fn placer<'a>(&'a mut self, trace: &'a mut TraceWriter) -> Placer<'a> {
        let thread = self.announce(trace);
        Placer { placement: &mut self.file.placement, trace, thread }
    }

    pub fn define_thread(&mut self, tid: Tid, name: &str, trace: &mut TraceWriter) -> ThreadIndex {
        self.announce(trace);
        trace.encoder.define_thread(self.pid, Tid(tid.0 + self.file.thread_id_shift.unwrap_or(0)), name)
    }

    /// Writes the process's name, unless the file has it, and returns the thread for rows about the process.
    pub fn announce(&mut self, trace: &mut TraceWriter) -> ThreadIndex {
        let is_new = self.file.thread_id_shift.is_none();
        let shift = *self.file.thread_id_shift.get_or_insert_with(|| trace.thread_id_shift(self.pid));
        let define = || trace.encoder.define_thread(self.pid, Tid(self.pid.0 + shift), &self.kernel_name);
        let thread = self.file.main_thread.get_or(trace.epoch, define);
        if std::mem::take(&mut self.file.is_outdated) || is_new {
            let is_created = is_new && (shift > 0 || self.born.is_some_and(|born| born >= trace.start));
            let schema = if is_created { trace.own.process_create } else { trace.own.existing_process };
            let ProcessInfo { own_pid, cgroup, container, .. } = &self.info;
            // TraceEvent takes the name for a path, and would call `ksoftirqd/0` "0".
            let name = self.name().replace('/', NAME_SLASH);
            let own_pid = if *own_pid == 0 { self.pid.0 } else { *own_pid };
            trace.write(schema, thread, &[Value::Number(own_pid.into()), Value::Utf8(&name), Value::Utf8(container)]);
            let facts = [cgroup, container, &self.entry_assembly, &self.runtime_version];
            trace.write(trace.own.process_info, thread, &facts.map(|text| Value::Utf16(text)));
        }
        thread
    }

    /// Tells the file of a change, if it knows the process at all.
    pub fn update_file(&mut self, trace: &mut TraceWriter) {
        if self.file.is_outdated && self.file.thread_id_shift.is_some() {
            self.announce(trace);
        }
    }

    pub fn exit(&mut self, trace: &mut TraceWriter) {
        self.write_late_names(trace);
        if self.exited.replace(trace.now).is_none() && self.file.thread_id_shift.is_some() {
            let thread = self.announce(trace);
            trace.write(trace.own.process_exit, thread, &[]);
        }
    }
}
