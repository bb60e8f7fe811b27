//! The figures of each report. The fields of these types are the JSON that `--json` prints.

pub mod alloc;
pub mod baseline;
pub mod blocked;
pub mod counters;
pub mod cpu;
pub mod events;
pub mod exceptions;
pub mod gc;
pub mod jit;
pub mod lines;
pub mod per_operation;
pub mod requests;
pub mod summary;
pub mod tree;
pub mod warnings;
mod weighted;

use super::figures::{method_name, percent, ranked, ratio, seconds, sum};
