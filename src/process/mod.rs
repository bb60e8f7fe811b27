//! Who had what mapped when, and the records that tell of it.

mod record;

pub use record::*;
