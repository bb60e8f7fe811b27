//! Who had what mapped when, and the records that tell of it.

mod code_map;
mod mapping;
mod message;
mod parcel;
mod ranges;
mod record;

pub use code_map::{CodeMap, LoadedMethod};
pub use mapping::*;
pub use message::Message;
pub use parcel::{Packed, Parcel};
pub use ranges::RangeMap;
pub use record::*;
