//! perf events and their rings. Decoding the records is the job of `source::perf_record`.

use std::ffi::{CStr, c_void};
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::model::arch;

/// What makes an event write a record.
#[derive(Debug, Clone, Copy)]
pub enum Trigger {
    /// Mappings, names, forks, exits and kernel symbols.
    SideBand,
    CpuClock {
        period_ns: u64,
    },
    /// Whatever a BPF program writes.
    BpfOutput,
    Tracepoint {
        id: u64,
    },
}

/// The parts of a sample beyond its process, thread and time.
#[derive(Debug, Default, Clone, Copy)]
pub struct SampleParts {
    pub kernel_chain: bool,
    /// The user-mode frames that frame pointers lead to.
    pub user_chain: bool,
    /// A tracepoint's fields, or what a BPF program wrote.
    pub raw: bool,
    /// How much of the user stack to copy, with the registers. Every sample takes this much of the ring.
    pub stack_bytes: u32,
}

/// All that is asked of the kernel for one event.
#[derive(Debug, Clone, Copy)]
pub struct EventSpec {
    pub trigger: Trigger,
    pub parts: SampleParts,
}

impl EventSpec {
    fn wake_at_bytes(&self, ring_bytes: usize) -> u32 {
        if matches!(self.trigger, Trigger::SideBand) { 1 } else { ring_bytes as u32 / 4 }
    }

    fn attributes(&self, wake_at_bytes: u32) -> perf_event_attr {
        let mut attr = perf_event_attr { size: size_of::<perf_event_attr>() as u32, ..Default::default() };
        let (kind, config, period) = match self.trigger {
            Trigger::SideBand => (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into(), 1),
            Trigger::CpuClock { period_ns } => {
                (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK.into(), period_ns)
            }
            Trigger::BpfOutput => (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_BPF_OUTPUT.into(), 1),
            Trigger::Tracepoint { id } => (abi::PERF_TYPE_TRACEPOINT, id, 1),
        };
        attr.type_ = kind;
        attr.config = config;
        attr.__bindgen_anon_1.sample_period = period;
        attr.__bindgen_anon_2.wakeup_watermark = wake_at_bytes;
        attr.clockid = libc::CLOCK_MONOTONIC;
        attr.set_use_clockid(1);
        attr.set_watermark(1);
        attr.set_disabled(1);

        let SampleParts { kernel_chain, user_chain, raw, stack_bytes } = self.parts;
        let wanted = [
            // A BPF program stamps its records itself.
            (!matches!(self.trigger, Trigger::BpfOutput), abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME),
            // Without a period, a tracepoint that passes a count fires once for each unit of it.
            (raw && matches!(self.trigger, Trigger::Tracepoint { .. }), abi::PERF_SAMPLE_PERIOD),
            (kernel_chain || user_chain, abi::PERF_SAMPLE_CALLCHAIN),
            (raw, abi::PERF_SAMPLE_RAW),
            (stack_bytes > 0, abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER),
        ];
        attr.sample_type = wanted.iter().filter(|(on, _)| *on).fold(0, |all, (_, bits)| all | u64::from(*bits));
        attr.set_exclude_callchain_kernel((!kernel_chain).into());
        attr.set_exclude_callchain_user((!user_chain).into());
        if stack_bytes > 0 {
            attr.sample_regs_user = arch::PERF_REGISTER_MASK;
            attr.sample_stack_user = stack_bytes;
        }
        attr.set_exclude_idle(matches!(self.trigger, Trigger::CpuClock { .. }).into());
        if matches!(self.trigger, Trigger::SideBand) {
            attr.set_sample_id_all(1);
            attr.set_mmap(1);
            attr.set_mmap2(1);
            attr.set_comm(1);
            attr.set_comm_exec(1);
            attr.set_task(1);
            attr.set_ksymbol(1);
        }
        attr
    }
}

/// One event on one CPU, for every process. It starts disabled.
#[derive(Debug)]
pub struct PerfEvent(OwnedFd);

impl PerfEvent {
    /// Opens an event that has no ring of its own.
    pub fn open(spec: &EventSpec, cpu: u32) -> io::Result<PerfEvent> {
        PerfEvent::open_waking(spec, cpu, 0)
    }

