//! Who had what mapped when, and the records that tell of it.

mod mapping;
mod ranges;
mod record;

pub use mapping::*;
pub use ranges::RangeMap;
pub use record::*;
