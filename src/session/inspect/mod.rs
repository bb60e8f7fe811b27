//! One look at a process or a core file: its heap, its stacks with a verdict on them, or a dump.

mod attachment;

pub use attachment::{Attachment, save};
