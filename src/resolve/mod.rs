//! Records to named stacks.

pub mod cached_binary;
pub mod code_cache;
pub mod naming;
pub mod process;
pub mod resolver;
pub mod sites;
pub mod stepping;
pub mod thread;
