//! Reads a .NET runtime's own structures from outside, in a live process or a core file.
//!
//! Nothing runs in the target and nothing is written to it. The target does not hold still, and may be hostile: any
//! pointer can be wrong, so every walk is bounded and every structure is checked before it is believed.

mod cache;
mod checks;
mod code;
mod code_map;
mod code_reader;
mod descriptor;
mod emitted;
mod error;
mod fields;
mod handles;
mod image;
mod layout;
mod lines;
mod methods;
mod modules;
mod open;
mod read;
mod runtime;
mod sightings;
mod stack_search;
mod tables;
#[cfg(test)]
mod tests;
mod tiers;
mod types;

pub use code::Code;
pub use code_reader::{CodeReader, Listing, Lookup, NamedCode};
pub use error::{OpenError, ReadError, Result};
pub use handles::*;
pub use read::ReadExt;
pub use runtime::Runtime;
