//! Each source yields timestamped records. Putting them in order is the job of `pipeline`.

pub mod inbox;
#[cfg(any(test, fuzzing))]
pub mod kernel_fuzz;
pub mod perf_record;
pub mod runtime;
pub mod sampler;
pub mod side_band;
pub mod tracepoints;
pub mod tracker;
pub mod vitals;
