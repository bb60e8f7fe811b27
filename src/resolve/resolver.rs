//! The processes and threads as of the record in hand. It takes records in order, one at a time.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::{Loss, Pid, Tid, Timestamp};
use crate::nettrace::vocabulary::RECORDING_STARTED;
use crate::nettrace::writer::DraftRow;
use crate::output::file::trace_writer::{TableUse, TraceWriter};
use crate::pipeline::totals::RecordingTotals;
use crate::record::{Record, RecordKind, RuntimeChange, StackChange};
use crate::resolve::code_cache::CodeCache;
use crate::resolve::process::Process;
use crate::resolve::thread::{RowWriter, Thread};

/// Rows can trail the exit of their process or thread by this much.
const KEEP_AFTER_EXIT: Duration = Duration::from_secs(1);
const MIRROR_BUDGET: usize = 32 << 20;
/// About 6 MiB. Beyond it, the largest caches of code addresses start again.
const SITE_BUDGET: usize = 50_000;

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
        self.threads.get(&tid).map_or(&self.process.kernel_name, |thread| &thread.name).clone()
    }
}

pub struct Resolver {
    members: FxHashMap<Pid, Box<ProcessEntry>>,
    pub trace: TraceWriter,
    pub library: CodeCache,
    pub tally: RecordingTotals,
    pub needs_whole_stacks: bool,
    period_ms: u64,
}

impl Resolver {
    pub fn new(trace: TraceWriter, library: CodeCache, tally: RecordingTotals, period_ms: u64) -> Resolver {
        Resolver { members: FxHashMap::default(), trace, library, tally, needs_whole_stacks: false, period_ms }
    }

    /// Returns the record if it must wait for the name of JIT code.
    pub fn apply(&mut self, mut record: Record, may_wait: bool) -> Option<Record> {
        let Record { time, pid, tid, cpu, .. } = record;
        self.trace.start_again_if_full();
        if !record.is_row() {
            self.trace.now = self.trace.now.max(time);
            self.apply_fact(record);
            return None;
        }
        let is_late = time < self.trace.encoder.last_time();
        self.trace.now = time;
        let ProcessEntry { process, threads } = &mut **self.members.entry(pid).or_insert_with(|| {
            // Nothing will tell of its exit.
            let mut process = Process::new(pid);
            process.exited = (pid != Pid(0)).then_some(time);
            ProcessEntry::new(process)
        });
        let thread = threads.entry(tid).or_default();
        thread.last_seen = time;
        if let RecordKind::RawMessage(packed) = &record.body {
            let message = packed.open()?;
            self.needs_whole_stacks |= message.change().is_some_and(|change| !thread.mirror.apply(&change));
            record.body = message.body()?;
        }
        process.update_file(&mut self.trace);
        let (library, trace, tally) = (&mut self.library, &mut self.trace, &mut self.tally);
        let mut writer = RowWriter { tid, cpu, thread, process, library, trace, tally, may_wait };
        let written = match &record.body {
            RecordKind::Sample(sample) => writer.sample(sample, self.period_ms),
            RecordKind::WaitEnded(wait) => writer.end_wait(wait),
            RecordKind::Event(event) => writer.event(event),
            _ => Ok(()),
        };
        self.tally.counts.late += u64::from(is_late && written.is_ok());
        written.is_err().then_some(record)
    }

