//! Follows one process's compiling of methods and loading of assemblies.
//!
//! Each can set off the other on the same thread. The time of what is nested counts only for itself.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::origin::Origin;
use super::sums::Total;
use crate::model::JitMethod;

/// The slowest are kept, since a process can go on compiling for ever.
const KEPT: usize = 10_000;
/// Deeper starts are of work whose end never came.
const MAX_NESTING: usize = 32;
const CHECKPOINT_INTERVAL: u64 = 10_000_000;

/// One compiled body of a method.
#[derive(Debug)]
pub struct Compiled {
    pub name: Box<str>,
    pub module: u64,
    pub time: u64,
    pub nanoseconds: u64,
}

/// Numbers of methods or assemblies, with their nanoseconds.
#[derive(Debug, Default, Clone, Copy)]
pub struct Work {
    pub compiled: Total,
    /// The part of `compiled` that a thread of the program waited for.
    pub waited_for: Total,
    pub loaded: Total,
}

#[derive(Debug, PartialEq, Eq)]
enum Task {
    Compile { method_id: u64 },
    Load { assembly: String },
}

/// A task that has started.
#[derive(Debug)]
struct Open {
    task: Task,
    start: u64,
    nested: u64,
}

/// The work that ended in the chosen time. Times are nanoseconds from the start of the trace.
#[derive(Debug, Default)]
pub struct JitHistory {
    pub total: Work,
    /// Whether the trace says when compiling starts. If not, every method seems to take no time.
    pub is_timed: bool,
    pub dynamic_methods: u64,
    /// In no order.
    pub slowest: Vec<Compiled>,
    pub by_tier: BTreeMap<String, Total>,
    pub by_module: FxHashMap<u64, Total>,
    pub module_paths: FxHashMap<u64, String>,
    /// By an assembly's simple name.
    pub loads: BTreeMap<String, Total>,
    /// What `total` was as time went on.
    checkpoints: Vec<(u64, Work)>,
    /// By thread.
    open: FxHashMap<usize, Vec<Open>>,
}

impl JitHistory {
    pub fn start_compiling(&mut self, origin: Origin, method_id: u64) {
        self.is_timed = true;
        self.start(origin, Task::Compile { method_id });
    }

    pub fn end_compiling(&mut self, origin: Origin, method: &JitMethod, is_background: bool, is_chosen: bool) {
        let nanoseconds = self.end(origin, &Task::Compile { method_id: method.method_id });
        // The runtime's stubs are announced as methods with no id.
        if !is_chosen || method.method_id == 0 {
            return;
        }
        let one = Total { count: 1, amount: nanoseconds };
        let tier = tier(&method.name);
        self.total.compiled.add(one);
        if !is_background && !matches!(tier, "Tier1" | "Tier1-Instrumented") {
            self.total.waited_for.add(one);
        }
        self.dynamic_methods += u64::from(method.is_dynamic);
        self.by_tier.entry(tier.to_owned()).or_default().add(one);
        self.by_module.entry(method.module_id).or_default().add(one);
        self.slowest.push(Compiled {
            name: method.name.clone(),
            module: method.module_id,
            time: origin.time,
            nanoseconds,
        });
        if self.slowest.len() >= 2 * KEPT {
            self.slowest.select_nth_unstable_by_key(KEPT, |method| Reverse(method.nanoseconds));
            self.slowest.truncate(KEPT);
        }
        self.mark(origin.time);
    }

    pub fn start_loading(&mut self, origin: Origin, assembly: &str) {
        self.start(origin, Task::Load { assembly: simple_name(assembly) });
    }

    pub fn end_loading(&mut self, origin: Origin, assembly: &str, is_chosen: bool) {
        let one = Total { count: 1, amount: self.end(origin, &Task::Load { assembly: simple_name(assembly) }) };
        if is_chosen {
            self.total.loaded.add(one);
            let name = if self.loads.len() < KEPT { simple_name(assembly) } else { "(other assemblies)".into() };
            self.loads.entry(name).or_default().add(one);
            self.mark(origin.time);
        }
    }

    /// For a gap in the recording, in which whatever was going on has ended.
    pub fn interrupt(&mut self) {
        self.open.clear();
    }

    /// The work that had been done by then, to within 10 ms.
    pub fn until(&self, time: u64) -> Work {
        self.checkpoints.iter().rev().find(|(at, _)| *at <= time).map_or_else(Work::default, |&(_, work)| work)
    }

    fn start(&mut self, origin: Origin, task: Task) {
        let open = self.open.entry(origin.thread).or_default();
        if open.len() == MAX_NESTING {
            open.remove(0);
        }
        open.push(Open { task, start: origin.time, nested: 0 });
    }

    /// Returns the task's own nanoseconds, or 0 if it was not seen to start.
    fn end(&mut self, origin: Origin, task: &Task) -> u64 {
        let Some(open) = self.open.get_mut(&origin.thread) else { return 0 };
        let Some(index) = open.iter().rposition(|open| open.task == *task) else { return 0 };
        let length = origin.time.saturating_sub(open[index].start);
        let own = length.saturating_sub(open[index].nested);
        open.truncate(index);
        if let Some(outer) = open.last_mut() {
            outer.nested = outer.nested.saturating_add(length);
        }
        own
    }

    fn mark(&mut self, time: u64) {
        match self.checkpoints.last_mut() {
            Some((at, work)) if time.saturating_sub(*at) < CHECKPOINT_INTERVAL => *work = self.total,
            _ => self.checkpoints.push((time, self.total)),
        }
    }
}

/// The tier at the end of a method's name.
pub fn tier(name: &str) -> &str {
    name.strip_suffix(']').and_then(|name| name.rsplit_once(")[")).map_or("unknown", |(_, tier)| tier)
}

/// `Shop` for `Shop, Version=1.0.0.0, Culture=neutral`.
fn simple_name(assembly: &str) -> String {
    assembly.split(',').next().unwrap_or(assembly).to_owned()
}
