//! The thread that empties the user_events rings.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;

use nix::poll::{PollFd, PollFlags, poll};

use super::super::threads::thread;
use super::descriptions::{Descriptions, Kind};
use crate::dotnet::user_event::UserEvent;
use crate::model::{EventSchema, Loss, Pid};
use crate::nettrace::payload;
use crate::record::{Event, Record, RecordKind};
use crate::source::inbox::Inbox;
use crate::source::perf_record::{self, PerfRecord, Sample};
use crate::sys::clock;
use crate::sys::perf::{EventSpec, PerfEvent, Ring, SampleParts, Trigger};
use crate::sys::user_events::Tracepoints;

/// Waking us for each event would cost its writer an interrupt, so rings are read this often, or when they fill.
const INTERVAL_MS: u16 = 100;
const BATCH: usize = 1024;

/// A ring on each CPU, shared by tracepoints whose samples have the same parts.
pub struct RingSet {
    parts: SampleParts,
    rings: Vec<Ring>,
    sharers: Vec<PerfEvent>,
}

impl RingSet {
    /// `tracepoints` is not empty.
    pub fn open(tracepoints: &[u16], has_stacks: bool, bytes: usize) -> io::Result<RingSet> {
        let parts = SampleParts { user_chain: has_stacks, raw: true, ..SampleParts::default() };
        let spec = |id: u16| EventSpec { trigger: Trigger::Tracepoint { id: id.into() }, parts };
        let mut set = RingSet { parts, rings: Ring::open_all(&spec(tracepoints[0]), bytes)?, sharers: Vec::new() };
        for ring in &set.rings {
            for &id in &tracepoints[1..] {
                let event = PerfEvent::open(&spec(id), ring.cpu())?;
                event.write_to(ring)?;
                set.sharers.push(event);
            }
        }
        for event in set.events() {
            event.enable()?;
        }
        Ok(set)
    }

    fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.rings.iter().map(Ring::event).chain(&self.sharers)
    }
}

/// Dropping this ends the thread too, without waiting for it.
pub struct RingReader {
    stop: PipeWriter,
    worker: JoinHandle<()>,
}

impl RingReader {
    pub fn start(
        sets: Vec<RingSet>,
        tracepoints: Tracepoints,
        descriptions: Descriptions,
        inbox: Inbox,
    ) -> io::Result<RingReader> {
        let (stopped, stop) = io::pipe()?;
        let decoder = Decoder { descriptions, inbox, ready: Vec::new(), waiting: Vec::new(), told_lost: 0 };
        let worker = thread("ucollect-events").spawn(move || {
            run(sets, decoder, &stopped);
            drop(tracepoints);
        })?;
        Ok(RingReader { stop, worker })
    }

    /// Posts what is left, and gives up the tracepoints.
    pub fn finish(mut self) {
        // A child that was forked and has not called exec may hold the pipe open, so closing it is not enough.
        let _ = self.stop.write_all(&[0]);
        let _ = self.worker.join();
    }
}

fn run(mut sets: Vec<RingSet>, mut decoder: Decoder, stopped: &PipeReader) {
    while !wait(&sets, stopped) {
        decoder.read_all(&mut sets);
    }
    for event in sets.iter().flat_map(RingSet::events) {
        let _ = event.disable();
    }
    // The second round gives up on the descriptions that the first found missing.
    decoder.read_all(&mut sets);
    decoder.read_all(&mut sets);
    // A ring tells of a loss only with its next record, which for the last loss never comes.
    let lost: u64 = sets.iter().flat_map(RingSet::events).filter_map(PerfEvent::lost).sum();
    decoder.lose(Loss::EventRingFull, lost.saturating_sub(decoder.told_lost));
    decoder.post();
}

/// Returns whether it is time to stop.
fn wait(sets: &[RingSet], stopped: &PipeReader) -> bool {
    let rings = sets.iter().flat_map(|set| &set.rings).map(Ring::as_fd);
    let mut watched: Vec<_> =
        [stopped.as_fd()].into_iter().chain(rings).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    poll(&mut watched, INTERVAL_MS).is_ok() && watched[0].any() == Some(true)
}

/// Turns the rings' records into ours.
struct Decoder {
    descriptions: Descriptions,
    inbox: Inbox,
    ready: Vec<Record>,
    /// Events whose description may still be in another CPU's ring.
    waiting: Vec<(Kind, Record)>,
    /// How many events the rings have reported lost.
    told_lost: u64,
}

impl Decoder {
    fn read_all(&mut self, sets: &mut [RingSet]) {
        let overdue = std::mem::take(&mut self.waiting);
        for RingSet { parts, rings, .. } in sets {
            for ring in rings {
                let cpu = ring.cpu();
                ring.drain(|record| self.take(perf_record::parse(record, parts), cpu));
            }
        }
        let mut undecodable = 0;
        for (kind, mut record) in overdue {
            let schema =
                self.descriptions.schema(record.pid, kind).or_else(|| self.descriptions.make_do(record.pid, kind));
            match (schema, &mut record.body) {
                (Some(schema), RecordKind::Event(event)) => {
                    event.payload = payload::conformed(&schema.fields, &event.payload).into_owned();
                    event.schema = schema;
                    self.ready.push(record);
                }
                _ => undecodable += 1,
            }
        }
        self.lose(Loss::Malformed, undecodable);
        self.descriptions.end_round();
        self.post();
    }

    fn take(&mut self, record: Option<PerfRecord<'_>>, cpu: u32) {
        match record {
            Some(PerfRecord::Sample(sample)) => {
                let is_malformed = self.take_sample(&sample, cpu).is_none();
                if is_malformed {
                    self.lose(Loss::Malformed, 1);
                }
            }
            Some(PerfRecord::Lost(count)) => {
                self.told_lost += count;
                self.lose(Loss::EventRingFull, count);
            }
            _ => {}
        }
        if self.ready.len() >= BATCH {
            self.post();
        }
    }

    fn take_sample(&mut self, sample: &Sample<'_>, cpu: u32) -> Option<()> {
        let written = UserEvent::parse(sample.raw)?;
        let kind = self.descriptions.learn(sample.pid, &written)?;
        let record = |schema: Arc<EventSchema>| {
            let payload = payload::conformed(&schema.fields, written.payload).into_owned();
            let event = Event { schema, payload, activity: written.activity, stack: sample.stack() };
            Record {
                time: sample.time,
                pid: sample.pid,
                tid: sample.tid,
                cpu,
                body: RecordKind::Event(Box::new(event)),
            }
        };
        match self.descriptions.schema(sample.pid, kind) {
            Some(schema) => self.ready.push(record(schema)),
            None => self.waiting.push((kind, record(Arc::default()))),
        }
        Some(())
    }

    fn lose(&mut self, loss: Loss, count: u64) {
        match self.ready.last_mut().map(|record| &mut record.body) {
            _ if count == 0 => {}
            Some(RecordKind::Lost(last, total)) if *last == loss => *total += count,
            _ => self.ready.push(Record::about(Pid(0), clock::now(), RecordKind::Lost(loss, count))),
        }
    }

    fn post(&mut self) {
        if !self.ready.is_empty() {
            self.inbox.post(&mut self.ready);
        }
    }
}
