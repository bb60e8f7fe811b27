//! What a recording has to tell its user. Each note is worded in the file that defines it.

mod host;
mod names;
mod network;
mod runtime;

use serde::{Deserialize, Serialize};

pub use self::host::*;
pub use self::names::*;
pub use self::network::*;
pub use self::runtime::*;

/// Something that the user should know. It goes into the summary and the file.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Note {
    #[error(transparent)]
    Host(#[from] HostNote),
    #[error(transparent)]
    Names(#[from] NamesNote),
    #[error(transparent)]
    Runtime(#[from] RuntimeNote),
    #[error(transparent)]
    Fetch(#[from] FetchProblem),
}
