//! Runs saved records through the pipeline again, without root: for tests, for profiling and for core files.

mod capture;
mod fixture;
mod player;
mod saved_memory;

use std::path::Path;
use std::sync::Arc;

pub use self::capture::Capture;
pub use self::fixture::make_fixture;
use self::player::{Player, Replayed};
use super::destination::OutputPlan;
use crate::model::Timestamp;
use crate::pipeline::{self, Batch};
use crate::record::Record;
use crate::resolve::Host;
use crate::sys::own_process;

/// `source` is a capture, or the folder of a fixture. Each of a capture's `copies` has processes and CPUs of its own.
pub fn replay(source: &Path, copies: u32, output: OutputPlan) -> anyhow::Result<Replayed> {
    own_process::tune_allocator();
    if source.is_dir() { fixture::replay(source, output) } else { capture::replay(source, copies, output) }
}

/// Writes records that no live source made, such as the stacks of a core file. They lie between `start` and `end`.
pub fn write_records(records: Vec<Record>, start: Timestamp, end: Timestamp, output: OutputPlan) -> anyhow::Result<()> {
    let options = pipeline::Options {
        start,
        header_keys: Vec::new(),
        period_ns: 1_000_000,
        symbol_dirs: Arc::default(),
        with_inlines: false,
        max_size: None,
        rotate: None,
    };
    let mut player = Player::start(options, Host::current(), output)?;
    player.push(Batch { time: end, records });
    player.finish().map(drop)
}
