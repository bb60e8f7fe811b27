//! What the tracker tells the other sources.

use crate::model::{Pid, Tid, Timestamp};

/// Something that has happened to a target.
#[derive(Debug, Clone, Copy)]
pub enum TargetChange {
    /// A target that the kernel's filter would not let through by itself.
    Wanted(Pid),
    Unwanted(Pid),
    DotnetFound(Pid),
    DotnetThreadStarted(Pid, Tid),
    DotnetEnded(Pid, Ending),

    Exited(ExitedTarget),
}

/// Why a process is no longer followed as what it was.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited,
    Executed,
    NoLongerTarget,
}

/// A target whose last thread has exited.
#[derive(Debug, Clone, Copy)]
pub struct ExitedTarget {
    pub pid: Pid,
    pub since: Timestamp,
    pub time: Timestamp,
    pub is_dotnet: bool,
}

/// A target that is alive.
#[derive(Debug, Clone, Copy)]
pub struct LivingTarget {
    pub pid: Pid,
    /// When it was found, forked or last executed.
    pub since: Timestamp,
    pub is_dotnet: bool,
    pub threads: usize,
    /// It has had a sample since the last list was made.
    pub has_run: bool,
}
