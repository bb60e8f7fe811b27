//! Stack bytes to frames.

pub mod rules;

mod mirror;
mod walk;

pub use mirror::Mirror;
pub use walk::{Code, Miss, Site, StackBytes, StackCopy, Walk};

#[cfg(test)]
mod tests;
pub use rules::Step;
