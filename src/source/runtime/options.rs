//! What a recording asks of the runtimes.

use super::route::Transport;
use crate::dotnet::Selection;
use crate::sys::bpf::{AbortWatch, DyingThreads};

/// What to record of each .NET process, and how.
pub struct RuntimeOptions {
    pub selection: Selection,
    pub transport: Transport,
    pub rundown: Rundown,
    /// Whether the code that comes and goes during the recording is worth a session, where memory can be read.
    pub follows_new_code: bool,
    pub cpus: usize,
    /// For each CPU.
    pub event_buffer_bytes: usize,
    /// The most that a target may hold of events that we have yet to read. By default it follows its free memory.
    pub runtime_buffer_bytes: Option<usize>,
    pub abort_watch: Option<AbortWatch>,
    pub dying_threads: Option<DyingThreads>,
}

/// When a runtime is asked to list the methods that it compiled before the recording.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Rundown {
    /// Only where names cannot be read from its memory, and a rundown is safe
    #[default]
    Auto,
    /// Always, though it pauses the JIT and takes memory in the target
    #[value(name = "true", aliases = ["yes", "y", "on", "t", "1"])]
    Always,
    /// Never; names are still read from memory
    #[value(name = "false", aliases = ["no", "n", "off", "f", "0"])]
    Never,
}
