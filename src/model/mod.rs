//! Plain types that every layer shares. Nothing here does I/O.

pub mod arch;
mod event;
mod frame_names;
mod ids;
mod loss;
mod managed;
mod memory;
mod note;
mod signal_cause;
mod stack;
mod text;

pub use arch::{FrameRule, Register, Registers, ReturnAddress};
pub use event::*;
pub use frame_names::*;
pub use ids::*;
pub use loss::*;
pub use managed::*;
pub use memory::*;
pub use note::*;
pub use signal_cause::*;
pub use stack::*;
pub use text::*;
