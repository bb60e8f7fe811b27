//! Loads the sampler in `bpf/`, and gives safe access to its maps and variables.

use std::io::{BufRead, BufReader};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, anyhow};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{ErrorKind, Iter, Link, MapCore, MapFlags, MapHandle, PrintLevel, RingBufferBuilder};
use procfs::Current;
use zerocopy::{FromBytes, IntoBytes};

use crate::model::{Loss, Pid, ThreadLayout, Timestamp};
use crate::sys::perf::{PerfEvent, Ring};

#[allow(clippy::undocumented_unsafe_blocks)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/sampler.skel.rs"));
}

/// The longest name that the kernel keeps for a task.
pub const TASK_NAME_BYTES: usize = 15;

/// The tasks that the kernel lets through, beyond those given to `want_pid`.
#[derive(Debug, Default, Clone)]
pub struct Filter {
    pub all: bool,
    pub names: Vec<String>,
    pub ancestor: Option<Pid>,
    pub cgroup_id: Option<u64>,
}

/// What the thread that aborted a runtime last had in hand.
pub struct LastObjects {
    /// The HRESULT of the exception that it had not caught, or zero.
    pub error_code: u32,
    /// Those before its allocation pointer.
    pub bytes: Vec<u8>,
}

/// How a process ended. `bpf/exits.h` is the other end.
#[derive(Debug, Default, Clone, Copy, FromBytes)]
#[repr(C)]
pub struct KernelExit {
    noted_at: u64,
    wait_status: i32,
    has_status: u32,
    /// The thread that took a signal which dumps core, or 0.
    pub fatal_thread: u32,
    pub is_oom_victim: u32,
}

impl KernelExit {
    /// As `wait` gives it. `None` until the kernel has come that far.
    pub fn wait_status(&self) -> Option<i32> {
        (self.has_status != 0).then_some(self.wait_status)
    }
}

/// Tells the sampler of the runtimes whose last objects it is to keep if they abort.
pub struct AbortWatch(MapHandle);

impl AbortWatch {
    pub fn add(&self, pid: Pid, layout: &ThreadLayout) {
        // The map evicts to make room, and without an entry the runtime's events may still tell.
        let _ = self.0.update(&pid.0.to_ne_bytes(), layout.as_bytes(), MapFlags::ANY);
    }
}

/// A .NET thread that takes a fatal signal. `bpf/fatal_signals.h` is the other end.
#[derive(Debug, Clone, Copy, FromBytes)]
#[repr(C)]
pub struct DyingThread {
    time: u64,
    pub ip: u64,
    pub sp: u64,
    pub pid: u32,
    _padding: u32,
}

impl DyingThread {
    pub fn time(&self) -> Timestamp {
        Timestamp(self.time)
    }
}

/// Where the sampler tells of those, for the runtimes of the [`AbortWatch`].
pub struct DyingThreads(MapHandle);

impl DyingThreads {
    /// Returns only if the kernel cannot be waited for.
    pub fn for_each(self, mut take: impl FnMut(DyingThread)) {
        let mut builder = RingBufferBuilder::new();
        let read = |bytes: &[u8]| {
            DyingThread::read_from_bytes(bytes).into_iter().for_each(&mut take);
            0
        };
        let Ok(ring) = builder.add(&self.0, read).map(drop).and_then(|()| builder.build()) else { return };
        while ring.poll(Duration::MAX).err().is_none_or(|error| error.kind() == ErrorKind::Interrupted) {}
    }
}

/// The loaded sampler.
pub struct Programs {
    links: Vec<Link>,
    _lasting_links: [Link; 2],
    skeleton: generated::SamplerSkel<'static>,
}

/// What libbpf had to say, kept for the error message.
static LOG: Mutex<String> = Mutex::new(String::new());

fn keep_log(_: PrintLevel, message: String) {
    LOG.lock().unwrap_or_else(PoisonError::into_inner).push_str(&message);
}

