//! Traces written row by row, for the cases that a real recording shows only by chance.

mod findings;
mod loading;
mod memory;
pub mod script;
