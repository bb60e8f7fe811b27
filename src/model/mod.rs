//! Plain types that every layer shares. Nothing here does I/O.

mod arch;
mod event;
mod ids;
mod loss;
mod managed;
mod stack;
mod text;

pub use arch::*;
pub use event::*;
pub use ids::*;
pub use loss::*;
pub use managed::*;
pub use stack::*;
pub use text::*;
