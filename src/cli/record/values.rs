//! The values of a recording's options, as people type them.

use std::time::Duration;

use crate::cli::units;

pub fn frequency(text: &str) -> Result<u32, String> {
    let hertz = text.to_lowercase().trim().trim_end_matches("hz").trim().parse().ok();
    hertz.filter(|hertz| (1..=50_000).contains(hertz)).ok_or_else(|| "give a whole number from 1 to 50000".into())
}

pub fn max_size(text: &str) -> Result<u64, String> {
    let size = units::size(text)?;
    if size == 0 || size >= 16 << 10 { Ok(size) } else { Err("give 16KiB or more, or 0 for no limit".into()) }
}

pub fn buffer_size(text: &str) -> Result<usize, String> {
    let size = units::size(text)? as usize;
    if (4 << 10..=1 << 30).contains(&size) {
        Ok(size)
    } else {
        Err("give a size from 4KiB to 1GiB, with its unit".into())
    }
}

/// The time between two files, or two values of a counter.
pub fn period(text: &str) -> Result<Duration, String> {
    let period = units::duration(text)?;
    if period >= Duration::from_millis(100) { Ok(period) } else { Err("give 100ms or more".into()) }
}