    fn apply_fact(&mut self, Record { time, pid, tid, body, .. }: Record) {
        match body {
            RecordKind::SamplingBegan => self.trace.write_count(RECORDING_STARTED, 1),
            RecordKind::Lost(loss, count) => self.tally.lose(loss, count),
            RecordKind::Note(note) => self.tally.note(note.to_string()),
            RecordKind::KernelCodeLoaded { start, size, name } => {
                self.library.kernel.iter_mut().for_each(|symbols| symbols.insert(start, size, &name));
                let range = start..start.saturating_add(size);
                self.members.values_mut().for_each(|member| member.process.sites.forget([range.clone()]));
            }
            RecordKind::KernelCodeUnloaded { start } => self.library.kernel.iter_mut().for_each(|it| it.remove(start)),
            RecordKind::Found => self.admit(ProcessEntry::new(Process::new(pid))),
            RecordKind::Forked { parent, parent_thread } => {
                let parent = self.members.get(&parent);
                let mut child =
                    ProcessEntry::new(parent.map_or_else(|| Process::new(pid), |it| it.process.forked(pid, time)));
                let name = parent.map(|parent| parent.thread_name(parent_thread)).unwrap_or_default();
                child.start_thread(tid, name);
                self.admit(child);
            }
            body => {
                if let Some(member) = self.members.get_mut(&pid) {
                    if let RecordKind::Runtime(RuntimeChange::MethodUnloaded { start }) = body
                        && let Some(method) = member.process.code.method(start)
                    {
                        self.library.jit.forget(pid, method);
                    }
                    apply_to_member(member, tid, time, body, &mut self.trace);
                }
            }
        }
    }

    fn admit(&mut self, member: Box<ProcessEntry>) {
        if let Some(mut old) = self.members.insert(member.process.pid, member) {
            old.process.exit(&mut self.trace);
            self.tally.consider(old.process.pid, old.process.name(), &old.process.busy);
        }
    }

    /// Writes the waits that are going on at `time`, until the file has `limit` bytes.
    pub fn write_open_waits(&mut self, time: Timestamp, limit: u64) {
        self.trace.now = time;
        self.for_each_waiting(|mut writer| {
            writer.trace.start_again_if_full();
            if writer.trace.encoder.total_bytes() < limit {
                writer.write_wait_so_far(0, 1);
            } else {
                writer.tally.lose(Loss::WaitsPastMaxSize, 1);
            }
        });
    }

    /// The rows that `write_open_waits` would write now, with their payloads.
    pub fn open_waits(&mut self) -> Vec<DraftRow> {
        let (mut rows, mut depths) = (Vec::new(), FxHashMap::default());
        self.for_each_waiting(|mut writer| {
            if let Some((leaf, row)) = writer.draft_wait() {
                depths.insert(leaf, usize::from(writer.trace.stacks.node(leaf).depth));
                rows.push(row);
            }
        });
        // Each may need a thread for the rows about its process too.
        self.trace.drafted = TableUse { threads: 2 * rows.len(), frames: depths.values().sum() };
        rows
    }

