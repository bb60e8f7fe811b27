//! Tells the descendants of this process from all others.

use procfs::process::Process;
use rustc_hash::FxHashMap;

use crate::model::Pid;

/// Far more generations than real process trees have. It ends a walk that reused PIDs have made a loop of.
const MAX_GENERATIONS: usize = 4096;

/// Remembers its answers, which hold for a process's whole life since orphans come to the keeper.
#[derive(Default)]
pub struct Descendants(FxHashMap<Pid, bool>);

impl Descendants {
    pub fn descendants(&mut self) -> Vec<Pid> {
        let names = std::fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.file_name());
        let pids = names.filter_map(|name| name.to_str()?.parse().ok()).map(Pid);
        self.0 = pids.filter_map(|pid| Some((pid, self.0.get(&pid).copied().or_else(|| descends(pid))?))).collect();
        self.0.iter().filter_map(|(&pid, &is_descendant)| is_descendant.then_some(pid)).collect()
    }
}

/// Whether `pid` descends from this process. `None` if it or an ancestor exited during the walk.
pub fn descends(pid: Pid) -> Option<bool> {
    let own = std::process::id().cast_signed();
    let mut ancestor = pid.0.cast_signed();
    for _ in 0..MAX_GENERATIONS {
        if ancestor == 0 {
            return Some(false);
        }
        ancestor = Process::new(ancestor).and_then(|process| process.stat()).ok()?.ppid;
        if ancestor == own {
            return Some(true);
        }
    }
    None
}
