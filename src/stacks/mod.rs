//! Named stacks, and the rows that refer to them: what `resolve` makes and every output reads.

mod frame;
mod row;
mod trie;

pub use frame::{Image, LateName, MethodName, NamedFrame};
pub use row::*;
pub use trie::{FrameId, NodeId, StackTrie};
