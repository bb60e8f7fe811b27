//! Stack bytes to frames.

pub mod rules;

mod mirror;
#[cfg(test)]
mod tests;
mod walk;

pub use mirror::Mirror;
pub use rules::Step;
pub use walk::{Code, Miss, Site, StackBytes, StackCopy, Walk};

#[cfg(test)]
mod tests;
