//! Notes about missing names and cut stacks.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A note about missing names and cut stacks.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum NamesNote {
    #[error("kernel frames have no names, as /proc/kallsyms hides its addresses")]
    KernelHidden,
    #[error("frames in {path} may lack names or callers: {problem}")]
    BadBinary { path: Arc<str>, problem: String },
    #[error("methods of {path} have no source lines: {problem}")]
    NoLines { path: Arc<str>, problem: String },
}
