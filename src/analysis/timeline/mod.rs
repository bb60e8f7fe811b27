//! Reads any number of traces, in folders and archives too, as one timeline.
//!
//! [`search`] finds the files and reads their heads. [`choice`] decides which of them the asked time needs, and has
//! [`survey`] measure those. [`read`] then passes them to the loader, oldest first. Only a lone pipe is read as it comes.

mod activity;
mod bytes;
mod choice;
mod clock_time;
mod error;
mod format;
mod head;
mod machines;
mod overlap;
mod read;
mod search;
mod spans;
mod survey;
#[cfg(test)]
mod tests;

pub use activity::{Column, busiest_span, cpu_columns};
pub use choice::Period;
pub use clock_time::ClockTime;
#[cfg(any(test, fuzzing))]
pub use format::unpack;
pub use read::{Input, Request, read};
pub use spans::{Timeline, TimelineWarning};
