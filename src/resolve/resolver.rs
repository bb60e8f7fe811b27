//! The processes and threads as of the record in hand. It takes records in order, one at a time.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::busiest::Busiest;
use super::code_cache::CodeCache;
use super::process::Process;
use super::rows::RowMaker;
use super::thread::Thread;
use crate::model::{Note, Pid, Tid, Timestamp};
use crate::record::{MessageRow, Record, RecordKind, RuntimeChange, StackChange};
use crate::stacks::{OpenWait, OutputRow, RowKind, RowSink, StackTrie};

/// Rows can trail the exit of their process or thread by this much.
const KEEP_AFTER_EXIT: Duration = Duration::from_secs(1);
/// Enough for some thousands of threads that wait.
const MIRROR_BUDGET: usize = 128 << 20;
/// About 6 MiB. Beyond it, the largest caches of code addresses start again.
const SITE_BUDGET: usize = 50_000;
/// Beyond it the trie starts again, and a file repeats the stacks that are still in use.
const TRIE_BUDGET: usize = 6 << 20;

/// A process with its threads.
struct ProcessEntry {
    process: Process,
    threads: FxHashMap<Tid, Box<Thread>>,
}

impl ProcessEntry {
    fn new(process: Process) -> Box<ProcessEntry> {
        Box::new(ProcessEntry { process, threads: FxHashMap::default() })
    }

    fn start_thread(&mut self, tid: Tid, name: String) {
        self.threads.insert(tid, Box::new(Thread::named(name)));
    }

    fn thread_name(&self, tid: Tid) -> String {
        self.threads.get(&tid).map_or(&*self.process.kernel_name, |thread| thread.name()).to_owned()
    }
}

/// Writes the rows that have no stack.
struct FactWriter<'a, S> {
    sink: &'a mut S,
    stacks: &'a StackTrie,
    now: Timestamp,
}

impl<S: RowSink> FactWriter<'_, S> {
    fn write(&mut self, kind: RowKind<'_>) {
        self.sink.write(&OutputRow { time: self.now, kind }, self.stacks);
    }

    #[inline]
    fn write_changes(&mut self, process: &mut Process) {
        if let Some(facts) = process.take_changed_facts() {
            self.write(RowKind::ProcessChanged(facts));
        }
    }

    fn settle_late_names(&mut self, process: &mut Process) {
        if process.settle_late_names() {
            self.write(RowKind::LateNamesSettled(process.key));
        }
    }

    fn exit(&mut self, process: &mut Process) {
        self.settle_late_names(process);
        self.write_changes(process);
        let had_exited = process.exited.replace(self.now).is_some();
        if !had_exited && process.has_had_rows() {
            self.write(RowKind::ProcessExited(process.key));
        }
    }

    fn forget(&mut self, process: &Process, busiest: &mut Option<Busiest>) {
        process.busy.compete(process.pid, process.name(), busiest);
        if process.has_had_rows() {
            self.write(RowKind::ProcessForgotten(process.key));
        }
    }
}

/// Turns records into rows.
pub struct Resolver {
    entries: FxHashMap<Pid, Box<ProcessEntry>>,
    cache: CodeCache,
    stacks: StackTrie,
    /// The trie starts again at this size.
    trie_limit: usize,
    /// The time of the last record.
    now: Timestamp,
    busiest: Option<Busiest>,
    /// A mirror is out of step, so the sampler must send whole stacks once.
    pub needs_whole_stacks: bool,
}

impl Resolver {
    pub fn new(cache: CodeCache, start: Timestamp) -> Resolver {
        Resolver {
            entries: FxHashMap::default(),
            cache,
            stacks: StackTrie::default(),
            trie_limit: TRIE_BUDGET,
            now: start,
            busiest: None,
            needs_whole_stacks: false,
        }
    }

    /// The trie that the latest rows refer to.
    pub fn stacks(&self) -> &StackTrie {
        &self.stacks
    }

    /// Reads what a record will need and may be gone by the time that its turn comes.
    pub fn see_arrival(&mut self, record: &Record, now: Timestamp) {
        self.cache.jit.see_arrival(record, now);
    }

