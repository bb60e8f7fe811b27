//! Decodes the records of a perf ring. The layouts are those of perf_event_open(2).

use perf_event_open_sys::bindings as abi;

use crate::model::{Pid, Register, Registers, Tid, Timestamp, arch};
use crate::record::{RawStack, UserStack};
use crate::sys::perf::{SampleParts, max_chain_frames};

pub const SAMPLE: u32 = abi::PERF_RECORD_SAMPLE;

/// One record of a ring of samples.
#[derive(Debug)]
pub enum PerfRecord<'a> {
    Sample(Sample<'a>),
    /// This many records did not fit in the ring.
    Lost(u64),
    /// The kernel paused sampling because interrupts came too fast. One more sample follows.
    Throttled(Timestamp),
    Unthrottled(Timestamp),
    Other,
}

/// A sample, with those of its parts that the event asked for.
#[derive(Debug)]
pub struct Sample<'a> {
    /// Zero for the idle task, and for a process outside our PID namespace.
    pub pid: Pid,
    pub tid: Tid,
    pub time: Timestamp,
    pub raw: &'a [u8],
    chain: &'a [u8],
    registers: Option<(u64, &'a [u8])>,
    stack: &'a [u8],
}

impl Sample<'_> {
    pub fn stack(&self) -> RawStack {
        let mut kernel = Vec::new();
        let mut walked = Vec::new();
        let mut in_user = false;
        for address in words(self.chain) {
            if address >= abi::PERF_CONTEXT_MAX {
                in_user = address == abi::PERF_CONTEXT_USER;
            } else if in_user {
                walked.push(address);
            } else {
                kernel.push(address);
            }
        }
        let user = match self.registers {
            Some((register_abi, values)) => {
                let mut registers = Registers::default();
                for (value, number) in words(values).zip(arch::PERF_REGISTER_ORDER) {
                    registers.set(Register(number), value);
                }
                if register_abi == u64::from(abi::PERF_SAMPLE_REGS_ABI_32) {
                    UserStack::Walked { addresses: vec![registers.ip()], is_cut: true }
                } else {
                    UserStack::Copied { registers: Box::new(registers), bytes: self.stack.to_vec() }
                }
            }
            None if walked.is_empty() => UserStack::None,
            None => UserStack::Walked { is_cut: kernel.len() + walked.len() >= max_chain_frames(), addresses: walked },
        };
        RawStack { kernel, user }
    }
}

/// Decodes a record of an event that was opened with `parts`. `None` means that it is malformed.
pub fn parse<'a>(record: &'a [u8], parts: &SampleParts) -> Option<PerfRecord<'a>> {
    let (kind, _, mut fields) = Fields::of_record(record)?;
    Some(match kind {
        abi::PERF_RECORD_SAMPLE => PerfRecord::Sample(sample(fields, parts)?),
        abi::PERF_RECORD_LOST => PerfRecord::Lost(fields.skip(8)?.u64()?),
        abi::PERF_RECORD_THROTTLE => PerfRecord::Throttled(Timestamp(fields.u64()?)),
        abi::PERF_RECORD_UNTHROTTLE => PerfRecord::Unthrottled(Timestamp(fields.u64()?)),
        _ => PerfRecord::Other,
    })
}

fn sample<'a>(mut fields: Fields<'a>, parts: &SampleParts) -> Option<Sample<'a>> {
    let (pid, tid, time) = (Pid(fields.u32()?), Tid(fields.u32()?), Timestamp(fields.u64()?));
    let mut sample = Sample { pid, tid, time, raw: &[], chain: &[], registers: None, stack: &[] };
    if parts.raw {
        let _period = fields.u64()?;
    }
    if parts.kernel_chain || parts.user_chain {
        let count = fields.u64()?;
        sample.chain = fields.bytes(count.checked_mul(8)?)?;
    }
    if parts.raw {
        let size = fields.u32()?;
        sample.raw = fields.bytes(size.into())?;
    }
    if parts.stack_bytes > 0 {
        let register_abi = fields.u64()?;
        if register_abi != 0 {
            sample.registers = Some((register_abi, fields.bytes(8 * Register::COUNT as u64)?));
        }
        let size = fields.u64()?;
        if size > 0 {
            let copy = fields.bytes(size)?;
            sample.stack = copy.get(..usize::try_from(fields.u64()?).ok()?)?;
        }
    }
    Some(sample)
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks::<8>().0.iter().map(|word| u64::from_ne_bytes(*word))
}

/// The unread part of a record.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// Returns a record's type, its `misc` flags and its body.
    pub fn of_record(record: &'a [u8]) -> Option<(u32, u32, Fields<'a>)> {
        let mut fields = Fields(record);
        Some((fields.u32()?, fields.u32()? & 0xffff, fields))
    }

    pub fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    pub fn skip(&mut self, count: u64) -> Option<&mut Self> {
        self.bytes(count).map(|_| self)
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(self.bytes(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.bytes(8)?.try_into().ok()?))
    }
}
