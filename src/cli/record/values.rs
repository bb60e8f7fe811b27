//! The values of a recording's options, as people type them.

use std::time::Duration;

use crate::cli::units;
use crate::model::Pid;

/// One value of `-p`.
#[derive(Debug, Clone)]
pub struct PidList(pub Vec<Pid>);

pub fn pid(text: &str) -> Result<Pid, String> {
    match pid_list(text)?.0[..] {
        [pid] => Ok(pid),
        [first, ..] => Err(format!("this takes one process; choose one, as in -p {first}")),
        [] => unreachable!("a list is never empty"),
    }
}

/// `pgrep` puts a line between PIDs, and `pidof` a space.
pub fn pid_list(text: &str) -> Result<PidList, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let pids: Option<Vec<Pid>> = words.map(|word| word.parse().ok().filter(|&pid| pid > 0).map(Pid)).collect();
    match pids {
        Some(pids) if pids.is_empty() => Err("it is empty; `ucollect ps` lists the .NET processes".into()),
        Some(pids) => Ok(PidList(pids)),
        None => Err("a PID is a number above 0; for a name, use -n".into()),
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pids_may_be_listed_as_pgrep_and_pidof_print_them() {
        for text in ["7\n8\n", "7 8", " 7, 8"] {
            assert_eq!(pid_list(text).unwrap().0, [Pid(7), Pid(8)]);
            assert!(pid(text).unwrap_err().contains("-p 7"));
        }
        for text in ["", "\n", "0", "7 Shop", "-7"] {
            assert!(pid_list(text).is_err(), "{text}");
        }
    }
}
