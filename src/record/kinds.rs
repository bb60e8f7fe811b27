//! The timestamped records that sources yield and the pipeline consumes.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{PackedEvent, RawMessage};
use crate::dotnet::memory::CodeReader;
use crate::model::{Activity, EventSchema, JitMethod, Loss, Note, Pid, Registers, SignalCause, Tid, Timestamp};
use crate::nettrace::vitals::Vital;
use crate::process::{Mapping, ProcessInfo};

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// Zero for a fact that has held since the process began, such as a name from a rundown.
    pub time: Timestamp,
    pub pid: Pid,
    pub tid: Tid,
    pub cpu: u32,
    pub body: RecordKind,
}

impl Record {
    /// A record about a process as a whole.
    pub fn about(pid: Pid, time: Timestamp, body: RecordKind) -> Record {
        Record { time, pid, tid: pid.main_thread(), cpu: 0, body }
    }

    pub fn vital(pid: Pid, time: Timestamp, vital: &Vital) -> Record {
        Record::about(pid, time, RecordKind::Event(Box::new(Event::of_vital(vital))))
    }

    /// Roughly the memory that it holds.
    pub fn size(&self) -> usize {
        let stack_size = |stack: &RawStack| match &stack.user {
            UserStack::Copied { bytes, .. } => bytes.len() + 8 * stack.kernel.len(),
            UserStack::Walked { addresses, .. } => 8 * (addresses.len() + stack.kernel.len()),
            UserStack::None | UserStack::Mirrored(_) => 8 * stack.kernel.len(),
        };
        size_of::<Record>()
            + match &self.body {
                RecordKind::RawMessage(packed) => packed.size(),
                RecordKind::PackedEvent(packed) => packed.size(),
                RecordKind::Sample(sample) => size_of::<Sample>() + stack_size(&sample.stack),
                RecordKind::WaitEnded(wait) => size_of::<Wait>() + stack_size(&wait.stack),
                RecordKind::Event(event) => size_of::<Event>() + stack_size(&event.stack) + event.payload.len(),
                RecordKind::Mapped(mapping) | RecordKind::MappedInGap(mapping) => {
                    size_of::<Mapping>() + mapping.path.len()
                }
                RecordKind::Described(info) => size_of::<ProcessInfo>() + info.cgroup.len() + info.container.len(),
                RecordKind::Runtime(RuntimeChange::MethodLoaded(method)) => size_of::<JitMethod>() + method.name.len(),
                RecordKind::Runtime(RuntimeChange::ModuleLoaded { path, .. }) => path.len(),
                RecordKind::ThreadNamed(name) | RecordKind::KernelCodeLoaded { name, .. } => name.len(),
                _ => 0,
            }
    }

    /// Whether it is a sample, a wait or an event, rather than a fact that explains them.
    pub fn is_row(&self) -> bool {
        self.is_sample() || self.is_event()
    }

    pub fn is_event(&self) -> bool {
        matches!(self.body, RecordKind::Event(_) | RecordKind::PackedEvent(_))
    }

