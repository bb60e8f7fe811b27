//! Takes in the events of .NET runtimes.

use super::{Loader, Origin};
use crate::analysis::event_types::Meaning;
use crate::analysis::sums::Key;
use crate::analysis::trace::{Allocated, Thrown};
use crate::dotnet::clr_events::{Allocation, ClrEvent, GcEvent};
use crate::dotnet::code_events::CodeEvent;
use crate::nettrace::cursor::Cursor;
use crate::nettrace::reader::Event;

/// Messages often hold an id, so there can be as many as there are exceptions.
const MAX_TEXTS_FOR_MESSAGES: usize = 10_000;
const MAX_TEXTS: usize = 100_000;
const MAX_MESSAGE_CHARS: usize = 500;
/// A runtime sends at most 1,000 series of Meters, and 20 histograms.
const MAX_COUNTERS: usize = 10_000;

impl Loader<'_> {
    pub(super) fn add_clr_event(&mut self, event: &Event<'_>, origin: Origin, meaning: Meaning) -> Option<()> {
        if let Some(code_event) = CodeEvent::decode(event.schema, event.payload) {
            self.code.add_code_event(origin.process, code_event, meaning == Meaning::Rundown);
        }
        if meaning == Meaning::Rundown || !ClrEvent::IDS.contains(&event.schema.id) {
            return Some(());
        }
        let (process, thread) = (&mut self.table.processes[origin.process], &mut self.table.threads[origin.thread]);
        match ClrEvent::parse(event.schema.id, event.payload, self.header.pointer_size)? {
            ClrEvent::Gc(gc_event) => {
                thread.runs_background_gcs |= gc_event == GcEvent::End && process.gc.is_in_background_gc();
                process.gc.apply(origin.time, event.tid, gc_event);
            }
            ClrEvent::Allocation(allocation) => self.add_allocation(event, origin, allocation),
            ClrEvent::Exception { type_name, message } => self.add_exception(event, origin, type_name, &message),
            ClrEvent::ContentionStart => {
                self.table.threads[origin.thread].contention = Some((origin.time, self.stack(event, origin)));
            }
            ClrEvent::ContentionStop { nanoseconds } => {
                if let Some((start, stack)) = thread.contention.take().filter(|_| self.window.contains(&origin.time)) {
                    let key = Key { thread: origin.thread as u32, stack, slice: self.slice(origin.time), detail: () };
                    self.tallies.contentions.add(key, 1, nanoseconds.unwrap_or(origin.time.saturating_sub(start)));
                }
            }
            ClrEvent::PoolAdjustment { threads, is_for_blocked_workers } => {
                let has_grown = threads > std::mem::replace(&mut process.pool_size, threads);
                if has_grown && is_for_blocked_workers && self.window.contains(&origin.time) {
                    process.forced_pool_sizes.push(threads);
                }
            }
        }
        Some(())
    }

    fn add_allocation(&mut self, event: &Event<'_>, origin: Origin, allocation: Allocation) {
        let Allocation { type_name, heap, bytes, is_random } = allocation;
        if !is_random {
            self.table.processes[origin.process].gc.allocation_tick(heap, bytes);
        }
        let type_name = self.texts.id(type_name, MAX_TEXTS, "(other types)");
        if let Some(key) = self.key(event, origin, Allocated { type_name, heap, is_random }) {
            self.tallies.allocations.add(key, 1, bytes);
        }
    }

    fn add_exception(&mut self, event: &Event<'_>, origin: Origin, type_name: String, message: &str) {
        if !self.window.contains(&origin.time) {
            return;
        }
        let type_name = self.texts.id(type_name, MAX_TEXTS, "(other types)");
        let message = self.texts.id(
            message.chars().take(MAX_MESSAGE_CHARS).collect(),
            MAX_TEXTS_FOR_MESSAGES,
            "(other messages)",
        );
        if let Some(key) = self.key(event, origin, Thrown { type_name, message }) {
            self.tallies.exceptions.add(key, 1, 0);
        }
    }

    pub(super) fn add_counters(&mut self, event: &Event<'_>, origin: Origin) -> Option<()> {
        let process = &mut self.table.processes[origin.process];
        let readings = process.counter_decoder.decode(event.schema, event.payload);
        for reading in readings.into_iter().filter(|_| self.window.contains(&origin.time)) {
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
