//! Kernel tracepoints and other programs' user events, with their fields and stacks: `--perf-events`.
//!
//! A stack copy is a hundred times the size of an event. So each tracepoint is opened twice, and writes
//! its events and their stacks to separate rings: a burst then cuts stacks long before it loses events.

pub mod format;
mod names;
mod resolve;
mod stacks;

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::bail;
use rustc_hash::FxHashMap;

use super::perf_record::{self, PerfRecord, Sample};
use crate::model::{Activity, HostNote, Loss, Pid};
use crate::record::{Event, Record, RecordKind};
use crate::sys::clock;
use crate::sys::perf::{EventSpec, PerfEvent, Ring, SampleParts, Trigger};
pub use resolve::{ResolveError, Tracepoint};
use stacks::Stacks;

/// The least stack that comes with the registers, by which an event is matched with its stack.
const EVENT_PARTS: SampleParts = SampleParts { kernel_chain: true, user_chain: false, raw: true, stack_bytes: 8 };
/// A ring has to hold a few stacks, however small a buffer was asked for.
const SMALLEST_BUFFER: usize = 256 << 10;

/// Our own system calls would cause events, whose handling would cause more. Interrupts that land on one
/// of our threads are not its doing, and are kept: the mask is that of hard and soft interrupts and NMIs.
const NOT_OURS: &CStr = c"!(COMM ~ \"ucollect*\") || common_flags & 0x58";

/// The open tracepoints of a recording.
#[derive(Default)]
pub struct Tracepoints {
    by_id: FxHashMap<u16, Tracepoint>,
    event_rings: SharedRings,
    stack_rings: SharedRings,
    stacks: Stacks,
    lost_so_far: u64,
    /// Losses and notes that have yet to be passed on.
    pending: Vec<RecordKind>,
    is_stopping: bool,
}

impl Tracepoints {
    /// Each of `specs` is a comma list of `system:event`, in which `*` and `?` are wildcards.
    pub fn resolve(specs: &[String]) -> Result<Vec<Tracepoint>, ResolveError> {
        resolve::resolve(specs)
    }

    /// They start disabled. An empty list gives a source with nothing in it.
    pub fn open(list: Vec<Tracepoint>, buffer_bytes_per_cpu: usize) -> anyhow::Result<Tracepoints> {
        let mut source = Tracepoints::default();
        let count = list.len();
        let bytes = buffer_bytes_per_cpu.max(SMALLEST_BUFFER);
        let mut refused = Vec::new();
        for tracepoint in list {
            let (id, name) = (tracepoint.format.id, &tracepoint.name);
            // The kernel serves first the event that was opened later, and `Stacks` relies on that order.
            let outcome = source.event_rings.add(id, EVENT_PARTS, bytes / 2);
            match outcome.and_then(|()| source.stack_rings.add(id, stacks::PARTS, bytes)) {
                Ok(()) => drop(source.by_id.insert(id, tracepoint)),
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => bail!(
                    "{count} tracepoints need two file descriptors each on every CPU, and the limit is too low\n\
                     fix: choose fewer, or raise it with `ulimit -n {}`",
                    2 * count * source.event_rings.rings.len().max(1) + 4096
                ),
                // An error with no number has its own advice.
                Err(error) if error.raw_os_error().is_none() => return Err(error.into()),
                Err(error) if tracepoint.is_required || refused.len() + 1 == count => {
                    bail!("the kernel will not record {name}: {error}\nfix: leave it out, or see `ucollect check`");
                }
                Err(_) => refused.push(tracepoint.name),
            }
        }
        if !refused.is_empty() {
            source.pending.push(RecordKind::Note(HostNote::TracepointsRefused(refused).into()));
        }
        Ok(source)
    }

    pub fn enable(&self) -> io::Result<()> {
        self.stack_rings.events().chain(self.event_rings.events()).try_for_each(PerfEvent::enable)
    }

