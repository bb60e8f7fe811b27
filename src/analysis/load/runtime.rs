//! Takes in the events of .NET runtimes.

use super::{Loading, MAX_TEXTS};
use crate::analysis::ending::Thrown;
use crate::analysis::event_types::Meaning;
use crate::analysis::lock_holders::Turn;
use crate::analysis::origin::Origin;
use crate::analysis::stack_table::StackId;
use crate::analysis::start_pause::Progress;
use crate::analysis::sums::Key;
use crate::analysis::trace::{Allocated, Process};
use crate::dotnet::clr_events::{Allocation, ClrEvent, GcEvent, HeldLock};
use crate::dotnet::code_events::{CodeEvent, JITTING_STARTED};
use crate::nettrace::cursor::Cursor;
use crate::nettrace::reader::Event;

/// Messages often hold an id, so there can be as many as there are exceptions.
const MAX_TEXTS_FOR_MESSAGES: usize = 10_000;
const MAX_MESSAGE_CHARS: usize = 500;
/// A runtime sends at most 1,000 series of Meters, and 20 histograms.
const MAX_COUNTERS: usize = 10_000;

const CATCH_START: u32 = 250;
const EXCEPTION_ENDED: u32 = 256;
const ASSEMBLY_LOAD_START: u32 = 290;
const ASSEMBLY_LOAD_STOP: u32 = 291;

