//! Where named rows go.

pub mod file;
pub mod push;
