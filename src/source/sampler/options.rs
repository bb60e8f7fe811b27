//! What a recording asks of the sampler.

use crate::sys::bpf::Filter;

/// The share of the 256 MiB of default kernel buffers that samples may take.
const DEFAULT_TOTAL: usize = 128 << 20;

/// The ways to take a stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum SamplerKind {
    /// BPF where it loads, else perf
    Auto,
    /// Whole stacks of up to 512 KiB, filtered in the kernel
    Bpf,
    /// perf's fixed-size copy of the stack
    Perf,
}

/// What to sample, and how.
pub struct SamplerOptions {
    pub kind: SamplerKind,
    /// `None` takes no CPU samples.
    pub period_ns: Option<u64>,
    pub with_waits: bool,
    /// The waits are wanted only to explain requests, and must cost a busy service little.
    pub takes_few_short_waits: bool,
    pub buffer_bytes: Option<usize>,
    pub filter: Filter,
}

impl SamplerOptions {
    pub(super) fn ring_bytes(&self, default: usize, cpu_count: usize) -> usize {
        self.buffer_bytes.unwrap_or(default.min(DEFAULT_TOTAL / cpu_count.max(1)))
    }
}