fn explain(error: libbpf_rs::Error) -> anyhow::Error {
    let log = std::mem::take(&mut *LOG.lock().unwrap_or_else(PoisonError::into_inner));
    if std::env::var_os("UCOLLECT_BPF_LOG").is_some() {
        eprintln!("{log}");
    }
    if log.contains("BEGIN PROG LOAD LOG") {
        let reason = log.lines().take_while(|line| !line.starts_with("processed ")).last().unwrap_or_default();
        return anyhow!("the kernel's verifier refused the program: {reason}");
    }
    if log.contains("kernel BTF") {
        return anyhow!("the kernel's BTF is missing from /sys/kernel/btf/vmlinux");
    }
    anyhow!("{error:#}")
}

/// For how many threads the kernel remembers what was sent of their stacks. Each takes 4 KiB.
fn mirrored_threads(cpu_count: usize, with_waits: bool) -> u32 {
    let running = cpu_count as u32 * 256;
    // Every thread waits, however idle it is.
    let all = || procfs::LoadAverage::current().map_or(0, |load| load.max);
    let waiting = if with_waits { (all() / 2 * 3).max(4096) } else { 0 };
    running.max(waiting).clamp(2048, 16_384)
}

impl Programs {
    /// `wait_budget` is how many short waits a CPU takes in 100 ms.
    pub fn load(filter: &Filter, with_waits: bool, wait_budget: u32, cpu_count: usize) -> anyhow::Result<Programs> {
        libbpf_rs::set_print(Some((PrintLevel::Warn, keep_log)));
        // The skeleton borrows this for as long as it lives. It is one pointer.
        let storage = Box::leak(Box::new(MaybeUninit::uninit()));
        let mut open = generated::SamplerSkelBuilder::default().open(storage).map_err(explain)?;

        let constants = open.maps.rodata_data.as_deref_mut().context("the sampler has no constants")?;
        constants.pid_namespace_inode = super::own_process::pid_namespace();
        constants.wait_budget = wait_budget;
        constants.want_all = filter.all;
        constants.want_by_name = !filter.names.is_empty();
        constants.ancestor_pid = filter.ancestor.unwrap_or_default().0;
        constants.cgroup_id = filter.cgroup_id.unwrap_or(0);
        open.maps.threads.set_max_entries(mirrored_threads(cpu_count, with_waits))?;
        open.maps.waits.set_max_entries(if with_waits { 65_536 } else { 1 })?;
        for program in [&mut open.progs.on_switch, &mut open.progs.on_wakeup, &mut open.progs.find_sleepers] {
            program.set_autoload(with_waits);
        }

        let skeleton = open.load().map_err(explain)?;
        for name in filter.names.iter().filter(|name| name.len() <= TASK_NAME_BYTES) {
            let mut key = [0; TASK_NAME_BYTES + 1];
            key[..name.len()].copy_from_slice(name.as_bytes());
            skeleton.maps.wanted_names.update(&key, &[1], MapFlags::ANY)?;
        }
        let programs = &skeleton.progs;
        let _lasting_links =
            [programs.on_exit.attach().map_err(explain)?, programs.on_signal.attach().map_err(explain)?];
        Ok(Programs { links: Vec::new(), _lasting_links, skeleton })
    }

    pub fn abort_watch(&self) -> Option<AbortWatch> {
        MapHandle::try_from(&self.skeleton.maps.runtimes).ok().map(AbortWatch)
    }

    pub fn dying_threads(&self) -> Option<DyingThreads> {
        MapHandle::try_from(&self.skeleton.maps.dying_threads).ok().map(DyingThreads)
    }

    /// For a runtime that has aborted and ended.
    pub fn take_last_objects(&self, pid: Pid) -> Option<LastObjects> {
        let (maps, key) = (&self.skeleton.maps, pid.0.to_ne_bytes());
        let _ = maps.runtimes.delete(&key);
        let bytes = maps.last_objects.lookup(&key, MapFlags::ANY).ok()??;
        let _ = maps.last_objects.delete(&key);
        let (error_code, bytes) = bytes.split_first_chunk()?;
        Some(LastObjects { error_code: u32::from_ne_bytes(*error_code), bytes: bytes.to_vec() })
    }

    /// What has been noted of the end of the process that has had this PID `since`.
    pub fn take_exit(&self, pid: Pid, since: Timestamp) -> Option<KernelExit> {
        let (exits, key) = (&self.skeleton.maps.exits, pid.0.to_ne_bytes());
        let bytes = exits.lookup(&key, MapFlags::ANY).ok()??;
        let _ = exits.delete(&key);
        KernelExit::read_from_bytes(&bytes).ok().filter(|exit| exit.noted_at >= since.0)
    }

