//! Why a walk up a stack stopped.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum StackEnd {
    Root,
    BytesRanOut,
    NoRule,
    DepthLimit,
    /// It reached the root, but by a frame pointer that may have led past some frames.
    MaySkip,
    /// The kernel was replacing the thread's registers, for a signal handler or after one.
    SignalSwitch,
}

impl StackEnd {
    pub const ALL: [StackEnd; 6] = [
        StackEnd::Root,
        StackEnd::BytesRanOut,
        StackEnd::NoRule,
        StackEnd::DepthLimit,
        StackEnd::MaySkip,
        StackEnd::SignalSwitch,
    ];

    /// The name of its count in a trace.
    pub fn key(self) -> &'static str {
        match self {
            StackEnd::Root => "stacks.whole",
            StackEnd::BytesRanOut => "stacks.cut.bytes_ran_out",
            StackEnd::NoRule => "stacks.cut.no_rule",
            StackEnd::DepthLimit => "stacks.cut.depth_limit",
            StackEnd::MaySkip => "stacks.may_skip",
            StackEnd::SignalSwitch => "stacks.cut.signal_switch",
        }
    }

    /// The name of the frame that stands in for the missing root of a cut stack.
    pub fn marker(self) -> Option<&'static str> {
        match self {
            StackEnd::Root => None,
            StackEnd::BytesRanOut => Some("[stack cut: bytes ran out]"),
            StackEnd::NoRule => Some("[stack cut: no unwind rule]"),
            StackEnd::DepthLimit => Some("[stack cut: too deep]"),
            StackEnd::MaySkip => Some("[frames may be missing]"),
            StackEnd::SignalSwitch => Some("[stack cut: entering or leaving a signal handler]"),
        }
    }
}
