//! The ways in which a record can fail to reach the file.

use serde::{Deserialize, Serialize};

/// What was lost, and why.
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
    SamplesThrottled,
    WaitRingFull,
    WaitsShed,
    SamplesShedForDisk,
    WaitsShedForDisk,
    EventsShedForDisk,
    SamplesShedForMemory,
    WaitsShedForMemory,
    EventsShedForMemory,
    SamplesUnwritten,
    WaitsUnwritten,
    EventsUnwritten,
    NamesShed,
}

/// What keeps ucollect from taking more rows, where that is not its own speed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bottleneck {
    Disk,
    MemoryLimit,
}

impl Loss {
    pub const ALL: [Loss; 21] = [
        Loss::NamesShed,
        Loss::SampleRingFull,
        Loss::SamplesShed,
        Loss::SideBandRingFull,
        Loss::EventRingFull,
        Loss::RuntimeBufferFull,
        Loss::EventsShed,
        Loss::Malformed,
        Loss::WaitsPastMaxSize,
        Loss::SamplesThrottled,
        Loss::WaitRingFull,
        Loss::WaitsShed,
        Loss::SamplesShedForDisk,
        Loss::WaitsShedForDisk,
        Loss::EventsShedForDisk,
        Loss::SamplesShedForMemory,
        Loss::WaitsShedForMemory,
        Loss::EventsShedForMemory,
        Loss::SamplesUnwritten,
        Loss::WaitsUnwritten,
        Loss::EventsUnwritten,
    ];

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
            Loss::SamplesThrottled => "lost.samples.throttled",
            Loss::WaitRingFull => "lost.waits.ring_full",
            Loss::WaitsShed => "lost.waits.shed",
            Loss::SamplesShedForDisk => "lost.samples.slow_disk",
            Loss::WaitsShedForDisk => "lost.waits.slow_disk",
            Loss::EventsShedForDisk => "lost.events.slow_disk",
            Loss::SamplesShedForMemory => "lost.samples.memory_limit",
            Loss::WaitsShedForMemory => "lost.waits.memory_limit",
            Loss::EventsShedForMemory => "lost.events.memory_limit",
            Loss::SamplesUnwritten => "lost.samples.unwritten",
            Loss::WaitsUnwritten => "lost.waits.unwritten",
            Loss::EventsUnwritten => "lost.events.unwritten",
            Loss::NamesShed => "lost.names.shed",
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Loss::SampleRingFull => "samples, as the kernel's buffer was full (raise --buffer-size)",
            Loss::SamplesShed => "samples, shed as ucollect fell behind (lower --frequency)",
            Loss::SideBandRingFull => "mapping records, as the kernel's buffer was full (/proc was read again)",
            Loss::EventRingFull => "events, as the kernel's buffer was full (raise --buffer-size)",
            Loss::RuntimeBufferFull => {
                "events that were over 64 KB, or found a .NET runtime's buffer full (raise --runtime-buffer, or choose fewer providers)"
            }
            Loss::EventsShed => "events, shed as ucollect fell behind (choose fewer providers)",
            Loss::Malformed => "events that could not be decoded",
            Loss::NamesShed => "names of new methods, shed as ucollect or its disk fell behind",
            Loss::WaitsPastMaxSize => "waits that were going on as a file ended, and did not fit (raise --max-size)",
            Loss::SamplesThrottled => {
                "samples, as the kernel throttled sampling (keep --frequency under kernel.perf_event_max_sample_rate)"
            }
            Loss::WaitRingFull => "waits, as the kernel's buffer was full (raise --buffer-size)",
            Loss::WaitsShed => "waits, shed as ucollect fell behind (record fewer processes)",
            Loss::SamplesShedForDisk => "samples, shed as the disk did not keep up (choose another with -o)",
            Loss::WaitsShedForDisk => "waits, shed as the disk did not keep up (choose another with -o)",
            Loss::EventsShedForDisk => "events, shed as the disk did not keep up (choose another with -o)",
            Loss::SamplesShedForMemory => "samples, shed to stay under ucollect's own memory limit (raise it)",
            Loss::WaitsShedForMemory => "waits, shed to stay under ucollect's own memory limit (raise it)",
            Loss::EventsShedForMemory => "events, shed to stay under ucollect's own memory limit (raise it)",
            Loss::SamplesUnwritten => "samples that are not in the file, as it was damaged or could not be written",
            Loss::WaitsUnwritten => "waits that are not in the file, as it was damaged or could not be written",
            Loss::EventsUnwritten => "events that are not in the file, as it was damaged or could not be written",
        }
    }

    pub fn is_of_samples(self) -> bool {
        self.key().starts_with("lost.samples.")
    }

    pub fn is_of_waits(self) -> bool {
        self.key().starts_with("lost.waits.")
    }

    /// Rows that were shed get `bottleneck` as their cause. Every other loss keeps its own.
    pub fn blamed_on(self, bottleneck: Bottleneck) -> Loss {
        match (self, bottleneck) {
            (Loss::SamplesShed, Bottleneck::Disk) => Loss::SamplesShedForDisk,
            (Loss::WaitsShed, Bottleneck::Disk) => Loss::WaitsShedForDisk,
            (Loss::EventsShed, Bottleneck::Disk) => Loss::EventsShedForDisk,
            (Loss::SamplesShed, Bottleneck::MemoryLimit) => Loss::SamplesShedForMemory,
            (Loss::WaitsShed, Bottleneck::MemoryLimit) => Loss::WaitsShedForMemory,
            (Loss::EventsShed, Bottleneck::MemoryLimit) => Loss::EventsShedForMemory,
            _ => self,
        }
    }
}
