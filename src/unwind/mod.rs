//! Stack bytes to frames.

mod caller;
mod mirror;
pub mod rules;
#[cfg(test)]
mod tests;
mod walk;

pub use mirror::Mirror;
pub use rules::Step;
pub use walk::{Miss, RuleSource, Site, StackBytes, StackCopy, Walk};
