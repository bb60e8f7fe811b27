//! One recording from start to stop.

pub mod check;
pub mod launch;