    fn open_waking(spec: &EventSpec, cpu: u32, wake_at_bytes: u32) -> io::Result<PerfEvent> {
        let mut attr = spec.attributes(wake_at_bytes);
        let mut open = |read_format: u64| {
            attr.read_format = read_format | u64::from(abi::PERF_FORMAT_TOTAL_TIME_ENABLED);
            // SAFETY: `attr` is a live structure that states its own size, and the kernel does not keep the pointer.
            Errno::result(unsafe { perf_event_open(&mut attr, -1, cpu as i32, -1, abi::PERF_FLAG_FD_CLOEXEC.into()) })
        };
        let fd = open(abi::PERF_FORMAT_LOST.into())
            .or_else(|error| if error == Errno::EINVAL { open(0) } else { Err(error) })?;
        // SAFETY: the call succeeded, so `fd` is a new descriptor that nothing else owns.
        Ok(PerfEvent(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is an open perf event, and the request takes no pointer.
        Ok(Errno::result(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)?)
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is an open perf event, and the request takes no pointer.
        Ok(Errno::result(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)?)
    }

    /// How many of its records have found the ring full; `None` before Linux 6.0. A ring tells of a loss
    /// only with its next record, which may never come.
    pub fn lost(&self) -> Option<u64> {
        self.read_counts().get(2).copied()
    }

    /// Whether an enabled event has stopped for good, as all do on a CPU that goes offline, even once that is back.
    pub fn is_dead(&self) -> bool {
        let time_enabled = || self.read_counts().get(1).copied();
        let before = time_enabled();
        before == time_enabled()
    }

    /// The count of events, the nanoseconds enabled, and the records lost if the kernel counts those.
    fn read_counts(&self) -> Vec<u64> {
        let mut words = [[0; 8]; 3];
        let size = nix::unistd::read(&self.0, words.as_flattened_mut()).unwrap_or(0);
        words[..size / 8].iter().copied().map(u64::from_ne_bytes).collect()
    }

    /// Has the kernel drop the records of a tracepoint that do not match an expression on its fields.
    pub fn set_filter(&self, filter: &CStr) -> io::Result<()> {
        // SAFETY: the descriptor is an open perf event. The kernel only reads the text, and does not keep the pointer.
        Ok(Errno::result(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) }).map(drop)?)
    }

    /// Runs a BPF program in place of writing each sample.
    pub fn run_program(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: both descriptors are open, and the request takes no pointer.
        Ok(Errno::result(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)?)
    }

    /// Sends this event's records to a ring of the same CPU.
    pub fn write_to(&self, ring: &Ring) -> io::Result<()> {
        // SAFETY: both descriptors are open perf events, and the request takes no pointer.
        Ok(Errno::result(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring.as_fd().as_raw_fd()) }).map(drop)?)
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// An event with the ring that its records arrive in.
#[derive(Debug)]
pub struct Ring {
    event: PerfEvent,
    spec: EventSpec,
    cpu: u32,
    /// The control page, followed by `size` bytes of records.
    base: NonNull<c_void>,
    size: usize,
    /// Holds a record that wraps round the end of the ring.
    joined: Vec<u8>,
}

// SAFETY: the mapping belongs to this value alone, and is not tied to the thread that made it.
unsafe impl Send for Ring {}

const SMALLEST_RING: usize = 64 << 10;

impl Ring {
    /// Opens a ring on every online CPU. If locked memory is short, they are smaller than `bytes`.
    ///
    /// A ring polls as readable when it is a quarter full; a side-band ring, on every record.
    pub fn open_all(spec: &EventSpec, bytes: usize) -> io::Result<Vec<Ring>> {
        let cpus = online_cpus()?;
        let mut size = 1 << bytes.max(page_size()).ilog2();
        let mut must_share = false;
        loop {
            let events = cpus.iter().map(|&cpu| PerfEvent::open_waking(spec, cpu, spec.wake_at_bytes(size)));
            let events = events.collect::<io::Result<Vec<PerfEvent>>>()?;
            match events.into_iter().zip(&cpus).map(|(event, &cpu)| Ring::map(event, spec, cpu, size)).collect() {
                Err(Errno::EPERM | Errno::ENOMEM) if size > SMALLEST_RING => {
                    size /= 2;
                    must_share = true;
                }
                // These fit, but the recording's other rings need room too.
                Ok(_) if must_share && size > SMALLEST_RING => {
                    size = (size / 4).max(SMALLEST_RING);
                    must_share = false;
                }
                Err(Errno::EPERM) => {
                    return Err(io::Error::other(format!(
                        "the limit on locked memory leaves no room for the kernel's buffers\n\
                         fix: raise it with `ulimit -l {}`, or grant CAP_IPC_LOCK",
                        cpus.len() * (bytes + (2 << 20)) / 1024
                    )));
                }
                result => return Ok(result?),
            }
        }
    }

