//! Decodes what the BPF sampler sends. `bpf/message.h` is the other end.

use std::ops::Range;

use zerocopy::FromBytes;

use super::{RawStack, Record, RecordKind, Sample, SampleCause, StackChange, UserStack, Wait};
use crate::model::{Pid, Register, Registers, SignalCause, Tid, Timestamp};

const KIND_CPU: u8 = 1;
const KIND_WAIT_BEGAN: u8 = 2;
const KIND_WAIT_ENDED: u8 = 3;
const KIND_FATAL_SIGNAL: u8 = 5;

const FLAG_FRESH: u8 = 1;
const FLAG_HAS_USER: u8 = 2;
const FLAG_32_BIT: u8 = 4;
const FLAG_SIGNAL_STACK: u8 = 8;

/// The start of every message: all that is needed to put it in order.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub(super) struct Origin {
    time: u64,
    pid: u32,
    tid: u32,
}

impl Origin {
    pub fn record(self, cpu: u32, body: RecordKind) -> Record {
        Record { time: Timestamp(self.time), pid: Pid(self.pid), tid: Tid(self.tid), cpu, body }
    }
}

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    origin: Origin,
    kind: u8,
    flags: u8,
    kernel_frames: u8,
    chunk_count: u8,
    sequence: u32,
    low: u64,
    high: u64,
    since: u64,
    runnable_ns: u64,
    registers: [u64; Register::COUNT],
    chunks: [u16; 24],
    /// Of a fatal signal, its cause.
    weight: u32,
    _filled: u32,
    far_top: u64,
}

const _: () = assert!(size_of::<Header>() == 120 + 8 * Register::COUNT);

/// A message's row. It is boxed only if it must wait.
pub enum MessageRow {
    Sample(Sample),
    WaitEnded(Wait),
}

impl From<MessageRow> for RecordKind {
    fn from(row: MessageRow) -> RecordKind {
        match row {
            MessageRow::Sample(sample) => RecordKind::Sample(Box::new(sample)),
            MessageRow::WaitEnded(wait) => RecordKind::WaitEnded(Box::new(wait)),
        }
    }
}

pub struct Message<'a> {
    header: Header,
    chunk_bytes: &'a [u8],
    kernel_frames: &'a [u8],
}

impl<'a> Message<'a> {
    /// Takes one message off the front of `bytes`.
    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Option<Message<'a>> {
        let header = Header::read_from_bytes(bytes.split_off(..size_of::<Header>())?).ok()?;
        let chunks = header.chunks.get(..header.chunk_count.into())?;
        let filled = chunks.iter().filter(|&chunk| chunk & StackChange::HOLE == 0).count();
        let chunk_bytes = bytes.split_off(..filled * StackChange::CHUNK_BYTES)?;
        let kernel_frames = bytes.split_off(..usize::from(header.kernel_frames) * 8)?;
        Some(Message { header, chunk_bytes, kernel_frames })
    }

    /// What to apply to the thread's mirror before its stack is read.
    pub fn change(&self) -> Option<StackChange<'_>> {
        let header = &self.header;
        (header.kind < KIND_WAIT_ENDED || header.kind == KIND_FATAL_SIGNAL).then(|| StackChange {
            sequence: header.sequence,
            is_fresh: header.flags & FLAG_FRESH != 0,
            is_signal_stack: header.flags & FLAG_SIGNAL_STACK != 0,
            range: header.low..header.high,
            far_top: header.far_top,
            chunks: &header.chunks[..header.chunk_count.into()],
            bytes: self.chunk_bytes,
        })
    }

    /// `None` for a part of a large change, whose sample follows.
    #[inline]
    pub fn row(&self) -> Option<MessageRow> {
        let Header { kind, since, runnable_ns, weight, .. } = self.header;
        let since = Timestamp(since);
        let sample = |cause| MessageRow::Sample(Sample { cause, stack: self.stack(UserStack::Mirrored) });
        Some(match kind {
            KIND_CPU => sample(SampleCause::OnCpu),
            KIND_WAIT_BEGAN => sample(SampleCause::Waiting { since }),
            KIND_FATAL_SIGNAL => sample(SampleCause::FatalSignal(SignalCause::from_number(weight)?)),
            KIND_WAIT_ENDED => MessageRow::WaitEnded(Wait { since, runnable_ns, weight, stack: self.stack(leaf_only) }),
            _ => return None,
        })
    }

    /// For a thread that the iterator found asleep. The record's time is read after its stack, so that
    /// the end of the wait sorts before it if the thread woke meanwhile.
    pub fn into_sleeper(
        self,
        read: impl FnOnce(Tid, Range<u64>) -> Vec<u8>,
        now: impl FnOnce() -> Timestamp,
    ) -> Record {
        let stack = self.stack(|registers| {
            let bytes = read(Tid(self.header.origin.tid), registers.sp()..self.header.high.max(self.header.far_top));
            UserStack::Copied { registers: Box::new(registers), bytes }
        });
        let sample = Sample { cause: SampleCause::Waiting { since: Timestamp(self.header.since) }, stack };
        Record { time: now(), ..self.header.origin.record(0, RecordKind::Sample(Box::new(sample))) }
    }

    fn stack(&self, user_stack: impl FnOnce(Registers) -> UserStack) -> RawStack {
        let registers = Registers(self.header.registers);
        let user = match self.header.flags {
            flags if flags & FLAG_HAS_USER == 0 => UserStack::None,
            flags if flags & FLAG_32_BIT != 0 => leaf_only(registers),
            _ => user_stack(registers),
        };
        let kernel = self.kernel_frames.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        RawStack { kernel, user }
    }
}

fn leaf_only(registers: Registers) -> UserStack {
    UserStack::Walked { addresses: vec![registers.ip()], is_cut: true }
}
