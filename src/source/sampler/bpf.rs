//! Samples and waits from the BPF program, which sends only the chunks of a stack that changed.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::Context;

use super::options::SamplerOptions;
use super::throttling::Throttling;
use crate::model::{Loss, Tid, Timestamp};
use crate::record::{Message, MessageBuffer, Record};
use crate::source::perf_record::{self, Fields, PerfRecord};
use crate::sys::bpf::Programs;
use crate::sys::clock;
use crate::sys::perf::{EventSpec, PerfEvent, Ring, SampleParts, Trigger, online_cpus};

const DEFAULT_BUFFER: usize = 2 << 20;
/// Thousands of threads can wake at once, and each sends its whole stack the first time.
const DEFAULT_BUFFER_WITH_WAITS: usize = 16 << 20;
/// A wait without a stack that has lasted this long is likely to last while we fetch one.
const LASTING_WAIT: Duration = Duration::from_millis(10);
const MAX_SLEEPER_BYTES: usize = 2 << 20;
/// Short waits for each CPU in 100 ms.
const WAIT_BUDGET: u32 = 150;
const SMALL_WAIT_BUDGET: u32 = 10;

/// The BPF programs, with a ring and a clock for each CPU.
pub struct BpfSampler {
    pub programs: Programs,
    pub rings: Vec<Ring>,
    /// In the order of `rings`. Empty if no CPU samples are taken.
    pub clocks: Vec<PerfEvent>,
    pub with_waits: bool,
    period_ns: Option<u64>,
    messages: MessageBuffer,
    throttling: Throttling,
    is_shedding: bool,
    skipped_last_time: bool,
    /// In the order of `Programs::losses`.
    reported_losses: [u64; 4],
}

impl BpfSampler {
    pub fn open(options: &SamplerOptions) -> anyhow::Result<BpfSampler> {
        let cpu_count = online_cpus()?.len();
        let wait_budget = if options.takes_few_short_waits { SMALL_WAIT_BUDGET } else { WAIT_BUDGET };
        let mut sampler = BpfSampler {
            programs: Programs::load(&options.filter, options.with_waits, wait_budget, cpu_count)?,
            rings: Vec::new(),
            clocks: Vec::new(),
            with_waits: options.with_waits,
            period_ns: options.period_ns,
            messages: MessageBuffer::default(),
            throttling: Throttling::new(options.period_ns.unwrap_or(0)),
            is_shedding: false,
            skipped_last_time: false,
            reported_losses: [0; 4],
        };
        let output = EventSpec { trigger: Trigger::BpfOutput, parts: SampleParts { raw: true, ..Default::default() } };
        for ring in Ring::open_all(&output, options.ring_bytes(default_buffer(options), cpu_count))? {
            sampler.add_cpu(ring)?;
        }
        Ok(sampler)
    }

    fn add_cpu(&mut self, ring: Ring) -> anyhow::Result<()> {
        self.programs.write_to(&ring)?;
        ring.event().enable()?;
        if let Some(period_ns) = self.period_ns {
            let spec = EventSpec { trigger: Trigger::CpuClock { period_ns }, parts: SampleParts::default() };
            let clock = PerfEvent::open(&spec, ring.cpu()).context("cannot open the CPU clock")?;
            self.programs.sample_on(&clock).context("cannot attach to the CPU clock")?;
            // The program takes the place of its samples, so all that it writes is when it is throttled.
            clock.write_to(&ring).context("cannot give the CPU clock a buffer")?;
            self.clocks.push(clock);
        }
        self.rings.push(ring);
        Ok(())
    }

    pub fn reopen_cpu(&mut self, cpu: u32) -> anyhow::Result<()> {
        let old = self.rings.iter().position(|ring| ring.cpu() == cpu);
        self.add_cpu(self.rings.first().context("no CPU is sampled")?.open_like(cpu)?)?;
        if let Some(index) = old {
            self.rings.remove(index);
            if self.period_ns.is_some() {
                self.clocks.remove(index);
            }
        }
        Ok(())
    }

