//! Writes a trace's stacks in the formats of other tools, and as a page of its own.

pub mod folded;
pub mod html;
pub mod pprof;
mod profile;
pub mod speedscope;

pub use profile::{Measure, Profile};
