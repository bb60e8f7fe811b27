//! The providers, events and names that give a ucollect trace its meaning. See `docs/file-format.md`.

pub use crate::model::{DOTNET_CODE_MAPPING, JIT_MAPPING, MARKER_MAPPING};

pub const UNIVERSAL_SYSTEM: &str = "Universal.System";
pub const EXISTING_PROCESS: u32 = 0;
pub const PROCESS_CREATE: u32 = 1;
pub const PROCESS_EXIT: u32 = 2;
pub const PROCESS_MAPPING: u32 = 3;
pub const PROCESS_SYMBOL: u32 = 4;
pub const PROCESS_MAPPING_METADATA: u32 = 5;

pub const UNIVERSAL_EVENTS: &str = "Universal.Events";
/// One on-CPU sample. `Value` is its period in whole milliseconds, at least 1.
pub const CPU: &str = "cpu";
/// One wait, written when it ends. Three varints: `Value`, all its nanoseconds off the CPU;
/// `RunQueue`, the part of them spent runnable; `Waits`, how many waits the row stands for.
pub const CSWITCH: &str = "cswitch";

/// Facts about the recording itself. Text fields are UTF-16 with a closing NUL.
pub const UCOLLECT: &str = "UCollect";
/// `Name` and a u64 `Value`: the total so far in this file. The last row of a name holds.
pub const COUNT: &str = "Count";
/// The name of the count that marks the moment when sampling went live, in a recording's first file.
pub const RECORDING_STARTED: &str = "recording.started";
/// The same for the moment when sampling stopped, in its last file.
pub const RECORDING_STOPPED: &str = "recording.stopped";
/// `Text`: something that the closing summary warned of.
pub const NOTE: &str = "Note";
/// `Cgroup`, `Container`, `EntryAssembly` and `Runtime`, each possibly empty. The last row holds.
pub const PROCESS_INFO: &str = "ProcessInfo";

/// The provider of kernel tracepoints is this prefix and the tracepoint's system.
pub const TRACEPOINT_PROVIDER_PREFIX: &str = "Linux.";

/// Nanoseconds of CPU time for each sample: a key of the trace header.
pub const SAMPLING_RATE_KEY: &str = "ExpectedCPUSamplingRate";

/// Stands for `/` in the name of a process.
pub const NAME_SLASH: &str = "\u{2215}";

/// These give the file its structure. A target that took one of their names could give any frame a wrong name.
pub fn is_reserved_provider(name: &str) -> bool {
    [UNIVERSAL_SYSTEM, UNIVERSAL_EVENTS, UCOLLECT].iter().any(|reserved| reserved.eq_ignore_ascii_case(name))
}