    /// The next drain is the last.
    pub fn disable(&mut self) -> io::Result<()> {
        self.is_stopping = true;
        self.event_rings.events().chain(self.stack_rings.events()).try_for_each(PerfEvent::disable)
    }

    /// One is readable when its ring is filling up. Drain on a timer as well.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.event_rings.rings.iter().chain(&self.stack_rings.rings).map(AsFd::as_fd)
    }

    /// Moves the waiting events of wanted processes to the end of `out`.
    pub fn drain(&mut self, wanted: &mut dyn FnMut(Pid) -> bool, out: &mut Vec<Record>) {
        let (mut lost, mut malformed) = (0, 0);
        for (ring, stack_ring) in self.event_rings.rings.iter_mut().zip(&mut self.stack_rings.rings) {
            let (cpu, first) = (ring.cpu(), out.len());
            ring.drain(|bytes| match perf_record::parse(bytes, &EVENT_PARTS) {
                Some(PerfRecord::Sample(sample)) if wanted(sample.pid) => match decode(&self.by_id, &sample, cpu) {
                    Some(record) => out.push(record),
                    None => malformed += 1,
                },
                Some(PerfRecord::Lost(count)) => lost += count,
                Some(_) => {}
                None => malformed += 1,
            });
            self.stacks.complete(&mut out[first..], stack_ring, wanted);
        }
        self.lost_so_far += lost;
        if std::mem::take(&mut self.is_stopping) {
            // The kernel reports a loss only ahead of a later record, and none will come.
            let total: u64 = self.event_rings.events().filter_map(PerfEvent::lost).sum();
            lost += total.saturating_sub(self.lost_so_far);
            if let cut @ 1.. = self.stacks.missing {
                self.pending.push(RecordKind::Note(HostNote::TracepointStacksCut(cut).into()));
            }
        }
        let losses = [(Loss::EventRingFull, lost), (Loss::Malformed, malformed)].into_iter();
        self.pending.extend(losses.filter(|&(_, count)| count > 0).map(|(loss, count)| RecordKind::Lost(loss, count)));
        out.extend(self.pending.drain(..).map(|body| Record::about(Pid(0), clock::now(), body)));
    }
}

/// One ring for each CPU. They belong to the first tracepoint, and the others write to them.
#[derive(Default)]
struct SharedRings {
    rings: Vec<Ring>,
    others: Vec<PerfEvent>,
}

impl SharedRings {
    fn add(&mut self, id: u16, parts: SampleParts, ring_bytes: usize) -> io::Result<()> {
        let spec = EventSpec { trigger: Trigger::Tracepoint { id: id.into() }, parts };
        if self.rings.is_empty() {
            let rings = Ring::open_all(&spec, ring_bytes)?;
            rings.iter().try_for_each(|ring| ring.event().set_filter(NOT_OURS))?;
            self.rings = rings;
            return Ok(());
        }
        let open = |ring: &Ring| {
            let event = PerfEvent::open(&spec, ring.cpu())?;
            event.set_filter(NOT_OURS)?;
            event.write_to(ring).map(|()| event)
        };
        self.others.extend(self.rings.iter().map(open).collect::<io::Result<Vec<_>>>()?);
        Ok(())
    }

    fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.rings.iter().map(Ring::event).chain(&self.others)
    }
}

fn decode(by_id: &FxHashMap<u16, Tracepoint>, sample: &Sample<'_>, cpu: u32) -> Option<Record> {
    let tracepoint = by_id.get(&u16::from_ne_bytes(*sample.raw.first_chunk()?))?;
    let event = Event {
        schema: Arc::clone(&tracepoint.schema),
        payload: tracepoint.format.encode(sample.raw)?,
        activity: Activity::default(),
        stack: sample.stack(),
    };
    Some(Record { time: sample.time, pid: sample.pid, tid: sample.tid, cpu, body: RecordKind::Event(Box::new(event)) })
}
