//! Numbers that are easy to mix up.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

number! {
    /// A process as ucollect's own PID namespace numbers it.
    Pid(u32)
}
number! {
    /// A thread as ucollect's own PID namespace numbers it.
    Tid(u32)
}
number! {
    /// A byte position in a binary on disk; the same in every process that maps it.
    FileOffset(u64)
}
number! {
    /// Nanoseconds on the kernel's `CLOCK_MONOTONIC`, outside any time namespace.
    Timestamp(u64)
}

impl Pid {
    pub fn main_thread(self) -> Tid {
        Tid(self.0)
    }
}

impl Timestamp {
    /// The time from `earlier` to this moment; zero if it is not earlier.
    pub fn since(self, earlier: Timestamp) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Timestamp;

    fn add(self, span: Duration) -> Timestamp {
        Timestamp(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Timestamp;

    fn sub(self, span: Duration) -> Timestamp {
        Timestamp(self.0.saturating_sub(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}
