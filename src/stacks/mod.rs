//! Named frames and stacks, and the rows that refer to them.

pub mod trie;
