//! Why a runtime's memory, or one structure in it, cannot be read.

use std::io;

use crate::binary::BinaryError;

pub type Result<T> = std::result::Result<T, ReadError>;

/// Why one structure could not be read. It may have been freed or changed meanwhile.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("nothing can be read at {0:#x}")]
    Unreadable(u64),
    #[error("its {0} is not as expected")]
    Invalid(&'static str),
    #[error("it does not say where {0}.{1} lies")]
    NoOffset(&'static str, &'static str),
}

impl From<BinaryError> for ReadError {
    fn from(_: BinaryError) -> ReadError {
        ReadError::Invalid("metadata")
    }
}

/// Why a process's runtime cannot be read at all.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it has no .NET runtime loaded")]
    NoRuntime,
    #[error("its runtime is still starting")]
    Starting,
    #[error("the memory of .NET {0} cannot be read, only that of .NET 8 and later")]
    UnknownVersion(String),
    #[error("its runtime's memory is laid out in an unknown way ({0})")]
    FailedCheck(#[from] ReadError),
    #[error("its memory cannot be opened: {0}")]
    Io(#[from] io::Error),
}

/// Fails unless a fact about `what` holds.
pub fn ensure(holds: bool, what: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(ReadError::Invalid(what)) }
}
