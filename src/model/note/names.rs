//! Notes about missing names and cut stacks.

use serde::{Deserialize, Serialize};

/// A note about missing names and cut stacks.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum NamesNote {
    #[error("{0}")]
    Text(String),
}
