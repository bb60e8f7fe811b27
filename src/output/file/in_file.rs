//! The rows about one process in one file.

use std::sync::Arc;

use super::late_names::LateNames;
use super::placement::{Placement, Placer};
use super::trace_writer::{CachedThread, TraceWriter, Value};
use crate::model::Tid;
use crate::nettrace::vocabulary::NAME_SLASH;
use crate::nettrace::writer::{SchemaId, ThreadIndex};
use crate::stacks::{NamedFrame, ProcessFacts, ThreadFacts};

/// What one file has been told of a process.
pub struct InFile {
    facts: Arc<ProcessFacts>,
    thread_id_shift: u32,
    main_thread: CachedThread,
    placement: Placement,
    late_names: LateNames,
}

impl InFile {
    pub fn announce(facts: &Arc<ProcessFacts>, trace: &mut TraceWriter) -> InFile {
        let mut process = InFile {
            facts: facts.clone(),
            thread_id_shift: trace.thread_id_shift(facts.pid),
            main_thread: CachedThread::default(),
            placement: Placement::default(),
            late_names: LateNames::default(),
        };
        let is_created = process.thread_id_shift > 0 || facts.born.is_some_and(|born| born >= trace.start);
        let schema = if is_created { trace.own.process_create } else { trace.own.existing_process };
        process.write_facts(schema, trace);
        process
    }

    pub fn update(&mut self, facts: &Arc<ProcessFacts>, trace: &mut TraceWriter) {
        self.facts = facts.clone();
        self.write_facts(trace.own.existing_process, trace);
    }

    fn write_facts(&mut self, schema: SchemaId, trace: &mut TraceWriter) {
        let thread = self.main_thread(trace);
        let ProcessFacts { own_pid, name, cgroup, container, entry_assembly, runtime_version, .. } = &*self.facts;
        // TraceEvent takes the name for a path, and would call `ksoftirqd/0` "0".
        let name = name.replace('/', NAME_SLASH);
        trace.write(schema, thread, &[Value::Number((*own_pid).into()), Value::Utf8(&name), Value::Utf8(container)]);
        let texts = [cgroup, container, entry_assembly, runtime_version];
        trace.write(trace.own.process_info, thread, &texts.map(|text| Value::Utf16(text)));
    }

    pub fn write_exit(&mut self, trace: &mut TraceWriter) {
        let thread = self.main_thread(trace);
        trace.write(trace.own.process_exit, thread, &[]);
    }

    pub fn define_thread(&self, thread: &ThreadFacts, trace: &mut TraceWriter) -> ThreadIndex {
        trace.encoder.define_thread(self.facts.pid, Tid(thread.tid.0.wrapping_add(self.thread_id_shift)), &thread.name)
    }

    /// The thread of the rows about the process.
    fn main_thread(&mut self, trace: &mut TraceWriter) -> ThreadIndex {
        let tid = Tid(self.facts.pid.0 + self.thread_id_shift);
        self.main_thread.get(self.facts.pid, tid, &self.facts.main_thread_name, &mut trace.encoder)
    }

    /// Writes the mapping and the symbol that a reader needs for the frame, and returns its address in the file.
    pub fn place(&mut self, frame: &NamedFrame, trace: &mut TraceWriter) -> u64 {
        let thread = self.main_thread(trace);
        let mut placer = Placer { placement: &mut self.placement, trace, thread };
        match frame {
            NamedFrame::InImage { image, address, symbol } => placer.in_image(image, *address, symbol.as_deref()),
            NamedFrame::Late(late) if !late.is_settled() => self.late_names.reserve(late, thread, trace),
            _ => placer.made_up(frame.module(), frame.name().unwrap_or_default()),
        }
    }

    /// Unless it is the `last_chance`, a name that may yet come is left for later.
    pub fn write_late_names(&mut self, last_chance: bool, trace: &mut TraceWriter) {
        if !self.late_names.is_empty() {
            let thread = self.main_thread(trace);
            self.late_names.write(last_chance, thread, trace);
        }
    }
}
