//! Frames to names.
mod brackets;
mod managed_name;
mod short_name;
pub use managed_name::ManagedName;
pub use short_name::{is_framework_function, is_framework_module, short_name};

pub mod jit_dump;
mod jit_names;
pub mod kernel;
pub mod perf_map;

pub use jit_dump::JitDump;
pub use jit_names::{JitCode, JitNames};
pub use kernel::KernelSymbols;
pub use perf_map::PerfMap;
