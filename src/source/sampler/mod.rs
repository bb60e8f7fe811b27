//! On-CPU samples and waits, from BPF or else from perf's own copy of the stack.

mod bpf;
mod options;
mod perf;
mod throttling;

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, anyhow};

use self::bpf::BpfSampler;
pub use self::options::{SamplerKind, SamplerOptions};
use self::perf::PerfSampler;
use crate::model::{HostNote, Pid, Timestamp};
use crate::record::{Record, RecordKind};
use crate::sys::bpf::{AbortWatch, DyingThreads, Filter, KernelExit, LastObjects};
use crate::sys::clock;
use crate::sys::perf::{PerfEvent, Ring};

/// The source of CPU samples and waits.
pub struct Sampler {
    method: Method,
    is_started: bool,
}

/// The sampler that is in use.
enum Method {
    None,
    Bpf(Box<BpfSampler>),
    Perf(PerfSampler),
}

/// Loads the BPF sampler and attaches it, without taking a sample.
pub fn probe_bpf() -> anyhow::Result<()> {
    let options = SamplerOptions {
        kind: SamplerKind::Bpf,
        period_ns: Some(1_000_000),
        with_waits: false,
        takes_few_short_waits: false,
        buffer_bytes: Some(4096),
        filter: Filter::default(),
    };
    BpfSampler::open(&options).map(drop)
}

impl Sampler {
    /// Makes all ready, but takes no samples yet. Whatever is degraded goes into `notes`.
    pub fn open(options: &SamplerOptions, notes: &mut Vec<HostNote>) -> anyhow::Result<Sampler> {
        let method = Method::choose(options, notes)?;
        let sampler = Sampler { method, is_started: false };
        let default = if sampler.filters_in_kernel() { bpf::default_buffer(options) } else { perf::DEFAULT_BUFFER };
        let asked = options.ring_bytes(default, sampler.rings().len());
        if let Some(ring) = sampler.rings().first().filter(|ring| ring.size() <= asked / 2) {
            notes.push(HostNote::BuffersShrunk(ring.size() >> 10));
        }
        Ok(sampler)
    }

