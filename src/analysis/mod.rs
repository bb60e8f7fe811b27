//! Reads a trace of any writer in one pass, and answers questions about it.
//!
//! [`load`] sums events by thread and distinct stack into a [`Trace`]. Each module of [`views`] makes
//! one report's figures from that. `cli` lays them out. Each module of [`findings`] looks for one kind
//! of incident, and has the sentence for it.

mod address_resolver;
mod classify;
pub mod clock;
mod debug_names;
mod ending;
mod event_name;
mod event_types;
mod figures;
mod filter;
pub mod findings;
mod frame;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod gc;
pub mod heap;
mod jit;
mod load;
mod lock_holders;
mod order;
mod origin;
mod processes;
mod ranges;
pub mod requests;
mod stack_facts;
mod stack_table;
mod start_pause;
mod sums;
mod symbols;
#[cfg(test)]
mod tests;
mod thread_stacks;
mod time_spans;
pub mod timeline;
mod trace;
pub mod views;
mod vitals;
mod waiting;
pub mod words;

pub use debug_names::FindDebugFile;
pub use filter::Filter;
pub use frame::{CodeKind, Frame, FrameId};
#[cfg(fuzzing)]
pub use fuzz::fuzz;
pub use load::{EventVisitor, ListedEvent, Options, load};
pub use stack_table::{StackId, StackTable};
pub use thread_stacks::{ThreadGroup, thread_groups};
pub use trace::{RowContext, SampleKind, Trace};
pub use waiting::WaitKind;