    pub fn write_to(&self, ring: &Ring) -> anyhow::Result<()> {
        let fd = ring.as_fd().as_raw_fd();
        Ok(self.skeleton.maps.rings.update(&ring.cpu().to_ne_bytes(), &fd.to_ne_bytes(), MapFlags::ANY)?)
    }

    /// Takes a sample whenever `clock` fires, for as long as it stays open.
    pub fn sample_on(&self, clock: &PerfEvent) -> std::io::Result<()> {
        clock.run_program(self.skeleton.progs.on_cpu_clock.as_fd())
    }

    pub fn start_timing_waits(&mut self) -> anyhow::Result<()> {
        let programs = &self.skeleton.progs;
        self.links = vec![programs.on_wakeup.attach().map_err(explain)?, programs.on_switch.attach().map_err(explain)?];
        Ok(())
    }

    pub fn stop_timing_waits(&mut self) {
        self.links.clear();
    }

    /// Gives `take` a message for each thread whose wait has no stack yet, and began before `before`.
    /// They come a few dozen at a time, so that a thread's stack can be read before it wakes.
    pub fn find_sleepers(&mut self, before: Timestamp, mut take: impl FnMut(&[u8])) -> anyhow::Result<()> {
        self.write(|variables| &mut variables.sleepers_before, before.0);
        let link = self.skeleton.progs.find_sleepers.attach().map_err(explain)?;
        // The kernel fills eight pages with whole messages for each read.
        let mut messages = BufReader::with_capacity(8 * procfs::page_size() as usize, Iter::new(&link)?);
        while let batch @ [_, ..] = messages.fill_buf()? {
            take(batch);
            let length = batch.len();
            messages.consume(length);
        }
        Ok(())
    }

    pub fn want_pid(&self, pid: Pid) -> anyhow::Result<()> {
        Ok(self.skeleton.maps.wanted_pids.update(&pid.0.to_ne_bytes(), &[1], MapFlags::ANY)?)
    }

    pub fn forget_pid(&self, pid: Pid) {
        let _ = self.skeleton.maps.wanted_pids.delete(&pid.0.to_ne_bytes());
    }

    /// Makes every thread send its whole stack once more.
    pub fn resend_stacks(&mut self) {
        let epoch = self.read(|variables| &variables.epoch);
        self.write(|variables| &mut variables.epoch, epoch.wrapping_add(1));
    }

    pub fn set_shedding(&mut self, is_shedding: bool) {
        self.write(|variables| &mut variables.is_shedding, is_shedding);
    }

    /// Whether any wait has gone without a stack since the last call.
    pub fn take_skipped_waits(&mut self) -> bool {
        let has_skipped = self.read(|variables| &variables.has_skipped_waits);
        self.write(|variables| &mut variables.has_skipped_waits, false);
        has_skipped
    }

    /// The samples and waits lost so far.
    pub fn losses(&self) -> [(Loss, u64); 4] {
        [
            (Loss::SampleRingFull, self.read(|variables| &variables.lost_samples.ring_full)),
            (Loss::SamplesShed, self.read(|variables| &variables.lost_samples.shed)),
            (Loss::WaitRingFull, self.read(|variables| &variables.lost_waits.ring_full)),
            (Loss::WaitsShed, self.read(|variables| &variables.lost_waits.shed)),
        ]
    }

    fn read<T: Copy + Default>(&self, field: impl FnOnce(&generated::types::bss) -> &T) -> T {
        let Some(variables) = self.skeleton.maps.bss_data.as_deref() else { return T::default() };
        // SAFETY: the pointer comes from a live reference. The read is volatile since the kernel writes there too.
        unsafe { std::ptr::read_volatile(field(variables)) }
    }

    fn write<T: Copy>(&mut self, field: impl FnOnce(&mut generated::types::bss) -> &mut T, value: T) {
        if let Some(variables) = self.skeleton.maps.bss_data.as_deref_mut() {
            // SAFETY: the pointer comes from a live reference. The write is volatile since only the kernel reads it.
            unsafe { std::ptr::write_volatile(field(variables), value) }
        }
    }
}
