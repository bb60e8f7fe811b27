//! Frames to names.
mod short_name;
pub use short_name::{is_framework_function, is_framework_module, short_name};

pub mod kernel;
pub mod perf_map;

pub use kernel::KernelSymbols;
pub use perf_map::PerfMap;
