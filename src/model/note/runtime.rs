//! Notes about a .NET runtime.

use serde::{Deserialize, Serialize};

/// A note about a .NET runtime.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum RuntimeNote {
    #[error("{0}")]
    Text(String),
}
