//! The `.gcdump` file of PerfView and dotnet-gcdump: objects with their types, sizes and references, and no values.
//!
//! It is one tree of objects in the FastSerialization format. The graph in it is a table of types, each node's
//! position in a blob, the blob, and each node's address.

mod encoding;
mod file;
mod graph;
pub mod names;
mod reader;
#[cfg(test)]
pub mod tests;
mod writer;

pub use file::{holds_snapshot, read_file};
pub use graph::{Graph, NodeId, Origin, Snapshot, TypeId};
pub use reader::ReadError;
#[cfg(any(test, fuzzing))]
pub use reader::read;
pub use writer::write;
