//! One recording from start to stop.

pub mod launch;
