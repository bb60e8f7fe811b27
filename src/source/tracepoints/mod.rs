//! Kernel tracepoints and other programs' user events, with their fields and stacks: `--perf-events`.

pub mod format;
mod names;
mod resolve;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::{anyhow, bail};
use rustc_hash::FxHashMap;

use super::perf_record::{self, PerfRecord, Sample};
use crate::model::{Activity, Loss, Pid};
use crate::process::{Body, Event, Record};
use crate::sys::perf::{EventSpec, PerfEvent, Ring, SampleParts, Trigger};
use crate::sys::{clock, tracefs};
pub use resolve::{ResolveError, Tracepoint};

/// Shells, interpreters and .NET's threads stay within this. Each event takes all of it from the ring.
const STACK_BYTES: u32 = 32 << 10;

/// Our own system calls would cause events, whose handling would cause more. Interrupts that land on one
/// of our threads are not its doing, and are kept: the mask is that of hard and soft interrupts and NMIs.
const NOT_OURS: &std::ffi::CStr = c"!(COMM ~ \"ucollect*\") || common_flags & 0x58";

fn parts() -> SampleParts {
    SampleParts { kernel_chain: true, raw: true, stack_bytes: STACK_BYTES, ..SampleParts::default() }
}

#[derive(Default)]
pub struct Tracepoints {
    by_id: FxHashMap<u16, Tracepoint>,
    /// One for each CPU. They belong to the first tracepoint, and the others write to them.
    rings: Vec<Ring>,
    others: Vec<PerfEvent>,
    /// What the user has yet to be told.
    notes: Vec<String>,
}

impl Tracepoints {
    /// Each of `specs` is a comma list of `system:event`, in which `*` and `?` are wildcards.
    pub fn resolve(specs: &[String]) -> Result<Vec<Tracepoint>, ResolveError> {
        resolve::resolve(specs)
    }

    /// They start disabled. An empty list gives a source with nothing in it.
    pub fn open(list: Vec<Tracepoint>, buffer_bytes_per_cpu: usize) -> anyhow::Result<Tracepoints> {
        let mut source = Tracepoints::default();
        let (count, mut refused) = (list.len(), Vec::new());
        for tracepoint in list {
            let name = &tracepoint.name;
            match source.add(tracepoint.format.id, buffer_bytes_per_cpu) {
                Ok(()) => drop(source.by_id.insert(tracepoint.format.id, tracepoint)),
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => bail!(
                    "{count} tracepoints need a file descriptor each on every CPU, and the limit is too low\n\
                     fix: choose fewer, or raise it with `ulimit -n {}`",
                    count * source.rings.len().max(1) + 4096
                ),
                // An error with no number has its own advice.
                Err(error) if error.raw_os_error().is_none() => return Err(error.into()),
                Err(error) if tracepoint.is_required || refused.len() + 1 == count => {
                    return Err(anyhow!(
                        "the kernel will not record {name}: {error}\nfix: leave it out, or see `ucollect check`"
                    ));
                }
                Err(_) => refused.push(tracepoint.name),
            }
        }
        if !refused.is_empty() {
            source.notes.push(format!("the kernel will not record these tracepoints: {}", refused.join(", ")));
        }
        Ok(source)
    }

    fn add(&mut self, id: u16, buffer_bytes: usize) -> io::Result<()> {
        let spec = EventSpec { trigger: Trigger::Tracepoint { id: id.into() }, parts: parts() };
        if self.rings.is_empty() {
            // A ring has to hold a few events, however small a buffer was asked for.
            let rings = Ring::open_all(&spec, buffer_bytes.max(8 * STACK_BYTES as usize))?;
            rings.iter().try_for_each(|ring| tracefs::set_filter(ring.as_fd(), NOT_OURS))?;
            self.rings = rings;
            return Ok(());
        }
        let open = |ring: &Ring| {
            let event = PerfEvent::open(&spec, ring.cpu())?;
            tracefs::set_filter(event.as_fd(), NOT_OURS)?;
            event.write_to(ring).map(|()| event)
        };
        self.others.extend(self.rings.iter().map(open).collect::<io::Result<Vec<_>>>()?);
        Ok(())
    }

    pub fn enable(&self) -> io::Result<()> {
        self.events().try_for_each(PerfEvent::enable)
    }

    pub fn disable(&self) -> io::Result<()> {
        self.events().try_for_each(PerfEvent::disable)
    }

    fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.rings.iter().map(Ring::event).chain(&self.others)
    }

    /// One is readable when its ring is filling up. Drain on a timer as well.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(AsFd::as_fd)
    }

    /// Moves the waiting events of wanted processes to the end of `out`.
    pub fn drain(&mut self, wanted: &mut dyn FnMut(Pid) -> bool, out: &mut Vec<Record>) {
        let (mut lost, mut malformed) = (0, 0);
        for ring in &mut self.rings {
            let cpu = ring.cpu();
            ring.drain(|bytes| match perf_record::parse(bytes, &parts()) {
                Some(PerfRecord::Sample(sample)) if wanted(sample.pid) => match decode(&self.by_id, &sample, cpu) {
                    Some(record) => out.push(record),
                    None => malformed += 1,
                },
                Some(PerfRecord::Lost(count)) => lost += count,
                Some(PerfRecord::Sample(_) | PerfRecord::Throttled | PerfRecord::Other) => {}
                None => malformed += 1,
            });
        }
        let losses = [(Loss::EventRingFull, lost), (Loss::Malformed, malformed)].into_iter();
        let losses = losses.filter(|&(_, count)| count > 0).map(|(loss, count)| Body::Lost(loss, count));
        out.extend(
            losses.chain(self.notes.drain(..).map(Body::Note)).map(|body| Record::about(Pid(0), clock::now(), body)),
        );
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
    Some(Record { time: sample.time, pid: sample.pid, tid: sample.tid, cpu, body: Body::Event(Box::new(event)) })
}
