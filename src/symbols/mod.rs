//! Frames to names.
mod short_name;
pub use short_name::{is_framework_module, short_name};
