//! Notes about the kernel, the disk or a launched command.

use serde::{Deserialize, Serialize};

/// A note about the kernel, the disk or a launched command.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum HostNote {
    #[error("{0}")]
    Text(String),
}