    /// Whether it is from the sampler: a CPU sample or a wait.
    pub fn is_sample(&self) -> bool {
        matches!(self.body, RecordKind::RawMessage(_) | RecordKind::Sample(_) | RecordKind::WaitEnded(_))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RecordKind {
    /// A process that was already there.
    Found,
    Forked {
        parent: Pid,
        parent_thread: Tid,
    },
    Executed,
    Described(Box<ProcessInfo>),
    ProcessExited,
    ThreadStarted {
        creator: Tid,
    },
    ThreadNamed(String),
    ThreadExited,
    Mapped(Box<Mapping>),
    /// A mapping that appeared at an unknown moment from now on, while records were being lost.
    MappedInGap(Box<Mapping>),
    KernelCodeLoaded {
        start: u64,
        size: u64,
        name: String,
    },
    KernelCodeUnloaded {
        start: u64,
    },
    /// A message from the BPF sampler. It holds a change to a stack, a `Sample` or a `WaitEnded`.
    RawMessage(RawMessage),
    Sample(Box<Sample>),
    WaitEnded(Box<Wait>),
    Event(Box<Event>),
    Runtime(RuntimeChange),
    SamplingBegan,
    Lost(Loss, u64),
    /// Something that the user should know. It goes into the summary and the file.
    Note(Note),
    /// An event from a runtime's socket. A saved stream has an `Event` in its place.
    #[serde(skip)]
    PackedEvent(PackedEvent),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    pub cause: SampleCause,
    pub stack: RawStack,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SampleCause {
    OnCpu,
    Waiting { since: Timestamp },
    FatalSignal(SignalCause),
}

/// The chunks of a thread's stack that changed since its last sample.
#[derive(Debug, Default)]
pub struct StackChange<'a> {
    pub sequence: u32,
    /// Nothing that came before holds.
    pub is_fresh: bool,
    /// The chunks are of an alternate signal stack, and hold for the coming sample alone.
    pub is_signal_stack: bool,
    /// The live part of the stack, in whole chunks.
    pub range: Range<u64>,
    /// If not zero, the stack is too large to send. The chunks past `range` are then the last before this address.
    pub far_top: u64,
    /// Each chunk's distance from the start of `range`, in chunks, and perhaps [`StackChange::HOLE`].
    pub chunks: &'a [u16],
    pub bytes: &'a [u8],
}

impl StackChange<'_> {
    pub const CHUNK_BYTES: usize = 1024;
    pub const MAX_BYTES: usize = 512 * Self::CHUNK_BYTES;
    /// Marks a chunk that could not be read, and has no bytes.
    pub const HOLE: u16 = 0x8000;
    /// The sampler sends a whole stack again after a thread has been quiet for this long.
    pub const LIFETIME: Duration = Duration::from_secs(5);
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Wait {
    pub since: Timestamp,
    /// The part of it spent waiting for a CPU.
    pub runnable_ns: u64,
    /// How many waits like it this one stands for.
    pub weight: u32,
    /// What is known of its stack, if none was taken when it began.
    pub stack: RawStack,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Event {
    pub schema: Arc<EventSchema>,
    pub payload: Vec<u8>,
    pub activity: Activity,
    pub stack: RawStack,
}

impl Event {
    /// It has no stack yet.
    pub fn fatal_signal(cause: SignalCause) -> Event {
        Event::of_vital(&Vital::FatalSignal(cause))
    }

    fn of_vital(vital: &Vital) -> Event {
        Event {
            schema: vital.schema(),
            payload: vital.encode(),
            activity: Activity::default(),
            stack: RawStack::default(),
        }
    }
}

/// What is known of a stack before it is unwound and named. Addresses are leaf first.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RawStack {
    pub kernel: Vec<u64>,
    pub user: UserStack,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub enum UserStack {
    /// A kernel thread, or an event that takes no stack.
    #[default]
    None,
    /// Return addresses that someone else walked. `is_cut` says that they hit their depth limit.
    Walked { addresses: Vec<u64>, is_cut: bool },
    /// The bytes from the stack pointer up.
    Copied { registers: Box<Registers>, bytes: Vec<u8> },
    /// The bytes are in the thread's mirror.
    Mirrored(Registers),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RuntimeChange {
    /// Names are on their way: samples in unknown JIT code are worth holding back.
    Attaching,
    /// The rundown has been delivered, was skipped, or failed.
    Attached,
    Identified {
        entry_assembly: String,
        version: String,
    },
    MethodLoaded(Box<JitMethod>),
    MethodUnloaded {
        start: u64,
    },
    ModuleLoaded {
        id: u64,
        assembly: u64,
        path: Arc<str>,
    },
    AssemblyLoaded {
        id: u64,
        is_collectible: bool,
    },
    ModuleUnloaded {
        id: u64,
    },
    /// The runtime died with events unsent, so from here on a collectible method's address may hold its successor.
    StreamCut,
    /// The runtime's memory can be read, so no name is waited for. A saved stream has no reader.
    Readable(#[serde(skip)] Option<Box<CodeReader>>),
    /// From here on, the runtime tells of each method that it compiles or frees.
    Announcing,
}
