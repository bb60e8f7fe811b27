//! What one process has mapped, and the methods that its runtime has compiled.

mod code_map;
mod keys;
mod mapping;
mod ranges;

pub use code_map::{CodeMap, LoadedMethod};
pub use keys::{ProcessKey, ThreadKey};
pub use mapping::*;
pub use ranges::RangeMap;
