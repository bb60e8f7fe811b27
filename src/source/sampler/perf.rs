//! Samples with perf's own copy of the stack, for a kernel that does not take the BPF program.

use anyhow::Context;

use super::options::SamplerOptions;
use super::throttling::Throttling;
use crate::model::{Loss, Pid};
use crate::record::{Record, RecordKind, Sample, SampleCause};
use crate::source::perf_record::{self, PerfRecord};
use crate::sys::perf::{EventSpec, Ring, SampleParts, Trigger, online_cpus};

/// Every sample takes this much of perf's ring, however shallow its stack, so the ring is larger too.
pub const STACK_BYTES: u32 = 48 << 10;
pub const DEFAULT_BUFFER: usize = 16 << 20;
const SMALLEST_BUFFER: usize = 128 << 10;
const PARTS: SampleParts = SampleParts { kernel_chain: true, user_chain: false, raw: false, stack_bytes: STACK_BYTES };

/// A CPU clock for each CPU, which writes to its own ring.
pub struct PerfSampler {
    pub rings: Vec<Ring>,
    pub is_shedding: bool,
    throttling: Throttling,
    /// The samples that these rings are known to have refused.
    overflowed: u64,
}

impl PerfSampler {
    pub fn open(options: &SamplerOptions) -> anyhow::Result<PerfSampler> {
        let period_ns = options.period_ns.unwrap_or(0);
        let spec = EventSpec { trigger: Trigger::CpuClock { period_ns }, parts: PARTS };
        let bytes = options.ring_bytes(DEFAULT_BUFFER, online_cpus()?.len()).max(SMALLEST_BUFFER);
        let rings = Ring::open_all(&spec, bytes).context("cannot open the CPU clock")?;
        Ok(PerfSampler { rings, is_shedding: false, throttling: Throttling::new(period_ns), overflowed: 0 })
    }

    pub fn reopen_cpu(&mut self, cpu: u32) -> anyhow::Result<()> {
        let ring = self.rings.first().context("no CPU is sampled")?.open_like(cpu)?;
        for old in self.rings.extract_if(.., |old| old.cpu() == cpu) {
            self.overflowed = self.overflowed.saturating_sub(old.event().lost().unwrap_or(0));
        }
        self.rings.push(ring);
        Ok(())
    }

    /// `is_wanted` does the filtering that perf cannot do in the kernel. Returns the new losses.
    pub fn drain(&mut self, is_wanted: &mut dyn FnMut(Pid) -> bool, out: &mut Vec<Record>) -> Vec<(Loss, u64)> {
        let mut announced = 0;
        let mut shed = 0;
        for ring in &mut self.rings {
            let cpu = ring.cpu();
            ring.drain(|record| match perf_record::parse(record, &PARTS) {
                Some(PerfRecord::Sample(sample)) if sample.pid != Pid(0) && is_wanted(sample.pid) => {
                    self.throttling.see_target_sample(cpu);
                    if self.is_shedding {
                        shed += 1;
                    } else {
                        let body =
                            RecordKind::Sample(Box::new(Sample { cause: SampleCause::OnCpu, stack: sample.stack() }));
                        out.push(Record { time: sample.time, pid: sample.pid, tid: sample.tid, cpu, body });
                    }
                }
                Some(PerfRecord::Lost(count)) => announced += count,
                Some(PerfRecord::Throttled(time)) => self.throttling.pause(cpu, time),
                Some(PerfRecord::Unthrottled(time)) => self.throttling.resume(cpu, time),
                _ => {}
            });
        }
        let counted = self.rings.iter().map(|ring| ring.event().lost()).sum::<Option<u64>>();
        let overflowed = counted.map_or(announced, |total| total.saturating_sub(self.overflowed));
        self.overflowed += overflowed;
        vec![
            (Loss::SampleRingFull, overflowed),
            (Loss::SamplesShed, shed),
            (Loss::SamplesThrottled, self.throttling.take_lost()),
        ]
    }
}
