//! The timestamped records that sources yield and the pipeline consumes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Activity, EventSchema, JitMethod, Loss, Pid, Registers, Tid, Timestamp};

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// Zero for a fact that has held since the process began, such as a name from a rundown.
    pub time: Timestamp,
    pub pid: Pid,
    pub tid: Tid,
    pub cpu: u32,
    pub body: Body,
}

impl Record {
    /// A record about a process as a whole.
    pub fn about(pid: Pid, time: Timestamp, body: Body) -> Record {
        Record { time, pid, tid: pid.main_thread(), cpu: 0, body }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Body {
    Event(Box<Event>),
    Runtime(RuntimeChange),
    Lost(Loss, u64),
    /// Something that the user should know. It goes into the summary and the file.
    Note(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Event {
    pub schema: Arc<EventSchema>,
    pub payload: Vec<u8>,
    pub activity: Activity,
    pub stack: RawStack,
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
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RuntimeChange {
    /// Names are on their way: samples in unknown JIT code are worth holding back.
    Attaching,
    /// The rundown has been delivered, was skipped, or failed.
    Attached,
    Identified { entry_assembly: String, version: String },
    MethodLoaded(Box<JitMethod>),
    MethodUnloaded { start: u64 },
    ModuleLoaded { id: u64, path: String },
    ModuleUnloaded { id: u64 },
}
