//! Where named rows go.

pub mod push;
