//! Turns records, taken in time order, into rows with named stacks. It knows nothing of where they go.

mod binaries;
mod busiest;
mod cached_binary;
mod code_cache;
mod generated;
mod jit_unwinds;
mod kernel;
mod kernel_role;
mod memory_names;
mod name_files;
mod naming;
mod process;
mod resolver;
mod rows;
mod sites;
mod stepping;
mod thread;

pub use busiest::Busiest;
pub use code_cache::{CodeCache, Host};
pub use resolver::Resolver;
