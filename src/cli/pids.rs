//! Process ids as people type them.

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
