//! Notes about a .NET runtime.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::Pid;

/// A note about a .NET runtime.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum RuntimeNote {
    #[error("{process}: {problem}")]
    Process { process: ProcessLabel, problem: RuntimeProblem },
    /// Only the first few processes with a problem are named.
    #[error("{count} more {}: {problem}", if *count == 1 { "process" } else { "processes" })]
    MoreProcesses { count: usize, problem: RuntimeProblem },
    #[error("no events came from {}: check the exact name, keywords and level", .0.join(", "))]
    SilentProviders(Vec<String>),
    #[error("the description of {0} kind(s) of event was lost: they are kept without names or fields")]
    DescriptionsLost(usize),
    #[error("user_events drops any event over 8 KB, uncounted; --transport socket keeps them")]
    UserEventsLimit,
    #[error("the rundown of {process} took {milliseconds} ms")]
    OneRundown { process: ProcessLabel, milliseconds: u64 },
    #[error("{count} rundowns; the longest, of {process}, took {milliseconds} ms")]
    Rundowns { count: usize, process: ProcessLabel, milliseconds: u64 },
    #[error("a second signal cut the wait for the runtimes short")]
    StopCutShort,
    #[error("ucollect was held up; if stopped, it continues within {seconds} s, as runtimes wait for it")]
    HeldUp { seconds: u64 },
}

/// Reads as `Shop (4120)`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessLabel {
    pub pid: Pid,
    /// Empty if it is not known.
    pub name: String,
}

impl fmt::Display for ProcessLabel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => write!(out, "process {}", self.pid),
            name => write!(out, "{name} ({})", self.pid),
        }
    }
}

/// What is wrong with the recording of one process.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum RuntimeProblem {
    #[error("{0}, as {1}")]
    Missing(Missing, Cause),
    #[error("threads that ended before their ids on the host were known have ids above 1000000000")]
    MadeUpThreadIds,
    #[error("its Meters report at the interval of another tool that reads them")]
    SharedMeterSettings,
    #[error("it is busy, so only a share of its requests is followed across awaits; all are counted")]
    FollowedInPart,
    #[error("--rundown true asks although {0}; press Ctrl+C now to spare it")]
    RiskyRundown(RundownRisk),
    #[error("its method names come from events, as {0}")]
    MemoryUnreadable(String),
    #[error("method names or events are missing, for other reasons")]
    Other,
    #[error("it answers so many requests that counting them can take a tenth of its throughput, or more")]
    CostlyCounting,
}

/// What a recording lacks of a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Missing {
    #[error("no JIT method names or .NET events")]
    NamesAndEvents,
    #[error("no .NET events")]
    Events,
    #[error("no events from the providers that need its socket")]
    StreamedEvents,
    #[error("no names for the methods compiled before the recording")]
    EarlierNames,
    #[error("some methods compiled before the recording have no names")]
    SomeEarlierNames,
    #[error("some method names are missing")]
    SomeNames,
    #[error("its last events may be missing, uncounted")]
    LastEvents,
    #[error("its last 100 ms of events may be missing, uncounted")]
    LastFlush,
    #[error("later method names or events are missing, uncounted")]
    LaterEvents,
    #[error("its counters are missing")]
    Counters,
    #[error("its Meters are missing")]
    Meters,
    #[error("some Meter values are missing")]
    SomeMeterValues,
    #[error("its requests are missing")]
    Requests,
    #[error("its requests are not followed across awaits")]
    RequestSteps,
}

/// Why something is missing, as a clause about the process.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Cause {
    /// The words of an error from a lower layer.
    #[error("{0}")]
    Other(String),
    #[error("no thread could start: {0}")]
    NoThread(String),
    #[error("it is too close to its memory limit to buffer them")]
    NoRoomForSession,
    #[error("--transport user-events cannot serve it ({0})")]
    NoUserEvents(String),
    #[error("{0}; --rundown true takes that risk")]
    RiskyRundown(RundownRisk),
    #[error("their rundown did not fit in its free memory")]
    RundownOverflowed,
    #[error("its runtime's buffer was full")]
    BufferFull,
    #[error("it did not answer when the recording ended")]
    SilentAtEnd,
    #[error("it ended without sending them")]
    EndedEarly,
    #[error("it sent a damaged stream")]
    DamagedStream,
    #[error("another tool reads them, and does not share its session")]
    MetersTaken,
    #[error("it has more series than its runtime reports; name fewer Meters")]
    TooManySeries,
    #[error("it has more histograms than its runtime reports; name fewer, as in Meter[instrument]")]
    TooManyHistograms,
    #[error("the code that gives them threw")]
    InstrumentThrew,
}

/// How a rundown could harm a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum RundownRisk {
    #[error("it keeps unloading assemblies, and a rundown can then crash its runtime")]
    Unloading,
    #[error("a rundown would not fit under its memory limit (about {needed_mib} MiB, with {free_mib} MiB free)")]
    Memory { needed_mib: u64, free_mib: u64 },
    #[error("a rundown could pause it for about {seconds} s")]
    Pause { seconds: u64 },
}
