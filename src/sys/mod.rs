//! Safe wrappers of the kernel interfaces. All `unsafe` lives here.

pub mod tracefs;
