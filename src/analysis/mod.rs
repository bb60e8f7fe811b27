//! Reads a trace of any writer in one pass, and answers questions about it.
//!
//! [`load`] sums events by thread and distinct stack into a [`Trace`]. Each module of [`views`] makes
//! one report's figures from that. How they are worded is the job of `cli`.

mod address_resolver;
mod classify;
mod event_types;
mod filter;
mod frame;
mod gc;
pub mod heap;
mod input;
mod load;
mod order;
mod processes;
mod ranges;
pub mod requests;
mod stack_facts;
mod stack_table;
mod sums;
mod thread_stacks;
pub mod timeline;
mod trace;
pub mod views;
mod waiting;

pub use filter::Filter;
pub use frame::{CodeKind, Frame, FrameId};
pub use input::unpack;
#[cfg(fuzzing)]
pub use load::fuzz;
pub use load::{EventVisitor, ListedEvent, Options, load};
pub use stack_table::{StackId, StackTable};
pub use thread_stacks::{ThreadGroup, thread_groups};
pub use trace::{RowContext, SampleKind, Trace};
pub use waiting::WaitKind;