    fn for_each_waiting(&mut self, mut visit: impl FnMut(RowWriter<'_>)) {
        for ProcessEntry { process, threads } in self.members.values_mut().map(Box::as_mut) {
            for (&tid, thread) in threads.iter_mut().filter(|(_, thread)| thread.is_waiting()) {
                let (library, trace, tally) = (&mut self.library, &mut self.trace, &mut self.tally);
                visit(RowWriter { tid, cpu: 0, thread, process, library, trace, tally, may_wait: false });
            }
        }
    }

    pub fn write_late_names(&mut self) {
        self.members.values_mut().for_each(|member| member.process.write_late_names(&mut self.trace));
    }

    pub fn begin_file(&mut self, trace: TraceWriter) {
        self.trace = trace;
        self.tally.begin_file();
        for member in self.members.values_mut() {
            member.process.file = Default::default();
            member.process.sites.clear();
        }
    }

    /// Lets go of what is over, and keeps every cache within its budget.
    pub fn tidy(&mut self) {
        let now = self.trace.now;
        self.members.retain(|&pid, member| {
            let is_over = member.process.exited.is_some_and(|exited| now.since(exited) > KEEP_AFTER_EXIT);
            if is_over {
                self.tally.consider(pid, member.process.name(), &member.process.busy);
            }
            !is_over
        });
        let mut mirror_bytes = 0;
        for ProcessEntry { process, threads } in self.members.values_mut().map(Box::as_mut) {
            process.refresh_perf_map();
            process.update_file(&mut self.trace);
            threads.retain(|_, thread| {
                thread.is_alive || thread.is_waiting() || now.since(thread.last_seen) < KEEP_AFTER_EXIT
            });
            for thread in threads.values_mut() {
                let is_quiet = now.since(thread.last_seen) > StackChange::LIFETIME + KEEP_AFTER_EXIT;
                if is_quiet || mirror_bytes > MIRROR_BUDGET {
                    thread.forget_stack();
                }
                mirror_bytes += thread.mirror.heap_bytes();
            }
        }
        while self.members.values().map(|member| member.process.sites.len()).sum::<usize>() > SITE_BUDGET {
            let largest = self.members.values_mut().max_by_key(|member| member.process.sites.len());
            largest.into_iter().for_each(|member| member.process.sites.clear());
        }
        self.library.jit.tidy(now);
        self.library.binaries.tidy(now).into_iter().for_each(|problem| self.tally.note(problem));
    }

    pub fn into_tally(mut self) -> RecordingTotals {
        for (&pid, member) in &self.members {
            self.tally.consider(pid, member.process.name(), &member.process.busy);
        }
        self.tally
    }
}

fn apply_to_member(member: &mut ProcessEntry, tid: Tid, time: Timestamp, body: RecordKind, trace: &mut TraceWriter) {
    let process = &mut member.process;
    match body {
        RecordKind::Executed => {
            process.write_late_names(trace);
            process.execute();
            // The sampler may already have sent this thread's first chunks.
            member.threads.retain(|&kept, _| kept == tid);
        }
        RecordKind::Described(info) => process.describe(*info),
        RecordKind::ProcessExited => {
            process.exit(trace);
            member.threads.values_mut().for_each(|thread| thread.exit(time));
        }
        RecordKind::Mapped(mapping) => process.sites.forget(process.code.map(*mapping)),
        RecordKind::MappedInGap(mapping) => process.sites.forget(process.code.map_in_gap(*mapping)),
        RecordKind::Runtime(change) => process.apply(change, time, trace),
        RecordKind::ThreadStarted { creator } => member.start_thread(tid, member.thread_name(creator)),
        RecordKind::ThreadNamed(name) => {
            if tid == process.pid.main_thread() {
                process.rename(&name);
            }
            member.threads.entry(tid).or_default().rename(name);
        }
        RecordKind::ThreadExited => member.threads.entry(tid).or_default().exit(time),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::Arc;

    use super::*;
    use crate::nettrace::writer::Header;
    use crate::resolve::code_cache::Binaries;
    use crate::unwind::rules::tests::jit_method;

    #[test]
    fn the_unwind_info_of_a_method_goes_when_it_is_unloaded() {
        let header = Header { start: Timestamp(1), wall_time: std::time::UNIX_EPOCH, keys: Vec::new() };
        let binaries = Binaries::new(Arc::default());
        let library = CodeCache { binaries, kernel: None, jit: Default::default(), with_inlines: false };
        let mut state = Resolver::new(TraceWriter::new(&header, 0), library, RecordingTotals::default(), 1);
        let (pid, loaded, (bytes, method)) = (Pid(7), Timestamp(2), jit_method());
        let mut memory = tempfile::tempfile().unwrap();
        memory.write_all(&bytes).unwrap();

        let load = RuntimeChange::MethodLoaded(Box::new(method.clone()));
        state.apply(Record::about(pid, loaded, RecordKind::Found), false);
        state.apply(Record::about(pid, loaded, RecordKind::Runtime(load)), false);
        state.library.jit.get(pid, &method, loaded, Some(&memory));
        assert!(state.library.jit.get(pid, &method, loaded, None).is_some());

        let unload = RuntimeChange::MethodUnloaded { start: method.start };
        state.apply(Record::about(pid, Timestamp(3), RecordKind::Runtime(unload)), false);
        assert!(state.library.jit.get(pid, &method, loaded, None).is_none());
    }
}
