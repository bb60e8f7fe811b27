//! Notes about the kernel, the disk or a launched command.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::ids::Pid;
use crate::model::text::{describe_size, grouped};

/// A note about the kernel, the disk or a launched command.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum HostNote {
    #[error("{0}. perf copies the stacks instead: that costs more, and cuts them at {1} KiB")]
    NoBpf(String, u32),
    #[error("locked memory is short, so sample buffers were shrunk to {0} KiB a CPU; raise `ulimit -l`")]
    BuffersShrunk(usize),
    #[error("waits are not recorded, as they need the BPF sampler; `ucollect check` says why it does not load")]
    NoWaits,
    #[error("some long waits have no stack: {0}")]
    SleepersUnlisted(String),
    #[error("some targets are not sampled, as the kernel's filter is full: {0}")]
    FilterFull(String),
    #[error("CPU {0} came online during the recording; what ran there in its first second is missing")]
    CpuCameOnline(u32),
    #[error("CPU {cpu} came online during the recording, and is not recorded: {error}")]
    CpuNotRecorded { cpu: u32, error: String },
    #[error("the kernel will not record {}", .0.join(", "))]
    TracepointsRefused(Vec<String>),
    #[error(
        "the user stacks of {} kernel events are cut, as they came too fast (raise --buffer-size, or choose rarer ones)",
        grouped(*.0)
    )]
    TracepointStacksCut(u64),
    #[error(
        "the mappings of process {0}, and perhaps of others, cannot be read, so their frames have no names; \
         run as root, or grant CAP_SYS_PTRACE"
    )]
    MappingsUnreadable(Pid),
    #[error("the file system of {0} does not answer in time, so code on it may have no names")]
    FileSystemHangs(String),
    #[error("ucollect has {} under its own memory limit, so its queues are shorter than usual", describe_size(*.0))]
    LittleMemory(u64),
    #[error("{} was deleted during the recording, and has been written again", .0.display())]
    TraceRestored(PathBuf),
    #[error("{} was moved to {} during the recording", .from.display(), .to.display())]
    TraceMoved { from: PathBuf, to: PathBuf },
    #[error(
        "no folder can hold a socket, so .NET runtimes are not paused and their first events may be missing\n\
         fix: make /dev/shm or TMPDIR writable"
    )]
    NoStartupPort,
    #[error("process {pid} was not attached within {seconds} s of its start, so its first events may be missing")]
    AttachedLate { pid: Pid, seconds: u64 },
    #[error(
        "process {pid} is paused at start-up, and cannot be resumed: {} is not in its root, and cannot be made there: \
         {error}\nfix: share that folder with it, or start it without {variable}",
        .port.display()
    )]
    CannotResume { pid: Pid, port: PathBuf, error: String, variable: String },
    #[error("the process that looks after the command was killed, so the command's status is unknown")]
    KeeperKilled,
}
