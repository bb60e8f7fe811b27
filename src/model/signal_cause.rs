//! What raised a signal that is likely to end its process.

use serde::{Deserialize, Serialize};

/// The numbers are those of `bpf/fatal_signals.h`, and of the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SignalCause {
    /// The thread itself, as by `abort`.
    Raised = 1,
    /// Someone's `kill`, so the thread that takes it is not to blame.
    Sent = 2,
    /// An instruction of the thread.
    Fault = 3,
    StackOverflow = 4,
}

impl SignalCause {
    pub fn from_number(number: u32) -> Option<SignalCause> {
        let all = [SignalCause::Raised, SignalCause::Sent, SignalCause::Fault, SignalCause::StackOverflow];
        all.into_iter().find(|&cause| cause as u32 == number)
    }
}
