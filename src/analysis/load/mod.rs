//! The one pass over a stream that makes a [`Trace`].

mod finish;
mod runtime;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::ops::{ControlFlow, Range};

use rustc_hash::FxHashMap;

use super::address_resolver::AddressResolver;
use super::event_types::{EventType, Meaning};
use super::filter::Filter;
use super::order::TimeOrder;
use super::processes::Processes;
use super::stack_table::StackId;
use super::sums::{Key, Sums, Texts};
use super::trace::{Allocated, Integrity, Thrown, Trace};
use super::waiting::WaitKind;
use crate::nettrace::cursor::Cursor;
use crate::nettrace::reader::{Block, Event, Header, ReadError, Reader};
use crate::nettrace::vocabulary::*;

/// A file's writer decides how many stacks lie between its sequence points.
const TABLE_LIMIT: usize = 2 << 30;
const MAX_SLICES: u64 = 256;
const FIRST_SLICE_LENGTH: u64 = 10_000_000;
const MAX_NOTES: usize = 100;

#[derive(Debug, Default)]
pub struct Options {
    pub filter: Filter,
    /// Keeps full names, and each unnamed frame.
    pub is_raw: bool,
    /// Keeps totals apart by time.
    pub has_timeline: bool,
}

/// An event that passes the filter.
pub struct ListedEvent<'a> {
    pub event: &'a Event<'a>,
    pub event_type: &'a EventType,
    pub tid: u32,
    /// Nanoseconds from the start of the trace.
    pub time: u64,
}

