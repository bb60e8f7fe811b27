//! One process as of the record in hand.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::busiest::MethodSamples;
use super::generated::{AttachState, GeneratedCode};
use super::memory_names::MemoryNames;
use super::sites::Sites;
use crate::model::{Pid, Timestamp};
use crate::process::{CodeMap, Mapping, MappingKind, ProcessInfo, ProcessKey};
use crate::record::RuntimeChange;
use crate::stacks::{Image, ProcessFacts};

/// Who a process is, and what code it has.
pub struct Process {
    pub key: ProcessKey,
    pub pid: Pid,
    /// The main thread's name.
    pub kernel_name: String,
    pub info: ProcessInfo,
    /// When it was forked, if we saw that.
    born: Option<Timestamp>,
    pub exited: Option<Timestamp>,
    entry_assembly: String,
    runtime_version: String,
    /// What the outputs were last told. `None` until it has a row.
    facts: Option<Arc<ProcessFacts>>,
    are_facts_outdated: bool,
    pub code: CodeMap,
    pub generated: GeneratedCode,
    pub sites: Sites,
    /// The images that its frames refer to, by their start.
    pub images: FxHashMap<u64, Arc<Image>>,
    pub busy: MethodSamples,
}

impl Process {
    pub fn new(pid: Pid) -> Process {
        Process {
            key: ProcessKey::unique(),
            pid,
            kernel_name: if pid == Pid(0) { "Idle".to_owned() } else { String::new() },
            info: ProcessInfo::default(),
            born: None,
            exited: None,
            entry_assembly: String::new(),
            runtime_version: String::new(),
            facts: None,
            are_facts_outdated: false,
            code: CodeMap::default(),
            generated: GeneratedCode::default(),
            sites: Sites::default(),
            images: FxHashMap::default(),
            busy: MethodSamples::default(),
        }
    }

    pub fn forked(&self, pid: Pid, time: Timestamp) -> Process {
        Process {
            kernel_name: self.kernel_name.clone(),
            info: ProcessInfo { own_pid: 0, ..self.info.clone() },
            born: Some(time),
            code: self.code.forked(),
            ..Process::new(pid)
        }
    }

    pub fn execute(&mut self) {
        self.kernel_name.clear();
        self.info.name = None;
        self.exited = None;
        self.entry_assembly.clear();
        self.runtime_version.clear();
        self.are_facts_outdated = true;
        self.code = CodeMap::default();
        self.generated = GeneratedCode::default();
        self.sites.clear();
        self.images.clear();
    }

    pub fn name(&self) -> &str {
        let known = [&self.entry_assembly, self.info.name.as_deref().unwrap_or_default(), &self.kernel_name];
        known.into_iter().find(|name| !name.is_empty()).unwrap_or("unknown")
    }

    pub fn rename(&mut self, kernel_name: &str) {
        self.are_facts_outdated |= self.kernel_name != kernel_name;
        kernel_name.clone_into(&mut self.kernel_name);
    }

    pub fn describe(&mut self, info: ProcessInfo) {
        self.are_facts_outdated = true;
        self.info = info;
    }

    pub fn apply(&mut self, change: RuntimeChange, time: Timestamp) {
        match change {
            RuntimeChange::Attaching => self.generated.attach = AttachState::Attaching,
            RuntimeChange::Attached => {
                self.generated.attach = AttachState::Attached;
                // A rundown gives the assemblies after their methods.
                self.sites.clear();
            }
            RuntimeChange::Readable(reader) => {
                self.generated.memory = reader.map(MemoryNames::new);
                self.apply(RuntimeChange::Attached, time);
            }
            RuntimeChange::Announcing => self.generated.announces = true,
            RuntimeChange::Identified { entry_assembly, version } => {
                self.entry_assembly = entry_assembly;
                self.runtime_version = version;
                self.are_facts_outdated = true;
            }
            RuntimeChange::MethodLoaded(method) => self.sites.forget(self.code.load_method(*method, time)),
            RuntimeChange::MethodUnloaded { start } => {
                self.sites.forget(self.code.unload_method(start));
                if let Some(memory) = &mut self.generated.memory {
                    memory.forget_lines(start);
                }
            }
            RuntimeChange::StreamCut => self.sites.forget(self.code.unload_collectible_methods()),
            RuntimeChange::ModuleLoaded { id, assembly, path } => self.code.load_module(id, assembly, path),
            RuntimeChange::AssemblyLoaded { id, is_collectible } => self.code.load_assembly(id, is_collectible),
            RuntimeChange::ModuleUnloaded { id } => self.code.unload_module(id),
        }
    }

    pub fn map(&mut self, mapping: Mapping) {
        if mapping.kind == MappingKind::Generated && self.code.is_moved_from_file(&mapping) {
            return;
        }
        self.generated.files.see_mapping(&mapping);
        self.sites.forget(self.code.map(mapping));
    }

    /// Whether the generated code that was at `address` at `time` is unknown, and may yet be announced.
    pub fn is_pending(&mut self, address: u64, time: Timestamp) -> bool {
        self.generated.is_pending(address, time, &mut self.code, &mut self.sites)
    }

    /// Call this before each row.
    #[inline]
    pub fn advance_to(&mut self, time: Timestamp) {
        if let Some(memory) = &mut self.generated.memory {
            memory.expire(time, &mut self.code, &mut self.sites);
        }
    }

    /// Returns whether there were any.
    pub fn settle_late_names(&mut self) -> bool {
        let had_any = self.generated.settle_late_names(&mut self.code, &mut self.sites);
        if had_any {
            self.sites.clear();
        }
        had_any
    }

    pub fn has_had_rows(&self) -> bool {
        self.facts.is_some()
    }

    /// The facts for a row.
    #[inline]
    pub fn facts(&mut self) -> &Arc<ProcessFacts> {
        if self.facts.is_none() {
            self.facts = Some(Arc::new(self.current_facts()));
        }
        self.facts.as_ref().expect("just set")
    }

    /// The new facts, if the outputs have older ones.
    #[inline]
    pub fn take_changed_facts(&mut self) -> Option<&Arc<ProcessFacts>> {
        if !std::mem::take(&mut self.are_facts_outdated) {
            return None;
        }
        let told = self.facts.as_deref()?;
        let current = self.current_facts();
        (current != *told).then(|| &*self.facts.insert(Arc::new(current)))
    }

    #[cold]
    fn current_facts(&self) -> ProcessFacts {
        let info = &self.info;
        ProcessFacts {
            key: self.key,
            pid: self.pid,
            own_pid: if info.own_pid == 0 { self.pid.0 } else { info.own_pid },
            name: self.name().to_owned(),
            main_thread_name: self.kernel_name.clone(),
            born: self.born,
            cgroup: info.cgroup.clone(),
            container: info.container.clone(),
            service_name: info.service_name.clone(),
            host_name: info.host_name.clone(),
            entry_assembly: self.entry_assembly.clone(),
            runtime_version: self.runtime_version.clone(),
        }
    }
}
