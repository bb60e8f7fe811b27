//! The timestamped records that sources yield and the pipeline consumes.

mod kinds;
mod message;
mod message_buffer;

pub use kinds::*;
pub use message::{Message, MessageRow};
pub use message_buffer::{MessageBuffer, RawMessage};
