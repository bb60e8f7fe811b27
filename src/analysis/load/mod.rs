//! The one pass over a trace's files that makes a [`Trace`].

mod files;
mod finish;
mod options;
mod rows;
mod runtime;
mod samples;
mod system;

use std::io::Read;
use std::ops::Range;

use rustc_hash::FxHashMap;

use self::files::{File, Files};
pub use self::options::{EventVisitor, ListedEvent, Options, PER_REQUEST};
use super::address_resolver::AddressResolver;
use super::ending::{LastMoments, Thrown};
use super::event_name::{Edge, EventName};
use super::event_types::{EventType, Meaning};
use super::lock_holders::LockHolders;
use super::origin::Origin;
use super::processes::Processes;
use super::requests::{Interest, Tracker};
use super::stack_table::StackId;
use super::sums::{Key, Sums, Texts};
use super::time_spans::TimeSpans;
use super::trace::{Allocated, Integrity, Process, Trace};
use super::waiting::WaitKind;
use crate::nettrace::reader::{Event, ReadError};

const MAX_SLICES: u64 = 256;
const FIRST_SLICE_LENGTH: u64 = 10_000_000;
const MAX_TEXTS: usize = 100_000;

/// Reads one stream to its end. What precedes any damage is kept, and the trace tells of the damage.
pub fn load(input: impl Read, options: &Options, visitor: Option<EventVisitor<'_>>) -> Result<Trace, ReadError> {
    let mut loading = Loading::new(options, visitor.map(|visitor| visitor as EventVisitor<'_>));
    loading.read(input, "", "", |_| true)?;
    Ok(loading.finish())
}

/// The totals so far, by stacks that have no names yet.
#[derive(Default)]
struct Totals {
    /// The detail is whether the thread was collecting garbage.
    cpu_samples: Sums<bool>,
    thread_samples: Sums<bool>,
    backlog_samples: Sums<bool>,
    /// The detail is the kind that events show, whatever the stack.
    waits: Sums<Option<WaitKind>>,
    allocations: Sums<Allocated>,
    exceptions: Sums<Thrown>,
    contentions: Sums<()>,
    lock_holding: Sums<()>,
    gc_triggers: Sums<u32>,
    operations: Sums<u32>,
    /// By thread and type.
    events: FxHashMap<(u32, u32), u64>,
}

/// What to do with the events of one schema.
struct Handling {
    event_type: EventType,
    for_requests: Interest,
    /// Its place in the pair of `--during`.
    edge: Option<Edge>,
    /// The text of its name, if `--per` counts it.
    operation: Option<u32>,
}

/// A trace in the making.
pub struct Loading<'a> {
    options: &'a Options,
    visitor: Option<EventVisitor<'a>>,
    is_stopped: bool,
    file: File,
    files: Files,
    window: Range<u64>,
    chosen: TimeSpans,
    /// How many Starts of the event of `--during` await their Stop, in all processes.
    open_starts: u32,
    has_seen_start: bool,
    slice_length: u64,
    /// Each file's schemas follow those of the file before.
    handlings: Vec<Option<Handling>>,
    table: Processes,
    code: AddressResolver,
    totals: Totals,
    texts: Texts,
    last_moments: LastMoments,
    lock_holders: LockHolders,
    requests: Tracker,
    has_request_events: bool,
    integrity: Integrity,
}

impl<'a> Loading<'a> {
    pub fn new(options: &'a Options, visitor: Option<EventVisitor<'a>>) -> Loading<'a> {
        let window = options.filter.window();
        Loading {
            options,
            visitor,
            is_stopped: false,
            file: File::default(),
            files: Files::default(),
            chosen: if options.filter.during.is_some() { TimeSpans::default() } else { TimeSpans::of(window.clone()) },
            window,
            open_starts: 0,
            has_seen_start: false,
            slice_length: if options.has_timeline { FIRST_SLICE_LENGTH } else { u64::MAX },
            handlings: Vec::new(),
            table: Processes::default(),
            code: AddressResolver::default(),
            totals: Totals::default(),
            texts: Texts::default(),
            last_moments: LastMoments::default(),
            lock_holders: LockHolders::default(),
            requests: Tracker::default(),
            has_request_events: false,
            integrity: Integrity::default(),
        }
    }

    /// Whether the visitor has ended the reading.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    #[inline]
    fn add(&mut self, event: &Event<'_>) {
        let type_index = self.file.first_type + event.schema_index;
        let handling = self.handling(event, type_index);
        let meaning = handling.event_type.meaning;
        let (edge, operation) = (handling.edge, handling.operation);
        let is_for_requests = !matches!(handling.for_requests, Interest::None);
        if meaning == Meaning::System {
            self.announce_process(event);
        }
        let (process, thread) = self.table.of(event);
        let origin = Origin { process, thread, time: self.file.time_of(event.ticks) };
        // A rundown comes after the recording, and can take seconds.
        if !matches!(meaning, Meaning::Rundown | Meaning::CommandLine) {
            self.file.last_time = self.file.last_time.max(origin.time);
        }
        if edge == Some(Edge::Start) {
            self.start_span(origin);
        }
        let understood = match meaning {
            Meaning::CpuSample | Meaning::ThreadSample => self.add_sample(event, origin, meaning),
            Meaning::Wait => self.add_wait(event, origin),
            Meaning::System => self.add_system_event(event, origin),
            Meaning::Count | Meaning::Note | Meaning::ProcessInfo => self.add_recording_fact(event, origin, meaning),
            Meaning::Vital => self.add_vital(event, origin),
            Meaning::CommandLine => self.add_command_line(event, origin),
            Meaning::Clr | Meaning::Rundown => self.add_clr_event(event, origin, meaning),
            Meaning::Counter => self.add_counters(event, origin),
            Meaning::Other => Some(()),
        };
        self.integrity.malformed_events += u64::from(understood.is_none());
        if is_for_requests {
            self.add_request_event(event, origin, type_index);
        }
        if self.chosen.contains(origin.time) {
            *self.totals.events.entry((thread as u32, type_index as u32)).or_default() += 1;
            if let Some(name) = operation {
                self.add_operation(origin, name);
            }
            if self.visitor.is_some() {
                self.show_to_visitor(event, origin, type_index);
            }
        }
        if edge == Some(Edge::Stop) {
            self.stop_spans(origin, 1);
        }
    }

    #[inline]
    fn handling(&mut self, event: &Event<'_>, type_index: usize) -> &Handling {
        if self.handlings.len() <= type_index {
            self.handlings.resize_with(type_index + 1, || None);
        }
        self.handlings[type_index].get_or_insert_with(|| {
            let event_type = EventType::new(event.schema, self.file.header.pointer_size);
            let name = EventName::new(event.schema, &event_type.name);
            let per = self.options.per.as_ref().filter(|_| !self.options.is_per_request());
            let full_name = || format!("{}/{}", event_type.provider(), event_type.name);
            Handling {
                for_requests: Tracker::interest(event.schema),
                edge: self.options.filter.during.as_ref().and_then(|wanted| name.edge_of(wanted)),
                operation: per.filter(|it| name.counts_as(it)).map(|_| self.texts.id(full_name(), usize::MAX, "")),
                event_type,
            }
        })
    }

    fn event_type(&self, event: &Event<'_>) -> Option<&EventType> {
        Some(&self.handlings[self.file.first_type + event.schema_index].as_ref()?.event_type)
    }

    /// A runtime's own stream names its one process only at the end.
    fn may_admit(&self, process: &Process) -> bool {
        let filter = &self.options.filter;
        self.file.header.version < 6 && !filter.names.is_empty() || filter.admits_process(process)
    }

    fn start_span(&mut self, origin: Origin) {
        if !self.may_admit(&self.table.processes[origin.process]) {
            return;
        }
        self.has_seen_start = true;
        self.table.processes[origin.process].open_starts += 1;
        self.open_starts += 1;
        if self.open_starts == 1 {
            self.open_span(origin.time);
        }
    }

    /// Chooses all time from now on, until a Stop takes the rest back.
    fn open_span(&mut self, time: u64) {
        self.chosen.add(time.max(self.window.start)..self.window.end);
    }

    /// A Stop whose Start precedes the recording is ignored, since the span's beginning is unknown.
    fn stop_spans(&mut self, origin: Origin, most: u32) {
        let process = &mut self.table.processes[origin.process];
        let stopped = process.open_starts.min(most);
        process.open_starts -= stopped;
        self.open_starts = self.open_starts.saturating_sub(stopped);
        if stopped > 0 && self.open_starts == 0 {
            self.chosen.end_at(origin.time);
        }
    }

    fn add_request_event(&mut self, event: &Event<'_>, origin: Origin, type_index: usize) {
        self.has_request_events = true;
        let stack = match self.handlings[type_index] {
            Some(Handling { for_requests: Interest::EventWithStack, .. }) => self.stack(event, origin),
            _ => StackId::EMPTY,
        };
        let is_chosen = self.chosen.contains(origin.time);
        let has_finished = self.requests.event(origin, event, stack, is_chosen);
        if has_finished && is_chosen && self.options.is_per_request() {
            let name = self.texts.id(PER_REQUEST.to_owned(), usize::MAX, "");
            self.add_operation(origin, name);
        }
    }

    fn add_operation(&mut self, origin: Origin, name: u32) {
        let slice = self.slice(origin.time);
        let key = Key { thread: origin.thread as u32, stack: StackId::EMPTY, slice, detail: name };
        self.totals.operations.add(key, 1, 0);
    }

    fn show_to_visitor(&mut self, event: &Event<'_>, origin: Origin, type_index: usize) {
        let thread = &self.table.threads[origin.thread];
        if self.may_admit(&self.table.processes[origin.process])
            && self.options.filter.admits_thread(thread)
            && !self.is_stopped
            && let (Some(visitor), Some(Handling { event_type, .. })) = (&mut self.visitor, &self.handlings[type_index])
        {
            let listed = ListedEvent { event, event_type, type_index, tid: thread.tid, time: origin.time };
            self.is_stopped = visitor(&listed).is_break();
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
            self.totals.halve_slices();
        }
        (elapsed / self.slice_length) as u16
    }

    #[inline]
    fn stack(&mut self, event: &Event<'_>, origin: Origin) -> StackId {
        self.code.stack(origin.process, event.stack_key, event.stack)
    }

    /// `None` outside the chosen time.
    #[inline]
    fn key<T>(&mut self, event: &Event<'_>, origin: Origin, detail: T) -> Option<Key<T>> {
        self.chosen.contains(origin.time).then(|| Key {
            thread: origin.thread as u32,
            stack: self.stack(event, origin),
            slice: self.slice(origin.time),
            detail,
        })
    }
}

impl Totals {
    fn halve_slices(&mut self) {
        self.cpu_samples.halve_slices();
        self.thread_samples.halve_slices();
        self.backlog_samples.halve_slices();
        self.waits.halve_slices();
        self.allocations.halve_slices();
        self.exceptions.halve_slices();
        self.contentions.halve_slices();
        self.gc_triggers.halve_slices();
        self.operations.halve_slices();
    }
}
