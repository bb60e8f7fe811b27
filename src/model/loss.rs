//! The ways in which a record can fail to reach the file.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Loss {
    SampleRingFull,
    SamplesShed,
    SideBandRingFull,
    EventRingFull,
    RuntimeBufferFull,
    EventsShed,
    Malformed,
    WaitsPastMaxSize,
}

impl Loss {
    /// The name of its count in a trace.
    pub fn key(self) -> &'static str {
        match self {
            Loss::SampleRingFull => "lost.samples.ring_full",
            Loss::SamplesShed => "lost.samples.shed",
            Loss::SideBandRingFull => "lost.mappings.ring_full",
            Loss::EventRingFull => "lost.events.ring_full",
            Loss::RuntimeBufferFull => "lost.events.runtime_buffer_full",
            Loss::EventsShed => "lost.events.shed",
            Loss::Malformed => "lost.events.malformed",
            Loss::WaitsPastMaxSize => "lost.events.max_size",
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Loss::SampleRingFull => "samples, as the kernel's buffer was full (raise --buffer-size)",
            Loss::SamplesShed => "samples, shed as ucollect fell behind (lower --frequency)",
            Loss::SideBandRingFull => "mapping records, as the kernel's buffer was full (/proc was read again)",
            Loss::EventRingFull => "events, as the kernel's buffer was full (raise --buffer-size)",
            Loss::RuntimeBufferFull => "events, as a .NET runtime's buffer was full (choose fewer providers)",
            Loss::EventsShed => "events, shed as ucollect fell behind (choose fewer providers)",
            Loss::Malformed => "events that could not be decoded",
            Loss::WaitsPastMaxSize => "waits that were going on as a file ended, and did not fit (raise --max-size)",
        }
    }

    pub fn is_of_samples(self) -> bool {
        matches!(self, Loss::SampleRingFull | Loss::SamplesShed)
    }
}