impl Loading<'_> {
    pub(super) fn add_clr_event(&mut self, event: &Event<'_>, origin: Origin, meaning: Meaning) -> Option<()> {
        self.table.processes[origin.process].is_dotnet = true;
        if let Some(code_event) = CodeEvent::decode(event.schema, event.payload) {
            self.add_code_event(code_event, origin, meaning == Meaning::Rundown);
        }
        if meaning == Meaning::Rundown {
            return Some(());
        }
        let jit = &mut self.table.processes[origin.process].jit;
        let assembly_name = || Cursor::new(event.payload.get(size_of::<u16>()..)?).utf16z();
        match event.schema.id {
            JITTING_STARTED => jit.start_compiling(origin, Cursor::new(event.payload).u64()?),
            ASSEMBLY_LOAD_START => jit.start_loading(origin, &assembly_name()?),
            ASSEMBLY_LOAD_STOP => jit.end_loading(origin, &assembly_name()?, self.chosen.contains(origin.time)),
            CATCH_START | EXCEPTION_ENDED => self.last_moments.catch(origin),
            id if ClrEvent::IDS.contains(&id) => {
                let parsed = ClrEvent::parse(id, event.payload, self.file.header.pointer_size)?;
                self.add_parsed(parsed, event, origin);
            }
            _ => {}
        }
        Some(())
    }

    fn add_code_event(&mut self, event: CodeEvent, origin: Origin, is_rundown: bool) {
        let Process { jit, start_pause, all_samples, .. } = &mut self.table.processes[origin.process];
        match &event {
            CodeEvent::MethodLoaded(method) if !is_rundown => {
                let is_background = self.table.threads[origin.thread].compiles_in_background();
                jit.end_compiling(origin, method, is_background, self.chosen.contains(origin.time));
                let compiled_methods = jit.total.waited_for.count;
                start_pause.note_progress(Progress { time: origin.time, compiled_methods, samples: *all_samples });
            }
            CodeEvent::ModuleLoaded { id, path, .. } => {
                jit.module_paths.insert(*id, path.clone());
            }
            _ => {}
        }
        self.code.add_code_event(origin.process, event, is_rundown);
    }

    fn add_parsed(&mut self, parsed: ClrEvent, event: &Event<'_>, origin: Origin) {
        let (process, thread) = (&mut self.table.processes[origin.process], &mut self.table.threads[origin.thread]);
        match parsed {
            ClrEvent::Gc(gc_event) => {
                thread.runs_background_gcs |= gc_event == GcEvent::End && process.gc.ends_in_background(thread.tid);
                process.gc.apply(origin.time, thread.tid, gc_event);
            }
            ClrEvent::GcTriggered { reason } => {
                if let Some(key) = self.key(event, origin, reason) {
                    self.totals.gc_triggers.add(key, 1, 0);
                }
            }
            ClrEvent::Allocation(allocation) => self.add_allocation(event, origin, allocation),
            ClrEvent::Exception { type_name, message } => self.add_exception(event, origin, type_name, &message),
            ClrEvent::ContentionStart(lock) => self.start_contention(event, origin, lock),
            ClrEvent::ContentionStop { nanoseconds } => self.end_contention(origin, nanoseconds),
            ClrEvent::PoolAdjustment { threads, is_for_blocked_workers } => {
                let has_grown = threads > process.pool_size;
                process.pool_size = threads;
                if has_grown && is_for_blocked_workers && self.chosen.contains(origin.time) {
                    process.forced_pool_sizes.push(threads);
                }
            }
        }
    }

    fn start_contention(&mut self, event: &Event<'_>, origin: Origin, lock: Option<HeldLock>) {
        self.table.threads[origin.thread].contention = Some((origin.time, self.stack(event, origin)));
        let Some(lock) = lock else { return };
        let holder = self.table.thread_of(origin.process, lock.holder_tid);
        if let Some(turn) = self.lock_holders.begin_wait(origin.thread, (origin.process, lock.id), holder, origin.time)
        {
            self.add_turn(origin, turn);
        }
    }

    fn add_turn(&mut self, origin: Origin, turn: Turn) {
        if !self.chosen.contains(origin.time) {
            return;
        }
        let thread = turn.holder.unwrap_or(origin.thread) as u32;
        let key = Key { thread, stack: StackId::EMPTY, slice: 0, detail: () };
        let mut unexplained = turn.span.end - turn.span.start;
        for (stack, time) in turn.stacks {
            self.totals.lock_holding.add(Key { stack, ..key }, 1, time);
            unexplained = unexplained.saturating_sub(time);
        }
        self.totals.lock_holding.add(key, 1, unexplained);
    }

    /// One that straddles the chosen time counts by its overlap.
    fn end_contention(&mut self, origin: Origin, nanoseconds: Option<u64>) {
        if let Some(turn) = self.lock_holders.end_wait(origin.thread, origin.time) {
            self.add_turn(origin, turn);
        }
        let Some((start, stack)) = self.table.threads[origin.thread].contention.take() else { return };
        let span = nanoseconds.map_or(start, |length| origin.time.saturating_sub(length))..origin.time;
        let last_moment = self.chosen.parts_of(span.clone()).last().map(|part| part.end - 1);
        if let Some(time) = last_moment.or(self.chosen.contains(origin.time).then_some(origin.time)) {
            let key = Key { thread: origin.thread as u32, stack, slice: self.slice(time), detail: () };
            self.totals.contentions.add(key, 1, self.chosen.overlap(span));
        }
    }

    fn add_allocation(&mut self, event: &Event<'_>, origin: Origin, allocation: Allocation) {
        let Allocation { type_name, heap, bytes, is_random } = allocation;
        if !is_random {
            self.table.processes[origin.process].gc.allocation_tick(heap, bytes);
        }
        let type_name = self.texts.id(type_name, MAX_TEXTS, "(other types)");
        if let Some(key) = self.key(event, origin, Allocated { type_name, heap, is_random }) {
            self.totals.allocations.add(key, 1, bytes);
        }
    }

    fn add_exception(&mut self, event: &Event<'_>, origin: Origin, type_name: String, message: &str) {
        if !self.chosen.contains(origin.time) {
            return;
        }
        let type_name = self.texts.id(type_name, MAX_TEXTS, "(other types)");
        let message = self.texts.id(
            message.chars().take(MAX_MESSAGE_CHARS).collect(),
            MAX_TEXTS_FOR_MESSAGES,
            "(other messages)",
        );
        if let Some(key) = self.key(event, origin, Thrown { type_name, message }) {
            self.totals.exceptions.add(key, 1, 0);
            self.last_moments.throw(origin, key.stack, key.detail);
        }
    }

    pub(super) fn add_counters(&mut self, event: &Event<'_>, origin: Origin) -> Option<()> {
        let process = &mut self.table.processes[origin.process];
        let readings = process.counter_decoder.decode(event.schema, event.payload);
        for reading in readings.into_iter().filter(|_| self.chosen.contains(origin.time)) {
            if process.counters.len() < MAX_COUNTERS || process.counters.contains_key(&reading.counter) {
                process.counters.entry(reading.counter).or_default().push((origin.time, reading.value));
            } else {
                self.integrity.dropped_counter_values += 1;
            }
        }
        Some(())
    }

    pub(super) fn add_command_line(&mut self, event: &Event<'_>, origin: Origin) -> Option<()> {
        let line = Cursor::new(event.payload).utf16z()?;
        let mut files =
            line.split([' ', '"']).filter_map(|word| word.rsplit(['/', '\\']).next()).filter(|it| !it.is_empty());
        let process = &mut self.table.processes[origin.process];
        if process.program.is_empty() {
            process.program = files.clone().next().unwrap_or_default().to_owned();
            let assembly = files.find_map(|file| file.strip_suffix(".dll").or(file.strip_suffix(".exe")));
            process.entry_assembly = assembly.unwrap_or_default().to_owned();
        }
        Some(())
    }
}
