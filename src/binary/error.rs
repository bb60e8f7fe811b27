//! Why a binary, or a part of one, cannot be used.

use std::io;

pub type Result<T> = std::result::Result<T, BinaryError>;

/// What is wrong with a binary. The text follows the binary's name.
#[derive(Debug, thiserror::Error)]
pub enum BinaryError {
    #[error("it cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("it ends before byte {0}")]
    Truncated(u64),
    #[error("its {what} takes {size} bytes, over the limit of {limit}")]
    OverLimit { what: &'static str, size: u64, limit: u64 },
    #[error("its {0} is damaged")]
    Damaged(&'static str),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("its {0} is from another build, and is ignored")]
    OtherBuild(&'static str),
}

pub fn check_limit(what: &'static str, size: u64, limit: u64) -> Result<()> {
    if size <= limit { Ok(()) } else { Err(BinaryError::OverLimit { what, size, limit }) }
}

/// A value that is computed on first use. A failure is reported once, and the value is absent from then on.
pub struct Lazy<T>(Option<Option<T>>);

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Lazy(None)
    }
}

impl<T> Lazy<T> {
    pub fn get_or_load(&mut self, load: impl FnOnce() -> Result<Option<T>>) -> Result<Option<&mut T>> {
        if self.0.is_none() {
            self.0 = Some(None);
            self.0 = Some(load()?);
        }
        Ok(self.0.as_mut().and_then(Option::as_mut))
    }

    pub fn loaded(&self) -> Option<&T> {
        self.0.as_ref()?.as_ref()
    }
}

/// The first thing that went wrong with a binary. Its other parts stay in use.
#[derive(Default)]
pub struct Problem(Option<String>);

impl Problem {
    pub fn note<T>(&mut self, result: Result<Option<T>>) -> Option<T> {
        result.unwrap_or_else(|error| {
            self.0.get_or_insert_with(|| error.to_string());
            None
        })
    }

    pub fn text(&self) -> Option<&str> {
        self.0.as_deref()
    }
}