/// Sees events as they are read, and may end the reading.
pub type EventVisitor<'a> = &'a mut dyn FnMut(&ListedEvent<'_>) -> ControlFlow<()>;

/// Reads a stream to its end. What precedes any damage is kept, and the trace tells of the damage.
pub fn load(input: impl Read, options: &Options, watcher: Option<EventVisitor<'_>>) -> Result<Trace, ReadError> {
    let mut reader = Reader::new(input)?.with_table_limit(TABLE_LIMIT);
    let mut loader = Loader::new(reader.header().clone(), options, watcher.map(|it| it as EventVisitor<'_>));
    let mut order = TimeOrder::default();
    while !loader.is_stopped {
        let mut add = |event: &Event<'_>| loader.add(event);
        match reader.read_block(|event| order.push(event, &mut add)) {
            Ok(Block::Events | Block::Definitions) => continue,
            Ok(Block::SequencePoint) => {}
            Ok(Block::End) => break,
            Err(error) => {
                loader.integrity.damage = Some(error.to_string());
                break;
            }
        }
        order.flush(&mut |event| loader.add(event));
        loader.code.forget_stack_keys();
    }
    order.flush(&mut |event| loader.add(event));
    loader.integrity.sequence_gaps = reader.lost_events();
    Ok(loader.finish())
}

/// An event's process and thread by their indexes, and its time from the start of the trace.
#[derive(Clone, Copy)]
struct Origin {
    process: usize,
    thread: usize,
    time: u64,
}

#[derive(Default)]
struct Tallies {
    /// The detail is whether the thread was collecting garbage.
    cpu_samples: Sums<bool>,
    thread_samples: Sums<bool>,
    /// The detail is the kind that events show, whatever the stack.
    waits: Sums<Option<WaitKind>>,
    allocations: Sums<Allocated>,
    exceptions: Sums<Thrown>,
    contentions: Sums<()>,
    /// By thread and schema.
    events: FxHashMap<(u32, u32), u64>,
}

struct Loader<'a> {
    header: Header,
    options: &'a Options,
    watcher: Option<EventVisitor<'a>>,
    is_stopped: bool,
    window: Range<u64>,
    last_time: u64,
    sampled_since: u64,
    slice_length: u64,
    types: Vec<Option<EventType>>,
    table: Processes,
    code: AddressResolver,
    tallies: Tallies,
    texts: Texts,
    integrity: Integrity,
}

impl<'a> Loader<'a> {
    fn new(header: Header, options: &'a Options, watcher: Option<EventVisitor<'a>>) -> Loader<'a> {
        Loader {
            table: Processes::new(header.version >= 6),
            header,
            options,
            watcher,
            is_stopped: false,
            window: options.filter.window(),
            last_time: 0,
            sampled_since: 0,
            slice_length: if options.has_timeline { FIRST_SLICE_LENGTH } else { u64::MAX },
            types: Vec::new(),
            code: AddressResolver::default(),
            tallies: Tallies::default(),
            texts: Texts::default(),
            integrity: Integrity::default(),
        }
    }

    #[inline]
    fn add(&mut self, event: &Event<'_>) {
        let meaning = self.meaning_of(event);
        if meaning == Meaning::System && event.schema.id == PROCESS_CREATE {
            self.table.created(event.pid);
        }
        let (process, thread) = self.table.of(event);
        let origin =
            Origin { process, thread, time: self.nanoseconds(event.ticks.saturating_sub(self.header.start_ticks)) };
        // A rundown comes after the recording, and can take seconds.
        if !matches!(meaning, Meaning::Rundown | Meaning::CommandLine) {
            self.last_time = self.last_time.max(origin.time);
        }
        let understood = match meaning {
            Meaning::CpuSample | Meaning::ThreadSample => self.add_sample(event, origin, meaning),
            Meaning::Wait => self.add_wait(event, origin),
            Meaning::System => self.add_system_event(event, origin),
            Meaning::Count | Meaning::Note | Meaning::ProcessInfo => self.add_recording_fact(event, origin, meaning),
            Meaning::CommandLine => self.add_command_line(event, origin),
            Meaning::Clr | Meaning::Rundown => self.add_clr_event(event, origin, meaning),
            Meaning::Counter => self.add_counters(event, origin),
            Meaning::Other => Some(()),
        };
        self.integrity.malformed_events += u64::from(understood.is_none());
        if self.window.contains(&origin.time) {
            *self.tallies.events.entry((thread as u32, event.schema_index as u32)).or_default() += 1;
            if self.watcher.is_some() {
                self.show_to_watcher(event, origin);
            }
        }
    }

    #[inline]
    fn meaning_of(&mut self, event: &Event<'_>) -> Meaning {
        if self.types.len() <= event.schema_index {
            self.types.resize_with(event.schema_index + 1, || None);
        }
        let pointer_size = self.header.pointer_size;
        self.types[event.schema_index].get_or_insert_with(|| EventType::new(event.schema, pointer_size)).meaning
    }

    #[inline]
    fn nanoseconds(&self, ticks: u64) -> u64 {
        match self.header.ticks_per_second {
            1_000_000_000 => ticks,
            frequency => u64::try_from(u128::from(ticks) * 1_000_000_000 / u128::from(frequency)).unwrap_or(u64::MAX),
        }
    }

    fn show_to_watcher(&mut self, event: &Event<'_>, origin: Origin) {
        let (filter, process) = (&self.options.filter, &self.table.processes[origin.process]);
        // A runtime's own stream names its one process only at the end.
        let may_be_named_later = self.header.version < 6 && !filter.names.is_empty();
        if (may_be_named_later || filter.admits_process(process))
            && filter.admits_thread(&self.table.threads[origin.thread])
            && !self.is_stopped
            && let (Some(watcher), Some(event_type)) = (&mut self.watcher, &self.types[event.schema_index])
        {
            let tid = self.table.threads[origin.thread].tid;
            self.is_stopped = watcher(&ListedEvent { event, event_type, tid, time: origin.time }).is_break();
        }
    }

    /// The time slice of a moment in the window. Slices grow longer as the trace does.
    #[inline]
    fn slice(&mut self, time: u64) -> u16 {
        if !self.options.has_timeline {
            return 0;
        }
        let elapsed = time - self.window.start;
        while elapsed / self.slice_length >= MAX_SLICES {
            self.slice_length *= 2;
            let Tallies { cpu_samples, thread_samples, waits, allocations, exceptions, contentions, .. } =
                &mut self.tallies;
            cpu_samples.halve_slices();
            thread_samples.halve_slices();
            waits.halve_slices();
            allocations.halve_slices();
            exceptions.halve_slices();
            contentions.halve_slices();
        }
        (elapsed / self.slice_length) as u16
    }

    #[inline]
    fn stack(&mut self, event: &Event<'_>, origin: Origin) -> StackId {
        self.code.stack(origin.process, event.stack_key, event.stack)
    }

    /// `None` outside the window.
    #[inline]
    fn key<T>(&mut self, event: &Event<'_>, origin: Origin, detail: T) -> Option<Key<T>> {
        self.window.contains(&origin.time).then(|| Key {
            thread: origin.thread as u32,
            stack: self.stack(event, origin),
            slice: self.slice(origin.time),
            detail,
        })
    }

    #[inline]
    fn add_sample(&mut self, event: &Event<'_>, origin: Origin, meaning: Meaning) -> Option<()> {
        let process = &mut self.table.processes[origin.process];
        process.all_samples += 1;
        let is_collecting = process.gc.is_collecting(event.tid);
        if meaning == Meaning::ThreadSample {
            let (first, last, count) = &mut self.table.threads[origin.thread].sampled;
            (*first, *last, *count) = (if *count == 0 { origin.time } else { *first }, origin.time, *count + 1);
        }
        if let Some(key) = self.key(event, origin, is_collecting) {
            let tallies = &mut self.tallies;
            if meaning == Meaning::CpuSample { &mut tallies.cpu_samples } else { &mut tallies.thread_samples }
                .add(key, 1, 0);
        }
        Some(())
    }

    fn add_wait(&mut self, event: &Event<'_>, origin: Origin) -> Option<()> {
        let mut fields = Cursor::new(event.payload);
        let length = self.nanoseconds(fields.varuint()?);
        let runnable = self.nanoseconds(fields.varuint().unwrap_or(0)).min(length);
        let count = fields.varuint().unwrap_or(1).max(1);

        // The row stands for `count` waits like the one that has just ended.
        let woken = origin.time.saturating_sub(runnable / count);
        let blocked = origin.time.saturating_sub(length / count)..woken;
        let gc = &self.table.processes[origin.process].gc;
        let kind = match self.table.threads[origin.thread].contention {
            _ if gc.explains_wait(&blocked) => Some(WaitKind::GcSuspension),
            Some(_) => Some(WaitKind::Lock),
            None => None,
        };
        let key = Key { thread: origin.thread as u32, stack: self.stack(event, origin), slice: 0, detail: kind };
        self.spread_wait(key, blocked, count);
        self.spread_wait(Key { detail: Some(WaitKind::RunQueue), ..key }, woken..origin.time, count);
        Some(())
    }

    /// Adds the part of a wait that lies in the window to each slice that it touches.
    fn spread_wait(&mut self, key: Key<Option<WaitKind>>, span: Range<u64>, count: u64) {
        let (mut start, end) = (span.start.max(self.window.start), span.end.min(self.window.end));
        if start >= end {
            return;
        }
        let last_slice = self.slice(end - 1);
        for slice in self.slice(start)..=last_slice {
            let slice_end = self.window.start.saturating_add(self.slice_length.saturating_mul(u64::from(slice) + 1));
            let part = slice_end.min(end) - start;
            self.tallies.waits.add(
                Key { slice, ..key },
                if slice == last_slice { count } else { 0 },
                part.saturating_mul(count),
            );
            start += part;
        }
    }

    fn add_system_event(&mut self, event: &Event<'_>, origin: Origin) -> Option<()> {
        let mut fields = Cursor::new(event.payload);
        match event.schema.id {
            EXISTING_PROCESS | PROCESS_CREATE => {
                fields.varuint()?;
                self.table.processes[origin.process].program = fields.text16()?.replace(NAME_SLASH, "/");
            }
            PROCESS_EXIT => self.code.process_exited(origin.process),
            PROCESS_MAPPING => {
                let (id, start, end, offset) =
                    (fields.varuint()?, fields.varuint()?, fields.varuint()?, fields.varuint()?);
                self.code.add_mapping(origin.process, id, start, end, offset, &fields.text16()?);
            }
            PROCESS_SYMBOL => {
                let (_id, mapping, start, last) =
                    (fields.varuint()?, fields.varuint()?, fields.varuint()?, fields.varuint()?);
                self.code.add_symbol(mapping, start, last, &fields.text16()?);
            }
            _ => {}
        }
        Some(())
    }

    fn add_recording_fact(&mut self, event: &Event<'_>, origin: Origin, meaning: Meaning) -> Option<()> {
        let fields = self.types[event.schema_index].as_ref()?.fields(event.payload)?;
        let text = |name| Some(fields.field(name)?.as_text()?.to_owned());
        match meaning {
            Meaning::Count => {
                if text("Name")? == RECORDING_STARTED && !self.integrity.counts.contains_key(RECORDING_STARTED) {
                    self.sampled_since = origin.time;
                }
                self.integrity.counts.insert(text("Name")?, fields.field("Value")?.as_number()? as u64);
            }
            Meaning::Note => {
                let (note, notes) = (text("Text")?, &mut self.integrity.notes);
                if notes.len() < MAX_NOTES && !notes.contains(&note) {
                    notes.push(note);
                }
            }
            _ => {
                let process = &mut self.table.processes[origin.process];
                (process.cgroup, process.container) = (text("Cgroup")?, text("Container")?);
                process.entry_assembly = text("EntryAssembly")?;
            }
        }
        Some(())
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    use super::views;
    /// A few compressed bytes can unpack to gigabytes.
    const MAX_UNPACKED: u64 = 4 << 20;
    let Ok(input) = super::unpack(data) else { return };
    let options = Options { has_timeline: data.len().is_multiple_of(2), ..Options::default() };
    let mut decode = |listed: &ListedEvent<'_>| {
        listed.event_type.fields(listed.event.payload);
        ControlFlow::Continue(())
    };
    let Ok(trace) = load(input.take(MAX_UNPACKED), &options, Some(&mut decode)) else { return };
    views::warnings::warnings(&trace);
    views::summary::summary(&trace, 3);
    views::cpu::functions(&trace, 3);
    views::cpu::call_tree(&trace, 3);
    views::gc::gc(&trace, 3);
    views::alloc::alloc(&trace, 3);
    views::exceptions::exceptions(&trace, 3);
    views::blocked::blocked(&trace, 3);
    views::counters::counters(&trace);
}
