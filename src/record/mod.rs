//! The timestamped records that sources yield and the pipeline consumes.

mod event_buffer;
mod kinds;
mod message;
mod message_buffer;

pub use event_buffer::{EventBuffer, EventOrigin, EventParts, PackedEvent};
pub use kinds::*;
pub use message::{Message, MessageRow};
pub use message_buffer::{MessageBuffer, RawMessage};
