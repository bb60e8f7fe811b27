//! Gives each event the stack copy that the kernel wrote to another ring just before it.
//!
//! Either ring can overflow by itself. So a copy is taken only if its thread and all its registers are the
//! event's, and no other event lies between the two. An event that gets none keeps a stack that is cut.

use rustc_hash::FxHashMap;

use crate::model::{Pid, Registers, Tid, Timestamp};
use crate::record::{Record, RecordKind, UserStack};
use crate::source::perf_record::{self, PerfRecord};
use crate::sys::perf::{Ring, SampleParts};

/// Shells, interpreters and .NET's threads stay within 32 KiB. Each copy takes all of that from the ring.
/// The raw fields are not read, but with them the kernel writes one record a hit, whatever the hit counts.
pub const PARTS: SampleParts = SampleParts { kernel_chain: false, user_chain: false, raw: true, stack_bytes: 32 << 10 };

/// Stacks wait in the pipeline's ordering window, where more than this would get whole events shed.
const BYTES_PER_SECOND: f64 = (32 << 20) as f64;
const BURST_BYTES: f64 = (8 << 20) as f64;

struct StackCopy {
    time: Timestamp,
    tid: Tid,
    registers: Box<Registers>,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Stacks {
    /// By CPU, the copies whose events had not been written when their ring was read.
    early: FxHashMap<u32, Vec<StackCopy>>,
    allowance: Allowance,
    /// How many events got no copy.
    pub missing: u64,
}

impl Stacks {
    /// `events` have just been read from the ring of the same CPU.
    pub fn complete(&mut self, events: &mut [Record], ring: &mut Ring, wanted: &mut dyn FnMut(Pid) -> bool) {
        let early = self.early.entry(ring.cpu()).or_default();
        let previous = early.len();
        ring.drain(|record| {
            if let Some(PerfRecord::Sample(sample)) = perf_record::parse(record, &PARTS)
                && self.allowance.is_left(sample.time)
                && wanted(sample.pid)
                && let UserStack::Copied { registers, bytes } = sample.stack().user
            {
                self.allowance.bytes -= bytes.len() as f64;
                early.push(StackCopy { time: sample.time, tid: sample.tid, registers, bytes });
            }
        });
        let fresh = early.len() - previous;
        self.missing += pair(events, early);
        // The event of a copy that has waited a whole turn was lost.
        early.drain(..early.len().saturating_sub(fresh));
    }
}

/// Leaves in `copies` those that are later than every event, and returns how many events got none.
fn pair(events: &mut [Record], copies: &mut Vec<StackCopy>) -> u64 {
    let mut later = std::mem::take(copies).into_iter().peekable();
    // An interrupt can put its own pair between a copy and its event, so they nest.
    let (mut open, mut missing) = (Vec::new(), 0);
    for record in events {
        open.extend(std::iter::from_fn(|| later.next_if(|copy| copy.time <= record.time)));
        if let RecordKind::Event(event) = &mut record.body
            && let UserStack::Copied { registers, bytes } = &mut event.stack.user
        {
            match open.pop_if(|copy| copy.tid == record.tid && copy.registers == *registers) {
                Some(copy) => *bytes = copy.bytes,
                None => missing += 1,
            }
        }
    }
    copies.extend(later);
    missing
}

#[derive(Default)]
struct Allowance {
    bytes: f64,
    as_of: Timestamp,
}

impl Allowance {
    fn is_left(&mut self, now: Timestamp) -> bool {
        self.bytes = BURST_BYTES.min(self.bytes + now.since(self.as_of).as_secs_f64() * BYTES_PER_SECOND);
        self.as_of = self.as_of.max(now);
        self.bytes > 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Register;
    use crate::record::{Event, RawStack};

    fn at(ip: u64) -> Box<Registers> {
        let mut registers = Registers::default();
        registers.set(Register::IP, ip);
        Box::new(registers)
    }

    /// Pairs copies and events, each given by time and address. Returns the time of the copy that each event got.
    fn paired(copies: &[(u8, u64)], events: &[(u8, u64)]) -> (Vec<Option<u8>>, usize) {
        let copy = |&(time, ip): &(u8, u64)| StackCopy {
            time: Timestamp(time.into()),
            tid: Tid(1),
            registers: at(ip),
            bytes: vec![time],
        };
        let event = |&(time, ip): &(u8, u64)| {
            let stack =
                RawStack { kernel: Vec::new(), user: UserStack::Copied { registers: at(ip), bytes: Vec::new() } };
            let event = Event { schema: Default::default(), payload: Vec::new(), activity: Default::default(), stack };
            Record::about(Pid(1), Timestamp(time.into()), RecordKind::Event(Box::new(event)))
        };
        let (mut copies, mut events): (Vec<_>, Vec<_>) =
            (copies.iter().map(copy).collect(), events.iter().map(event).collect());
        pair(&mut events, &mut copies);
        let got = |record: Record| {
            let RecordKind::Event(event) = record.body else { panic!("not an event") };
            let UserStack::Copied { bytes, .. } = event.stack.user else { panic!("not a copy") };
            bytes.first().copied()
        };
        (events.into_iter().map(got).collect(), copies.len())
    }

    #[test]
    fn an_event_whose_copy_was_lost_takes_no_neighbours() {
        assert_eq!(paired(&[(1, 7), (5, 7)], &[(2, 7), (4, 7), (6, 7)]), (vec![Some(1), None, Some(5)], 0));
        assert_eq!(paired(&[(1, 7)], &[(4, 8)]), (vec![None], 0));
    }

    #[test]
    fn pairs_may_nest_and_a_copy_may_come_early() {
        assert_eq!(paired(&[(1, 7), (2, 8), (5, 9)], &[(3, 8), (4, 7)]), (vec![Some(2), Some(1)], 1));
    }
}
