//! Estimates what a rundown would cost a process, before it is asked for.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use crate::model::{Pid, RundownRisk};

const MIB: u64 = 1 << 20;
/// What a small method takes of executable memory, with its stub. Larger methods make the estimate err on the safe side.
const CODE_BYTES_A_METHOD: u64 = 96;
/// The precompiled methods, modules and buffers of any rundown.
const BASE_BYTES: u64 = 6 * MIB;
const LONGEST_SAFE_PAUSE: Duration = Duration::from_secs(1);

/// The memory that a rundown takes in its target, and the time for which that can compile nothing.
#[derive(Debug, Clone, Copy)]
pub struct RundownCost {
    bytes: u64,
    pause: Duration,
}

impl RundownCost {
    pub fn of(pid: Pid, major_version: u32) -> RundownCost {
        let maps = std::fs::File::open(format!("/proc/{pid}/maps")).into_iter();
        let lines = maps.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        let code_bytes: u64 = lines.filter_map(|line| generated_code_bytes(&String::from_utf8_lossy(&line))).sum();
        RundownCost::of_methods(code_bytes / CODE_BYTES_A_METHOD, major_version)
    }

    fn of_methods(methods: u64, major_version: u32) -> RundownCost {
        let thousands = methods as f64 / 1000.0;
        // Before .NET 9 a rundown includes each method's IL map, which is slow to find and outlives the session.
        let (bytes_each, seconds) = match major_version {
            9.. => (500, 0.004 * thousands),
            _ => (1300, 0.015 * thousands + 0.000_2 * thousands * thousands),
        };
        RundownCost { bytes: BASE_BYTES + methods * bytes_each, pause: Duration::from_secs_f64(seconds) }
    }

    /// `None` if it is safe in a process that has `free_bytes` left. Half of those stay the process's own.
    pub fn risk(self, free_bytes: u64) -> Option<RundownRisk> {
        if self.bytes > free_bytes / 2 {
            return Some(RundownRisk::Memory { needed_mib: self.bytes.div_ceil(MIB), free_mib: free_bytes / MIB });
        }
        (self.pause > LONGEST_SAFE_PAUSE)
            .then(|| RundownRisk::Pause { seconds: self.pause.as_secs_f64().round() as u64 })
    }
}

/// The size of a line of `maps`, if a runtime's JIT writes there.
fn generated_code_bytes(line: &str) -> Option<u64> {
    let mut columns = line.split_ascii_whitespace();
    let (start, end) = columns.next()?.split_once('-')?;
    let access = columns.next()?;
    let is_generated = match columns.nth(3) {
        Some(path) => path == "/memfd:doublemapper" && access.contains('x'),
        // With W^X switched off.
        None => access.starts_with("rwx"),
    };
    u64::from_str_radix(end, 16).ok()?.checked_sub(u64::from_str_radix(start, 16).ok()?).filter(|_| is_generated)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rundowns_that_harmed_a_service_are_risky() {
        let risk = |methods, major, free_mib| RundownCost::of_methods(methods, major).risk(free_mib * MIB);
        assert_eq!(risk(50_000, 8, 40), Some(RundownRisk::Memory { needed_mib: 68, free_mib: 40 }));
        assert_eq!(risk(200_000, 8, 4000), Some(RundownRisk::Pause { seconds: 11 }));
        assert_eq!([risk(10_000, 8, 100), risk(100_000, 10, 200)], [None, None]);
    }

    #[test]
    fn only_the_jits_executable_memory_counts() {
        let lines = [
            "1000-3000 r-xs 00000000 00:01 7 /memfd:doublemapper (deleted)",
            "3000-4000 rwxp 00000000 00:00 0 ",
            "4000-9000 rw-s 00002000 00:01 7 /memfd:doublemapper (deleted)",
            "9000-f000 r-xp 00000000 08:01 9 /app/Shop.dll",
        ];
        assert_eq!(lines.map(generated_code_bytes), [Some(0x2000), Some(0x1000), None, None]);
    }
}
