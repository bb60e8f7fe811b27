//! The instructions and .NET unwind codes of x86-64.

mod code;
mod execute;
mod landmarks;
mod simulate;
#[cfg(test)]
pub mod tests;
mod unwind_info;

pub use self::code::follows_call;
pub use self::landmarks::{is_musl_thread_start, is_signal_return, signal_frame};
pub use self::simulate::{runs_straight_to, trace_code, trace_from_entry, trace_from_nearby_entry};
pub use self::unwind_info::{Function, MAX_EPILOG_BYTES, MAX_UNWIND_INFO_BYTES, trim};
