//! The heap, locks, tasks and thread pool of a runtime, read from its memory.
//!
//! Some of the offsets here are in no descriptor, so each structure is checked before it is believed.

mod capture;
mod collector;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod graph;
mod handles;
mod heap_copy;
pub mod heap_events;
mod live;
mod locks;
mod objects;
mod pool;
mod probe;
mod stack_roots;
mod statics;
mod tasks;
mod threads;

pub use capture::{Capture, CaptureError, Capturer, ThreadRoots};
pub use graph::{graph_bytes, heap_graph};
pub use live::LiveHeap;
pub use locks::{LockKind, LockWait, cycles, lasting_waits};
pub use pool::queue_length;
pub use probe::{Probe, thread_ids};
pub use tasks::{AsyncMethod, AwaitChain, await_chains};
pub use threads::{check_version, thread_layout};
