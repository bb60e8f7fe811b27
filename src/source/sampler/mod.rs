//! On-CPU samples and waits, from BPF or else from perf's own copy of the stack.

mod bpf;

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, anyhow};

use self::bpf::BpfSampler;
use crate::model::{Loss, Pid, Timestamp};
use crate::record::{Record, RecordKind, Sample, SampleCause};
use crate::source::perf_record::{self, PerfRecord};
use crate::sys::bpf::Filter;
use crate::sys::clock;
use crate::sys::perf::{EventSpec, PerfEvent, Ring, SampleParts, Trigger, online_cpus};

/// Every sample takes this much of perf's ring, however shallow its stack, so the ring is larger too.
const PERF_STACK_BYTES: u32 = 48 << 10;
const PERF_DEFAULT_BUFFER: usize = 16 << 20;
const PERF_PARTS: SampleParts =
    SampleParts { kernel_chain: true, user_chain: false, raw: false, stack_bytes: PERF_STACK_BYTES };
/// The share of the 256 MiB of default kernel buffers that samples may take.
const DEFAULT_TOTAL: usize = 128 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum SamplerKind {
    /// BPF where it loads, else perf
    Auto,
    /// Whole stacks of up to 512 KiB, filtered in the kernel
    Bpf,
    /// perf's fixed-size copy of the stack
    Perf,
}

pub struct SamplerOptions {
    pub kind: SamplerKind,
    /// `None` takes no CPU samples.
    pub period_ns: Option<u64>,
    pub with_waits: bool,
    pub buffer_bytes: Option<usize>,
    pub filter: Filter,
}

impl SamplerOptions {
    fn ring_bytes(&self, default: usize, cpu_count: usize) -> usize {
        self.buffer_bytes.unwrap_or(default.min(DEFAULT_TOTAL / cpu_count.max(1)))
    }
}

pub struct Sampler {
    method: Method,
    is_shedding: bool,
    /// Of perf's rings.
    overflowed: u64,
}

enum Method {
    None,
    Bpf(Box<BpfSampler>),
    Perf(Vec<Ring>),
}

/// Loads the BPF sampler and attaches it, without taking a sample.
pub fn probe_bpf() -> anyhow::Result<()> {
    let (period_ns, buffer_bytes) = (Some(1_000_000), Some(4096));
    let filter = Filter::default();
    BpfSampler::open(&SamplerOptions { kind: SamplerKind::Bpf, period_ns, with_waits: false, buffer_bytes, filter })
        .map(drop)
}

impl Sampler {
    /// Makes all ready, but takes no samples yet. Whatever is degraded goes into `notes`.
    pub fn open(options: &SamplerOptions, notes: &mut Vec<String>) -> anyhow::Result<Sampler> {
        let method = Method::choose(options, notes)?;
        let sampler = Sampler { method, is_shedding: false, overflowed: 0 };
        let default = if sampler.filters_in_kernel() { bpf::DEFAULT_BUFFER } else { PERF_DEFAULT_BUFFER };
        let asked = options.ring_bytes(default, sampler.rings().len());
        if let Some(ring) = sampler.rings().first().filter(|ring| ring.size() <= asked / 2) {
            notes.push(format!(
                "locked memory is short, so sample buffers were shrunk to {} KiB a CPU; raise `ulimit -l`",
                ring.size() >> 10
            ));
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
        self.clocks().try_for_each(PerfEvent::enable).context("cannot start the CPU clock")?;
        self.bpf().map_or(Ok(()), |sampler| sampler.start_waits(out))
    }

    pub fn stop(&mut self) {
        self.clocks().for_each(|clock| drop(clock.disable()));
        if let Some(sampler) = self.bpf() {
            sampler.programs.stop_timing_waits();
        }
    }

    pub fn sweep_waits(&mut self, now: Timestamp, out: &mut dyn FnMut(Record)) -> anyhow::Result<()> {
        self.bpf().map_or(Ok(()), |sampler| sampler.sweep(now, out))
    }

    pub fn want(&mut self, pid: Pid) -> anyhow::Result<()> {
        self.bpf().map_or(Ok(()), |sampler| sampler.programs.want_pid(pid))
    }

    pub fn forget(&mut self, pid: Pid) {
        self.bpf().inspect(|sampler| sampler.programs.forget_pid(pid));
    }

    pub fn resend_stacks(&mut self) {
        if let Some(sampler) = self.bpf() {
            sampler.programs.resend_stacks();
        }
    }

    pub fn set_shedding(&mut self, is_shedding: bool) {
        self.is_shedding = is_shedding;
        if let Some(sampler) = self.bpf() {
            sampler.programs.set_shedding(is_shedding);
        }
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings().iter().map(Ring::as_fd)
    }

    /// `is_wanted` does the filtering that perf cannot do in the kernel.
    pub fn drain(&mut self, is_wanted: &mut dyn FnMut(Pid) -> bool, out: &mut Vec<Record>) {
        let rings = match &mut self.method {
            Method::None => return,
            Method::Bpf(sampler) => return sampler.drain(out),
            Method::Perf(rings) => rings,
        };
        let (mut overflowed, mut shed) = (0, 0);
        for ring in rings.iter_mut() {
            let cpu = ring.cpu();
            ring.drain(|record| match perf_record::parse(record, &PERF_PARTS) {
                Some(PerfRecord::Sample(sample)) if sample.pid == Pid(0) || !is_wanted(sample.pid) => {}
                Some(PerfRecord::Sample(_)) if self.is_shedding => shed += 1,
                Some(PerfRecord::Sample(sample)) => {
                    let body = Sample { cause: SampleCause::OnCpu, stack: sample.stack() };
                    let body = RecordKind::Sample(Box::new(body));
                    out.push(Record { time: sample.time, pid: sample.pid, tid: sample.tid, cpu, body });
                }
                Some(PerfRecord::Lost(count)) => overflowed += count,
                _ => {}
            });
        }
        let total =
            rings.iter().map(|ring| ring.event().lost()).sum::<Option<u64>>().unwrap_or(self.overflowed + overflowed);
        out.extend(lost(Loss::SampleRingFull, total - std::mem::replace(&mut self.overflowed, total)));
        out.extend(lost(Loss::SamplesShed, shed));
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
            Method::Perf(rings) => rings,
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
    fn choose(options: &SamplerOptions, notes: &mut Vec<String>) -> anyhow::Result<Method> {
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
            let kib = PERF_STACK_BYTES >> 10;
            notes.push(format!("{error}. perf copies the stacks instead: that costs more, and cuts them at {kib} KiB"));
        }
        let spec =
            EventSpec { trigger: Trigger::CpuClock { period_ns: options.period_ns.unwrap_or(0) }, parts: PERF_PARTS };
        let bytes = options.ring_bytes(PERF_DEFAULT_BUFFER, online_cpus()?.len()).max(128 << 10);
        Ok(Method::Perf(Ring::open_all(&spec, bytes).context("cannot open the CPU clock")?))
    }
}

fn lost(loss: Loss, count: u64) -> Option<Record> {
    (count > 0).then(|| Record::about(Pid(0), clock::now(), RecordKind::Lost(loss, count)))
}
