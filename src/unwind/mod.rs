//! Stack bytes to frames.

pub mod rules;