    pub fn set_shedding(&mut self, is_shedding: bool) {
        self.is_shedding = is_shedding;
        self.programs.set_shedding(is_shedding);
    }

    pub fn start_waits(&mut self, out: &mut dyn FnMut(Record)) -> anyhow::Result<()> {
        if self.with_waits {
            self.programs.start_timing_waits()?;
            self.fetch_sleepers(Timestamp(u64::MAX), out)?;
        }
        Ok(())
    }

    /// Fetches the stacks of long waits that were thinned out as short ones, or found no room.
    pub fn sweep(&mut self, now: Timestamp, out: &mut dyn FnMut(Record)) -> anyhow::Result<()> {
        // They would only add to the backlog. The kernel's flag stays set until they can be fetched.
        if self.is_shedding {
            return Ok(());
        }
        let has_skipped = self.programs.take_skipped_waits();
        let had_skipped = self.skipped_last_time;
        self.skipped_last_time = has_skipped;
        // One more sweep follows the last skip, for the waits that were too young for this one.
        if has_skipped || had_skipped {
            self.fetch_sleepers(now - LASTING_WAIT, out)?;
        }
        Ok(())
    }

    fn fetch_sleepers(&mut self, before: Timestamp, out: &mut dyn FnMut(Record)) -> anyhow::Result<()> {
        let mut drained = Vec::new();
        let fetch_stacks = |mut messages: &[u8]| {
            while let Some(message) = Message::take(&mut messages) {
                out(message.into_sleeper(read_stack, clock::now));
            }
            // Thousands of stacks take longer to read than the threads that wake meanwhile take to fill a ring.
            empty_rings(&mut self.rings, &mut self.throttling, &mut self.messages, &mut drained);
            drained.drain(..).for_each(&mut *out);
        };
        self.programs.find_sleepers(before, fetch_stacks).context("cannot list the sleeping threads")
    }

    /// Returns the new losses.
    pub fn drain(&mut self, out: &mut Vec<Record>) -> Vec<(Loss, u64)> {
        empty_rings(&mut self.rings, &mut self.throttling, &mut self.messages, out);
        let mut losses = vec![(Loss::SamplesThrottled, self.throttling.take_lost())];
        for ((loss, total), reported) in self.programs.losses().into_iter().zip(&mut self.reported_losses) {
            losses.push((loss, total - *reported));
            *reported = total;
        }
        losses
    }
}

fn empty_rings(rings: &mut [Ring], throttling: &mut Throttling, messages: &mut MessageBuffer, out: &mut Vec<Record>) {
    for ring in rings {
        let cpu = ring.cpu();
        ring.drain(|record| {
            if let Some((perf_record::SAMPLE, _, Fields([_, _, _, _, raw @ ..]))) = Fields::of_record(record) {
                throttling.see_target_sample(cpu);
                messages.add(raw, cpu, out);
                return;
            }
            match perf_record::parse(record, &SampleParts::default()) {
                Some(PerfRecord::Throttled(time)) => throttling.pause(cpu, time),
                Some(PerfRecord::Unthrottled(time)) => throttling.resume(cpu, time),
                // The program counts its own losses, so the ring's records of them are passed over.
                _ => {}
            }
        });
    }
    messages.seal(out);
}

pub fn default_buffer(options: &SamplerOptions) -> usize {
    if options.with_waits { DEFAULT_BUFFER_WITH_WAITS } else { DEFAULT_BUFFER }
}

/// Reads as much of a sleeping thread's stack as can be read, without stopping it.
fn read_stack(tid: Tid, range: Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (range.end.saturating_sub(range.start) as usize).min(MAX_SLEEPER_BYTES)];
    let read = File::open(format!("/proc/{tid}/mem")).and_then(|memory| memory.read_at(&mut bytes, range.start));
    bytes.truncate(read.unwrap_or(0));
    bytes
}
