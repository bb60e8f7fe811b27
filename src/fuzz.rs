//! The parsers' entry points, one for each target in `fuzz/`.

pub use crate::analysis::fuzz as analysis;
pub use crate::analysis::heap::fuzz as gcdump;
pub use crate::binary::core_file::fuzz as core_file;
pub use crate::binary::fuzz as binary;
pub use crate::dotnet::code_events::fuzz as code_events;
pub use crate::dotnet::ipc::fuzz as ipc;
pub use crate::dotnet::request_events::fuzz as request_events;
pub use crate::dotnet::selection::fuzz as selection;
pub use crate::dotnet::user_event::fuzz as user_event;
pub use crate::nettrace::reader::fuzz as nettrace;
pub use crate::source::kernel_fuzz::fuzz as kernel_records;
pub use crate::source::tracepoints::format::fuzz as tracepoint_format;
pub use crate::symbols::jit_dump::fuzz as jit_dump;
pub use crate::symbols::kernel::fuzz as kernel_symbols;
pub use crate::symbols::perf_map::fuzz as perf_map;
pub use crate::unwind::rules::fuzz as unwind_rules;

pub fn heap_events(data: &[u8]) {
    crate::dotnet::inspect::heap_events::fuzz(data);
}

pub fn heap_memory(data: &[u8]) {
    crate::dotnet::inspect::fuzz::fuzz(data);
}