    /// Returns the record if it must wait for the name of JIT code.
    pub fn apply(&mut self, mut record: Record, may_wait: bool, sink: &mut impl RowSink) -> Option<Record> {
        let Record { time, pid, tid, cpu, .. } = record;
        self.now = self.now.max(time);
        if !record.is_row() {
            self.apply_fact(record, sink);
            return None;
        }
        if self.stacks.heap_bytes() > self.trie_limit {
            self.start_new_trie(sink);
        }
        let ProcessEntry { process, threads } = &mut **self.entries.entry(pid).or_insert_with(|| {
            // Nothing will tell of its exit.
            let mut process = Process::new(pid);
            process.exited = (pid != Pid(0)).then_some(time);
            ProcessEntry::new(process)
        });
        let thread = threads.entry(tid).or_default();
        thread.last_seen = time;
        let mut unpacked = None;
        if let RecordKind::RawMessage(raw) = &record.body {
            let message = raw.open()?;
            self.needs_whole_stacks |= message.change().is_some_and(|change| !thread.mirror.apply(&change));
            unpacked = Some(message.row()?);
        }
        if let Some(facts) = process.take_changed_facts() {
            sink.write(&OutputRow { time, kind: RowKind::ProcessChanged(facts) }, &self.stacks);
        }
        process.advance_to(time);
        let Resolver { cache, stacks, .. } = self;
        let mut maker = RowMaker { now: time, tid, cpu, thread, process, cache, stacks, may_wait };
        let written = match (&unpacked, &record.body) {
            (Some(MessageRow::Sample(sample)), _) => maker.sample(sample, sink),
            (Some(MessageRow::WaitEnded(wait)), _) => maker.end_wait(wait, sink),
            (None, RecordKind::Sample(sample)) => maker.sample(sample, sink),
            (None, RecordKind::WaitEnded(wait)) => maker.end_wait(wait, sink),
            (None, RecordKind::Event(event)) => maker.event(event, sink),
            (None, RecordKind::PackedEvent(packed)) => maker.packed_event(packed.open(), sink),
            (None, _) => Ok(()),
        };
        written.err()?;
        // Its change has been applied to the mirror, and must not be again.
        if let Some(row) = unpacked {
            record.body = row.into();
        }
        Some(record)
    }

    fn apply_fact(&mut self, Record { time, pid, tid, body, .. }: Record, sink: &mut impl RowSink) {
        let mut out = FactWriter { sink, stacks: &self.stacks, now: self.now };
        let admitted = match body {
            RecordKind::SamplingBegan => return out.write(RowKind::SamplingBegan),
            RecordKind::Lost(loss, count) => return out.write(RowKind::Lost(loss, count)),
            RecordKind::Note(note) => return out.write(RowKind::Note(&note)),
            RecordKind::KernelCodeLoaded { start, size, name } => {
                for entry in self.entries.values_mut() {
                    entry.process.sites.forget(std::iter::once(start..start.saturating_add(size)));
                }
                return self.cache.kernel.load(start, size, &name);
            }
            RecordKind::KernelCodeUnloaded { start } => return self.cache.kernel.unload(start),
            RecordKind::Found => ProcessEntry::new(Process::new(pid)),
            RecordKind::Forked { parent, parent_thread } => {
                let parent = self.entries.get(&parent);
                let process = parent.map_or_else(|| Process::new(pid), |parent| parent.process.forked(pid, time));
                let mut child = ProcessEntry::new(process);
                child.start_thread(tid, parent.map(|parent| parent.thread_name(parent_thread)).unwrap_or_default());
                child
            }
            body => {
                let Some(entry) = self.entries.get_mut(&pid) else { return };
                if let RecordKind::Runtime(RuntimeChange::MethodUnloaded { start }) = body
                    && let Some(method) = entry.process.code.method(start)
                {
                    self.cache.jit.forget(pid, method);
                }
                return apply_to_entry(entry, tid, time, body, &mut out);
            }
        };
        if let Some(mut replaced) = self.entries.insert(pid, admitted) {
            out.exit(&mut replaced.process);
            out.forget(&replaced.process, &mut self.busiest);
        }
    }

    /// Only the stacks of the waits that are going on are carried over.
    #[cold]
    fn start_new_trie(&mut self, sink: &mut impl RowSink) {
        sink.retire_stacks(&self.stacks);
        let old = std::mem::take(&mut self.stacks);
        for entry in self.entries.values_mut() {
            entry.process.sites.forget_frames();
            for wait in entry.threads.values_mut().filter_map(|thread| thread.wait.as_mut()) {
                wait.stack.leaf = self.stacks.copy_stack(&old, wait.stack.leaf);
            }
        }
        self.trie_limit = TRIE_BUDGET + self.stacks.heap_bytes();
    }

    /// The waits that have begun and not ended.
    pub fn open_waits(&mut self) -> Vec<OpenWait> {
        let mut open = Vec::new();
        for ProcessEntry { process, threads } in self.entries.values_mut().map(Box::as_mut) {
            for (&tid, thread) in threads {
                let Some(wait) = thread.wait else { continue };
                open.push(OpenWait {
                    process: process.facts().clone(),
                    thread: thread.facts(tid).clone(),
                    cpu: wait.cpu,
                    since: wait.since,
                    stack: wait.stack,
                });
            }
        }
        open
    }

    /// Tells of what has changed without a record, up to `now`.
    pub fn refresh(&mut self, now: Timestamp, sink: &mut impl RowSink) {
        self.now = self.now.max(now);
        let mut out = FactWriter { sink, stacks: &self.stacks, now: self.now };
        let has_new_symbols = self.cache.binaries.take_fetched();
        let mut notes = self.cache.binaries.take_problems();
        for entry in self.entries.values_mut() {
            let process = &mut entry.process;
            if has_new_symbols {
                process.sites.clear();
            }
            process.sites.forget(process.generated.refresh_files(now));
            out.write_changes(process);
            if let Some(memory) = &mut process.generated.memory {
                notes.extend(memory.problems.drain(..).map(Note::from));
            }
        }
        for note in &notes {
            out.write(RowKind::Note(note));
        }
    }

