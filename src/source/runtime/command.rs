//! What a process's attach thread can be told to do.

/// An order for the thread that holds a process's sessions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RuntimeCommand {
    /// Try again to read the memory of a runtime that was still starting.
    ReadMemory,
    /// Read the Meters at the settings of the tool that has their session.
    JoinMeters,
    /// Ask for the EventCounters that were left to a Meter, unless that Meter has answered.
    ReplaceSilentMeters,
    /// Record the steps of requests.
    Follow,
    /// Stop recording them, until their budget has recovered.
    StopFollowing,
    /// Overtakes all others.
    Stop(StopReason),
}

/// Why a process's sessions end. A later reason replaces an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StopReason {
    /// Only for this reason are the sessions stopped in good order. For every other, we hang up.
    RecordingEnded,
    NotAnswering,
    NoLongerTarget,
    Executed,
    Exited,
}
