//! One look at a process or a core file: its heap, its stacks with a verdict on them, or a dump.

mod connect;
mod core_stacks;
mod dump;
mod heap;
mod heap_events;
mod live_heap;
mod output;
mod stacks;
mod staging;
mod subject;
mod verdict;

pub use dump::{DumpKind, dump};
pub use heap::{HeapSource, save_heap};
pub use output::Output;
pub use stacks::{StackOptions, Warnings, read_stacks};
pub use subject::{Progress, Subject};
pub use verdict::{AsyncChain, AsyncChains, Link, Verdict, verdict};
