//! What is known of the way from one code address to its caller.

use std::sync::Arc;

use super::complex::ComplexRule;
use crate::model::{FileOffset, FrameRule};

/// How to get from a frame to its caller.
#[derive(Debug, Clone)]
pub enum Rule {
    Frame(FrameRule),
    /// The outermost frame of a thread.
    Root,
    Complex(Arc<ComplexRule>),
    /// Nothing is known of the frame. The frame pointer leads on, but past the caller if this code does not set it.
    FramePointer,
    /// A leaf whose code is gone, and may have had no frame. The frame pointer serves if it can skip no caller.
    Vanished {
        otherwise: Option<FrameRule>,
    },
}

/// A rule, and how far it can be trusted.
#[derive(Debug, Clone)]
pub struct Step {
    pub rule: Rule,
    /// It comes from no table, so the caller that it leads to is checked.
    pub is_guess: bool,
}

impl Step {
    pub fn exact(rule: Rule) -> Step {
        Step { rule, is_guess: false }
    }

    pub fn guess(rule: FrameRule) -> Step {
        Step { rule: Rule::Frame(rule), is_guess: true }
    }

    /// The last resort.
    pub fn frame_pointer() -> Step {
        Step { rule: Rule::FramePointer, is_guess: true }
    }
}

/// How a thread came to be at an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Position {
    /// The address is the next instruction to run: a leaf, or the frame under a signal handler.
    Interrupted,
    /// The address is a return address. If the call never returns, it may lie past the end of the function.
    AfterCall,
}

impl Position {
    /// An offset that is certain to lie inside the function.
    pub(super) fn inside(self, at: FileOffset) -> Option<FileOffset> {
        at.0.checked_sub((self == Position::AfterCall).into()).map(FileOffset)
    }
}
