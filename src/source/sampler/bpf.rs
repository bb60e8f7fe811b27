//! Samples and waits from the BPF program, which sends only the chunks of a stack that changed.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::Context;

use super::{SamplerOptions, lost};
use crate::model::{Loss, Tid, Timestamp};
use crate::record::{Message, MessageBuffer, Record};
use crate::source::perf_record::{self, Fields};
use crate::sys::bpf::Programs;
use crate::sys::clock;
use crate::sys::perf::{EventSpec, PerfEvent, Ring, SampleParts, Trigger, online_cpus};

pub const DEFAULT_BUFFER: usize = 2 << 20;
/// A wait without a stack that has lasted this long is likely to last while we fetch one.
const LASTING_WAIT: Duration = Duration::from_millis(10);
const MAX_SLEEPER_BYTES: usize = 2 << 20;

pub struct BpfSampler {
    pub programs: Programs,
    pub rings: Vec<Ring>,
    pub clocks: Vec<PerfEvent>,
    pub with_waits: bool,
    parcel: MessageBuffer,
    /// Threads may be in a wait that has no stack.
    is_sweep_due: bool,
    reported_losses: [u64; 2],
}

impl BpfSampler {
    pub fn open(options: &SamplerOptions) -> anyhow::Result<BpfSampler> {
        let cpus = online_cpus()?;
        let programs = Programs::load(&options.filter, options.with_waits, cpus.len())?;
        let output = EventSpec { trigger: Trigger::BpfOutput, parts: SampleParts { raw: true, ..Default::default() } };
        let rings = Ring::open_all(&output, options.ring_bytes(DEFAULT_BUFFER, cpus.len()))?;
        for ring in &rings {
            programs.write_to(ring)?;
            ring.event().enable()?;
        }
        let mut clocks = Vec::new();
        if let Some(period_ns) = options.period_ns {
            for &cpu in &cpus {
                let spec = EventSpec { trigger: Trigger::CpuClock { period_ns }, parts: SampleParts::default() };
                let clock = PerfEvent::open(&spec, cpu).context("cannot open the CPU clock")?;
                programs.sample_on(&clock).context("cannot attach to the CPU clock")?;
                clocks.push(clock);
            }
        }
        let (with_waits, parcel) = (options.with_waits, MessageBuffer::default());
        Ok(BpfSampler { programs, rings, clocks, with_waits, parcel, is_sweep_due: false, reported_losses: [0; 2] })
    }

    pub fn start_waits(&mut self, out: &mut dyn FnMut(Record)) -> anyhow::Result<()> {
        if self.with_waits {
            self.programs.start_timing_waits()?;
            self.fetch_sleepers(Timestamp(u64::MAX), out)?;
        }
        Ok(())
    }

    /// Fetches the stacks of long waits that were thinned out as short ones.
    pub fn sweep(&mut self, now: Timestamp, out: &mut dyn FnMut(Record)) -> anyhow::Result<()> {
        let has_skipped = self.programs.take_skipped_waits();
        // One more sweep follows the last skip, for the waits that were too young for this one.
        if std::mem::replace(&mut self.is_sweep_due, has_skipped) || has_skipped {
            self.fetch_sleepers(now - LASTING_WAIT, out)?;
        }
        Ok(())
    }

    fn fetch_sleepers(&mut self, before: Timestamp, out: &mut dyn FnMut(Record)) -> anyhow::Result<()> {
        let messages = self.programs.find_sleepers(before).context("cannot list the sleeping threads")?;
        let mut rest = messages.as_slice();
        while let Some(message) = Message::take(&mut rest) {
            out(message.into_sleeper(read_stack, clock::now));
        }
        Ok(())
    }

    pub fn drain(&mut self, out: &mut Vec<Record>) {
        for ring in &mut self.rings {
            let cpu = ring.cpu();
            // The program counts its own losses, so the ring's records of them are passed over.
            ring.drain(|record| {
                if let Some((perf_record::SAMPLE, _, Fields([_, _, _, _, raw @ ..]))) = Fields::of_record(record) {
                    self.parcel.add(raw, cpu, out);
                }
            });
        }
        self.parcel.seal(out);
        let totals = self.programs.losses();
        let before = std::mem::replace(&mut self.reported_losses, totals);
        out.extend(lost(Loss::SampleRingFull, totals[0] - before[0]));
        out.extend(lost(Loss::SamplesShed, totals[1] - before[1]));
    }
}

/// Reads as much of a sleeping thread's stack as can be read, without stopping it.
fn read_stack(tid: Tid, range: Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (range.end.saturating_sub(range.start) as usize).min(MAX_SLEEPER_BYTES)];
    let read = File::open(format!("/proc/{tid}/mem")).and_then(|memory| memory.read_at(&mut bytes, range.start));
    bytes.truncate(read.unwrap_or(0));
    bytes
}