    /// Lets go of what is over, and keeps every cache within its budget.
    pub fn evict(&mut self, sink: &mut impl RowSink) {
        let now = self.now;
        let mut out = FactWriter { sink, stacks: &self.stacks, now };
        let is_over = |process: &Process| process.exited.is_some_and(|exited| now.since(exited) > KEEP_AFTER_EXIT);
        for (_, entry) in self.entries.extract_if(|_, entry| is_over(&entry.process)) {
            out.forget(&entry.process, &mut self.busiest);
        }
        let mut mirror_bytes = 0;
        for ProcessEntry { threads, .. } in self.entries.values_mut().map(Box::as_mut) {
            threads.retain(|_, thread| {
                thread.is_alive || thread.wait.is_some() || now.since(thread.last_seen) < KEEP_AFTER_EXIT
            });
            for thread in threads.values_mut() {
                let is_quiet = now.since(thread.last_seen) > StackChange::LIFETIME + KEEP_AFTER_EXIT;
                if is_quiet || mirror_bytes > MIRROR_BUDGET {
                    thread.forget_stack();
                }
                mirror_bytes += thread.mirror.heap_bytes();
            }
        }
        while self.entries.values().map(|entry| entry.process.sites.len()).sum::<usize>() > SITE_BUDGET
            && let Some(largest) = self.entries.values_mut().max_by_key(|entry| entry.process.sites.len())
        {
            largest.process.sites.clear();
        }
        self.cache.jit.evict(now);
        self.cache.binaries.evict(now);
    }

    /// Gives the names that are still missing what is known by now, and returns the busiest process.
    pub fn finish(&mut self, sink: &mut impl RowSink) -> Option<Busiest> {
        let mut out = FactWriter { sink, stacks: &self.stacks, now: self.now };
        for entry in self.entries.values_mut() {
            out.settle_late_names(&mut entry.process);
            entry.process.busy.compete(entry.process.pid, entry.process.name(), &mut self.busiest);
        }
        self.busiest.take()
    }
}

fn apply_to_entry(
    entry: &mut ProcessEntry,
    tid: Tid,
    time: Timestamp,
    body: RecordKind,
    out: &mut FactWriter<'_, impl RowSink>,
) {
    let process = &mut entry.process;
    match body {
        RecordKind::Executed => {
            out.settle_late_names(process);
            process.execute();
            // The sampler may already have sent this thread's first chunks.
            entry.threads.retain(|&kept, _| kept == tid);
        }
        RecordKind::Described(info) => process.describe(*info),
        RecordKind::ProcessExited => {
            out.exit(process);
            for thread in entry.threads.values_mut() {
                thread.exit(time);
            }
        }
        RecordKind::Mapped(mapping) => process.map(*mapping),
        RecordKind::MappedInGap(mapping) => process.sites.forget(process.code.map_in_gap(*mapping)),
        RecordKind::Runtime(change) => {
            let is_attached = matches!(change, RuntimeChange::Attached | RuntimeChange::Readable(_));
            process.apply(change, time);
            if is_attached {
                out.settle_late_names(process);
            }
        }
        RecordKind::ThreadStarted { creator } => entry.start_thread(tid, entry.thread_name(creator)),
        RecordKind::ThreadNamed(name) => {
            if tid == process.pid.main_thread() {
                process.rename(&name);
            }
            entry.threads.entry(tid).or_default().rename(name);
        }
        RecordKind::ThreadExited => entry.threads.entry(tid).or_default().exit(time),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::Arc;

    use super::*;
    use crate::model::SharedMemory;
    use crate::process::LoadedMethod;
    use crate::unwind::rules::tests::jit_method;

    #[test]
    fn the_unwind_info_of_a_method_goes_when_it_is_unloaded() {
        let mut resolver = Resolver::new(CodeCache::new(Default::default(), Arc::default(), false), Timestamp(1));
        let (pid, loaded, (bytes, method)) = (Pid(7), Timestamp(2), jit_method());
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        let memory: SharedMemory = Arc::new(file);
        let known = LoadedMethod { method: method.clone(), loaded };

        let load = RuntimeChange::MethodLoaded(Box::new(method.clone()));
        resolver.apply(Record::about(pid, loaded, RecordKind::Found), false, &mut Discard);
        resolver.apply(Record::about(pid, loaded, RecordKind::Runtime(load)), false, &mut Discard);
        resolver.cache.jit.get(pid, &known, loaded, || crate::unwind::rules::JitUnwind::read(&*memory, &method));
        assert!(resolver.cache.jit.get(pid, &known, loaded, || None).is_some());

        let unload = RuntimeChange::MethodUnloaded { start: method.start };
        resolver.apply(Record::about(pid, Timestamp(3), RecordKind::Runtime(unload)), false, &mut Discard);
        assert!(resolver.cache.jit.get(pid, &known, loaded, || None).is_none());
    }

    struct Discard;

    impl RowSink for Discard {
        fn write(&mut self, _: &OutputRow<'_>, _: &StackTrie) {}
    }
}
