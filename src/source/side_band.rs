//! perf's records of forks, execs, exits and new mappings, for every process that we can see.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use perf_event_open_sys::bindings as abi;

use crate::model::{FileOffset, Pid, Tid, Timestamp};
use crate::source::perf_record::Fields;
use crate::sys::clock;
use crate::sys::perf::{EventSpec, Ring, SampleParts, Trigger, cpus_to_reopen, online_cpus};

const RING_BYTES: usize = 1 << 20;
const TOTAL_BYTES: usize = 32 << 20;
/// A ring with less room than this has probably refused a record.
const FULL_MARGIN: usize = 512;

/// One thing that happened to a process, a thread or the kernel's code.
#[derive(Debug, PartialEq)]
pub struct SideBandRecord {
    pub time: Timestamp,
    pub pid: Pid,
    pub tid: Tid,
    pub change: Change,
}

/// What a [`SideBandRecord`] tells of.
#[derive(Debug, PartialEq)]
pub enum Change {
    Forked {
        parent: Pid,
        parent_thread: Tid,
    },
    Named {
        name: String,
        is_exec: bool,
    },
    Exited,
    Mapped(MapEntry),
    KernelCode {
        start: u64,
        size: u64,
        name: String,
        is_unloaded: bool,
    },
    /// This many records were lost, from this time on.
    Lost(u64),
}

/// An executable mapping, as perf or `/proc/PID/maps` tells of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MapEntry {
    pub range: Range<u64>,
    pub offset: FileOffset,
    pub device: u64,
    pub inode: u64,
    pub path: Vec<u8>,
}

/// One CPU's ring.
struct Cpu {
    ring: Ring,
    last_time: Timestamp,
    /// A loss was reported on seeing the ring full, ahead of the kernel's own count.
    has_reported_loss: bool,
}

/// The side-band rings of all CPUs.
pub struct SideBand {
    cpus: Vec<Cpu>,
    /// Notices that are newer than the last drain's start: an older one may still be in another CPU's ring.
    held: Vec<SideBandRecord>,
    /// When the last record was made, whether or not it was of a process that we can see.
    newest: Timestamp,
}

impl SideBand {
    pub fn start() -> io::Result<SideBand> {
        let spec = EventSpec { trigger: Trigger::SideBand, parts: SampleParts::default() };
        let rings = Ring::open_all(&spec, RING_BYTES.min(TOTAL_BYTES / online_cpus()?.len().max(1)))?;
        rings.iter().try_for_each(|ring| ring.event().enable())?;
        let cpu = |ring| Cpu { ring, last_time: clock::now(), has_reported_loss: false };
        Ok(SideBand { cpus: rings.into_iter().map(cpu).collect(), held: Vec::new(), newest: Timestamp(0) })
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus.iter().map(|cpu| cpu.ring.as_fd())
    }

    /// The CPUs that are new, or have been offline, which ends their events.
    pub fn cpus_to_reopen(&self) -> Vec<u32> {
        cpus_to_reopen(self.cpus.iter().map(|cpu| &cpu.ring))
    }

    /// What happened there since `missed_from` is reported as lost.
    pub fn reopen_cpu(&mut self, cpu: u32, missed_from: Timestamp) -> io::Result<()> {
        let ring = self.cpus.first().ok_or(io::ErrorKind::NotFound)?.ring.open_like(cpu)?;
        ring.event().enable()?;
        self.cpus.retain(|old| old.ring.cpu() != cpu);
        self.cpus.push(Cpu { ring, last_time: clock::now(), has_reported_loss: false });
        self.held.push(SideBandRecord { time: missed_from, pid: Pid(0), tid: Tid(0), change: Change::Lost(0) });
        Ok(())
    }

    pub fn newest(&self) -> Timestamp {
        self.newest
    }

    /// Returns the notices up to now, in order.
    pub fn drain(&mut self) -> Vec<SideBandRecord> {
        let start = clock::now();
        let mut notices = std::mem::take(&mut self.held);
        for Cpu { ring, last_time, has_reported_loss } in &mut self.cpus {
            let lost = |time, count| SideBandRecord { time, pid: Pid(0), tid: Tid(0), change: Change::Lost(count) };
            let mut bytes = 0;
            ring.drain(|record| {
                bytes += record.len();
                self.newest = self.newest.max(time_of(record).unwrap_or_default());
                match parse(record) {
                    Some(SideBandRecord { change: Change::Lost(count), .. }) => {
                        let count = count.saturating_sub(std::mem::take(has_reported_loss).into());
                        notices.push(lost(*last_time, count));
                    }
                    Some(notice) => {
                        *last_time = notice.time;
                        notices.push(notice);
                    }
                    None => {}
                }
            });
            // The kernel tells of a loss only with its next record, which may never come.
            if bytes + FULL_MARGIN > ring.size() {
                notices.push(lost(*last_time, 1));
                *has_reported_loss = true;
            }
        }
        notices.sort_by_key(|notice| notice.time);
        self.held = notices.split_off(notices.partition_point(|notice| notice.time <= start));
        notices
    }
}

fn time_of(record: &[u8]) -> Option<Timestamp> {
    Some(Timestamp(u64::from_ne_bytes(*record.last_chunk()?)))
}

/// Returns `None` for a record of no interest, or of a process outside our PID namespace.
pub fn parse(record: &[u8]) -> Option<SideBandRecord> {
    let (kind, misc, mut fields) = Fields::of_record(record)?;
    let time = time_of(record)?;
    let until_nul = |rest: &[u8]| rest.split(|&byte| byte == 0).next().unwrap_or_default().to_vec();
    let text = |rest: &[u8]| String::from_utf8_lossy(&until_nul(rest)).into_owned();
    let of_kernel = |change| Some(SideBandRecord { time, pid: Pid(0), tid: Tid(0), change });
    let (pid, tid, change) = match kind {
        abi::PERF_RECORD_LOST => return of_kernel(Change::Lost(fields.skip(8)?.u64()?)),
        abi::PERF_RECORD_KSYMBOL => {
            let (start, size, flags) = (fields.u64()?, fields.u32()?.into(), fields.u32()? >> 16);
            return of_kernel(Change::KernelCode { start, size, name: text(fields.0), is_unloaded: flags & 1 != 0 });
        }
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
            let (pid, parent, tid, parent_thread) =
                (fields.u32()?, Pid(fields.u32()?), fields.u32()?, Tid(fields.u32()?));
            (
                pid,
                tid,
                if kind == abi::PERF_RECORD_FORK { Change::Forked { parent, parent_thread } } else { Change::Exited },
            )
        }
        abi::PERF_RECORD_COMM => {
            let is_exec = misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
            (fields.u32()?, fields.u32()?, Change::Named { name: text(fields.0), is_exec })
        }
        abi::PERF_RECORD_MMAP2 => {
            let (pid, tid, start, length) = (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?);
            let (range, offset) = (start..start.checked_add(length)?, FileOffset(fields.u64()?));
            let (device, inode) = (libc::makedev(fields.u32()?, fields.u32()?), fields.u64()?);
            let path = until_nul(fields.skip(16)?.0);
            (pid, tid, Change::Mapped(MapEntry { range, offset, device, inode, path }))
        }
        _ => return None,
    };
    (pid as i32 > 0).then_some(SideBandRecord { time, pid: Pid(pid), tid: Tid(tid), change })
}