    pub fn name(&self) -> &'static str {
        match self.method {
            Method::None => "none",
            Method::Bpf(_) => "bpf",
            Method::Perf(_) => "perf",
        }
    }

    pub fn filters_in_kernel(&self) -> bool {
        matches!(self.method, Method::Bpf(_))
    }

    pub fn takes_waits(&self) -> bool {
        matches!(&self.method, Method::Bpf(sampler) if sampler.with_waits)
    }

    /// Threads that are already asleep are reported to `out`.
    pub fn start(&mut self, out: &mut dyn FnMut(Record)) -> anyhow::Result<()> {
        self.is_started = true;
        self.enable_clocks()?;
        self.bpf().map_or(Ok(()), |sampler| sampler.start_waits(out))
    }

    pub fn stop(&mut self) {
        self.is_started = false;
        for clock in self.clocks() {
            // It fails only for a clock that has stopped anyway.
            let _ = clock.disable();
        }
        if let Some(sampler) = self.bpf() {
            sampler.programs.stop_timing_waits();
        }
    }

    /// Samples a CPU that is new, or has been offline. Drain first: what its old ring holds is dropped.
    pub fn reopen_cpu(&mut self, cpu: u32) -> anyhow::Result<()> {
        match &mut self.method {
            Method::None => {}
            Method::Bpf(sampler) => sampler.reopen_cpu(cpu)?,
            Method::Perf(sampler) => sampler.reopen_cpu(cpu)?,
        }
        if self.is_started { self.enable_clocks() } else { Ok(()) }
    }

    fn enable_clocks(&self) -> anyhow::Result<()> {
        for clock in self.clocks() {
            clock.enable().context("cannot start the CPU clock")?;
        }
        Ok(())
    }

    pub fn sweep_waits(&mut self, now: Timestamp, out: &mut dyn FnMut(Record)) -> anyhow::Result<()> {
        self.bpf().map_or(Ok(()), |sampler| sampler.sweep(now, out))
    }

    pub fn want(&mut self, pid: Pid) -> anyhow::Result<()> {
        self.bpf().map_or(Ok(()), |sampler| sampler.programs.want_pid(pid))
    }

    pub fn forget(&mut self, pid: Pid) {
        if let Some(sampler) = self.bpf() {
            sampler.programs.forget_pid(pid);
        }
    }

    /// What the kernel has told so far of a target's end. `None` if this sampler cannot ask.
    pub fn take_exit(&mut self, pid: Pid, since: Timestamp) -> Option<KernelExit> {
        Some(self.bpf()?.programs.take_exit(pid, since).unwrap_or_default())
    }

    /// What a .NET target allocated last, if it has aborted.
    pub fn take_last_objects(&mut self, pid: Pid) -> Option<LastObjects> {
        self.bpf()?.programs.take_last_objects(pid)
    }

    pub fn abort_watch(&mut self) -> Option<AbortWatch> {
        self.bpf()?.programs.abort_watch()
    }

    pub fn dying_threads(&mut self) -> Option<DyingThreads> {
        self.bpf()?.programs.dying_threads()
    }

    pub fn resend_stacks(&mut self) {
        if let Some(sampler) = self.bpf() {
            sampler.programs.resend_stacks();
        }
    }

    pub fn set_shedding(&mut self, is_shedding: bool) {
        match &mut self.method {
            Method::None => {}
            Method::Bpf(sampler) => sampler.set_shedding(is_shedding),
            Method::Perf(sampler) => sampler.is_shedding = is_shedding,
        }
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings().iter().map(Ring::as_fd)
    }

    /// `is_wanted` does the filtering that perf cannot do in the kernel.
    pub fn drain(&mut self, is_wanted: &mut dyn FnMut(Pid) -> bool, out: &mut Vec<Record>) {
        let losses = match &mut self.method {
            Method::None => return,
            Method::Bpf(sampler) => sampler.drain(out),
            Method::Perf(sampler) => sampler.drain(is_wanted, out),
        };
        for (loss, count) in losses.into_iter().filter(|&(_, count)| count > 0) {
            out.push(Record::about(Pid(0), clock::now(), RecordKind::Lost(loss, count)));
        }
    }

    fn bpf(&mut self) -> Option<&mut BpfSampler> {
        match &mut self.method {
            Method::Bpf(sampler) => Some(sampler),
            _ => None,
        }
    }

    fn rings(&self) -> &[Ring] {
        match &self.method {
            Method::None => &[],
            Method::Bpf(sampler) => &sampler.rings,
            Method::Perf(sampler) => &sampler.rings,
        }
    }

    fn clocks(&self) -> Box<dyn Iterator<Item = &PerfEvent> + '_> {
        match &self.method {
            Method::Bpf(sampler) => Box::new(sampler.clocks.iter()),
            _ => Box::new(self.rings().iter().map(Ring::event)),
        }
    }
}

impl Method {
    fn choose(options: &SamplerOptions, notes: &mut Vec<HostNote>) -> anyhow::Result<Method> {
        const SEE_CHECK: &str = "`ucollect check` names the cause";
        if options.period_ns.is_none() && !options.with_waits {
            return Ok(Method::None);
        }
        if options.kind != SamplerKind::Perf {
            let error = match BpfSampler::open(options) {
                Ok(sampler) => return Ok(Method::Bpf(Box::new(sampler))),
                Err(error) => format!("the BPF sampler does not load: {error:#}"),
            };
            if options.with_waits {
                return Err(anyhow!("{error}\nfix: waits need BPF, but CPU samples do not; {SEE_CHECK}"));
            } else if options.kind == SamplerKind::Bpf {
                return Err(anyhow!("{error}\nfix: leave out --sampler, and perf will copy the stacks; {SEE_CHECK}"));
            }
            notes.push(HostNote::NoBpf(error, perf::STACK_BYTES >> 10));
        }
        Ok(Method::Perf(PerfSampler::open(options)?))
    }
}
