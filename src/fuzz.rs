//! The parsers' entry points, one for each target in `fuzz/`.

pub use crate::nettrace::reader::fuzz as nettrace;
pub use crate::source::tracepoints::format::fuzz as tracepoint_format;