    /// Opens a ring on one CPU.
    pub fn open(spec: &EventSpec, cpu: u32, bytes: usize) -> io::Result<Ring> {
        let size = 1 << bytes.max(page_size()).ilog2();
        Ok(Ring::map(PerfEvent::open_waking(spec, cpu, spec.wake_at_bytes(size))?, spec, cpu, size)?)
    }

    /// Opens a ring of the same kind and size on any CPU.
    pub fn open_like(&self, cpu: u32) -> io::Result<Ring> {
        Ring::open(&self.spec, cpu, self.size)
    }

    fn map(event: PerfEvent, spec: &EventSpec, cpu: u32, size: usize) -> Result<Ring, Errno> {
        let length = NonZeroUsize::new(page_size() + size).ok_or(Errno::EINVAL)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so no memory that is in use is replaced.
        let base = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, &event, 0) }?;
        Ok(Ring { event, spec: *spec, cpu, base, size, joined: Vec::new() })
    }

    pub fn event(&self) -> &PerfEvent {
        &self.event
    }

    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Hands over each waiting record, its 8-byte header included, and then frees its space.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) {
        let head = self.control(std::mem::offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let tail_offset = std::mem::offset_of!(perf_event_mmap_page, data_tail);
        let mut tail = self.control(tail_offset).load(Ordering::Relaxed);
        let mut joined = std::mem::take(&mut self.joined);
        while head - tail >= 8 {
            // Records are aligned to 8 bytes, so a header never wraps.
            let header = self.unread(tail, 8);
            let length = usize::from(u16::from_ne_bytes([header[6], header[7]]));
            if length < 8 || length as u64 > head - tail {
                break;
            }
            let first = self.unread(tail, length);
            if first.len() == length {
                each(first);
            } else {
                joined.clear();
                joined.extend_from_slice(first);
                joined.extend_from_slice(self.unread(tail + first.len() as u64, length - first.len()));
                each(&joined);
            }
            tail += length as u64;
        }
        self.joined = joined;
        self.control(tail_offset).store(head, Ordering::Release);
    }

    /// Up to `length` bytes from `position`, which the caller keeps between the tail and the head.
    fn unread(&self, position: u64, length: usize) -> &[u8] {
        let start = position as usize & (self.size - 1);
        let first = self.base.as_ptr().cast::<u8>().wrapping_add(page_size() + start);
        // SAFETY: the range lies inside the mapping, and the kernel leaves it alone until the tail has passed it.
        unsafe { std::slice::from_raw_parts(first, length.min(self.size - start)) }
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: `offset` is that of an aligned 64-bit field of the control page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.base.as_ptr().wrapping_byte_add(offset).cast()) }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping that `map` made, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.base, page_size() + self.size) };
    }
}

fn page_size() -> usize {
    static SIZE: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| procfs::page_size() as usize);
    *SIZE
}

/// How many kernel and user frames together a call chain can have.
pub fn max_chain_frames() -> usize {
    const DEFAULT: usize = 127;
    // The setting cannot change while any event takes chains.
    static LIMIT: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
        let text = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_stack").unwrap_or_default();
        text.trim().parse().unwrap_or(DEFAULT)
    });
    *LIMIT
}

/// The online CPUs that none of these enabled rings serves: those that are new, or have been offline.
pub fn cpus_to_reopen<'a>(rings: impl Iterator<Item = &'a Ring>) -> Vec<u32> {
    let served: Vec<u32> = rings.filter(|ring| !ring.event.is_dead()).map(Ring::cpu).collect();
    online_cpus().unwrap_or_default().into_iter().filter(|cpu| !served.contains(cpu)).collect()
}

/// The numbers of the online CPUs, in order. They can have gaps.
pub fn online_cpus() -> io::Result<Vec<u32>> {
    // /proc/stat serves where /sys is not mounted.
    let Ok(list) = std::fs::read_to_string("/sys/devices/system/cpu/online") else {
        let stat = std::fs::read_to_string("/proc/stat")?;
        return Ok(stat.lines().filter_map(|line| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok()).collect());
    };
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().map_err(io::Error::other)?..=last.parse().map_err(io::Error::other)?);
    }
    Ok(cpus)
}
