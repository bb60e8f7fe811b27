//! A trace as TraceEvent sees it, through the program in `tests/judge`.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::ops::{Deref, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::host::Job;
use super::{Managed, cache, cmd, dotnet, run};

const CPU: &str = "Universal.Events/cpu";

#[derive(Deserialize)]
pub struct Trace {
    pub events_lost: u64,
    /// Samples too, in time order.
    pub events: Vec<Event>,
    pub processes: Vec<TraceProcess>,
    pub gcs: Vec<Gc>,
    in_time_order: bool,
    stacks: Vec<Stack>,
}

#[derive(Debug, Deserialize)]
pub struct Event {
    /// `Provider/Event`.
    pub name: String,
    pub id: u32,
    pub version: u32,
    pub pid: u32,
    pub tid: u32,
    pub cpu: i32,
    /// Since the start of the trace.
    pub ms: f64,
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub ticks: i64,
    pub activity: Option<String>,
    pub related_activity: Option<String>,
    /// Numbers are plain decimal, and byte arrays hexadecimal.
    pub fields: BTreeMap<String, String>,
    /// The payload in hexadecimal, for `Universal.Events` only.
    pub raw: Option<String>,
    #[serde(skip)]
    pub stack: Stack,
    stack_number: usize,
}

#[derive(Debug, Deserialize)]
pub struct TraceProcess {
    pub pid: u32,
    pub name: String,
    pub command_line: String,
}

/// A row of PerfView's GCStats.
#[derive(Debug, Deserialize)]
pub struct Gc {
    pub pid: u32,
    pub number: u32,
    pub generation: u32,
    pub reason: String,
    pub kind: String,
    pub pause_ms: f64,
    pub heap_after_mb: Option<f64>,
    pub is_complete: bool,
    pub allocated_mb: f64,
    pub process_pause_percent: f64,
}

/// Frames as `module!function`, root first; `?` stands for a missing name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Stack(Arc<[String]>);

/// Some of a trace's events.
#[derive(Clone)]
pub struct Events<'a>(Vec<&'a Event>);

pub(super) fn run_judge(paths: &[PathBuf]) -> String {
    let library = |name| cache().join(format!("diagnostics/Microsoft.Diagnostics.{name}.dll"));
    let judge = Managed::new("../judge/Judge", 10)
        .reference(library("Tracing.TraceEvent"))
        .reference(library("FastSerialization"));
    let mut command = cmd![dotnet(10), judge.compile()];
    let finished = run(command.args(paths).env("DOTNET_EnableDiagnostics", "0").env("DOTNET_TieredPGO", "0"));
    assert_eq!(finished.status, 0, "TraceEvent cannot read {}", finished.stderr);
    finished.stdout
}

impl Trace {
    /// Fails unless TraceEvent reads the whole file and finds it in time order. From the guest, the file must lie
    /// in the test's folder, and not on a mount of the guest's own.
    #[track_caller]
    pub fn read(path: impl AsRef<Path>) -> Trace {
        Trace::read_all(&[path]).remove(0)
    }

    /// Much quicker than reading each alone.
    #[track_caller]
    pub fn read_all(paths: &[impl AsRef<Path>]) -> Vec<Trace> {
        let lines = Job::Judge(paths.iter().map(|path| std::path::absolute(path).unwrap()).collect()).run();
        let mut traces: Vec<Trace> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(traces.len(), paths.len());
        for trace in &mut traces {
            assert!(trace.in_time_order, "TraceEvent finds events out of time order");
            for event in &mut trace.events {
                event.stack = trace.stacks[event.stack_number].clone();
            }
        }
        traces
    }

    pub fn all(&self) -> Events<'_> {
        Events(self.events.iter().collect())
    }

    /// The events with exactly this `Provider/Event` name.
    pub fn named(&self, name: &str) -> Events<'_> {
        self.all().filter(|event| event.name == name)
    }

    pub fn all_samples(&self) -> Events<'_> {
        self.named(CPU)
    }

    pub fn samples(&self, pid: u32) -> Events<'_> {
        self.all_samples().of(pid)
    }

    /// The last process that had this PID.
    #[track_caller]
    pub fn process(&self, pid: u32) -> &TraceProcess {
        let found = self.processes.iter().rfind(|process| process.pid == pid);
        found.unwrap_or_else(|| panic!("process {pid} is not in the trace"))
    }

    /// One of the totals that ucollect keeps in the file, such as `stacks.whole`; 0 if it is absent.
    pub fn count(&self, name: &str) -> u64 {
        let rows = self.named("UCollect/Count").filter(|row| row.field("Name") == name);
        rows.last().map_or(0, |row| row.number("Value"))
    }

    /// The warnings that ucollect keeps in the file, one to a line.
    pub fn notes(&self) -> String {
        self.named("UCollect/Note").iter().map(|note| note.field("Text")).collect::<Vec<_>>().join("\n")
    }
}

impl Event {
    #[track_caller]
    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).unwrap_or_else(|| panic!("{} has no {name}, only {:?}", self.name, self.fields))
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        self.field(name).parse().unwrap()
    }
}

impl Stack {
    /// Whether it has frames that contain these names, in this order from the root. Others may lie between.
    pub fn through(&self, names: &[&str]) -> bool {
        let mut frames = self.iter();
        names.iter().all(|name| frames.any(|frame| frame.contains(name)))
    }

    /// As [`Stack::through`], with no frame between.
    pub fn has_chain(&self, names: &[&str]) -> bool {
        self.windows(names.len()).any(|frames| frames.iter().zip(names).all(|(frame, name)| frame.contains(name)))
    }
}

impl Deref for Stack {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl<'a> Events<'a> {
    pub fn filter(&self, wanted: impl Fn(&Event) -> bool) -> Events<'a> {
        Events(self.iter().copied().filter(|event| wanted(event)).collect())
    }

    pub fn of(&self, pid: u32) -> Events<'a> {
        self.filter(|event| event.pid == pid)
    }

    pub fn on_thread(&self, tid: u32) -> Events<'a> {
        self.filter(|event| event.tid == tid)
    }

    pub fn through(&self, names: &[&str]) -> Events<'a> {
        self.filter(|event| event.stack.through(names))
    }

    /// Asserts the percentage whose stack passes through these names.
    #[track_caller]
    pub fn assert_share(&self, names: &[&str], percent: impl RangeBounds<f64> + Debug) {
        self.assert_percent(&format!("through {names:?}"), |stack| stack.through(names), percent);
    }

    /// Asserts the percentage whose stack is as wanted. A failure shows the commonest stacks that are to blame.
    #[track_caller]
    pub fn assert_percent(&self, what: &str, wanted: impl Fn(&Stack) -> bool, percent: impl RangeBounds<f64> + Debug) {
        assert!(!self.is_empty(), "{what}: there are no events to judge");
        let found = 100.0 * self.filter(|event| wanted(&event.stack)).len() as f64 / self.len() as f64;
        if !percent.contains(&found) {
            let too_many = (0..=found as u32).any(|less| percent.contains(&f64::from(less)));
            let culprits = self.filter(|event| wanted(&event.stack) == too_many).commonest_stacks();
            panic!("{what}: {found:.2}% of {} is outside {percent:?}\n{culprits}", self.len());
        }
    }

    pub fn commonest_stacks(&self) -> String {
        let mut counts = HashMap::<&Stack, usize>::new();
        self.iter().for_each(|event| *counts.entry(&event.stack).or_default() += 1);
        let mut counts: Vec<_> = counts.into_iter().map(|(stack, count)| (count, stack.join(" > "))).collect();
        counts.sort_by(|a, b| b.cmp(a));
        counts.iter().take(6).map(|(count, stack)| format!("{count:6} {stack:.2000}\n")).collect()
    }
}

impl<'a> Deref for Events<'a> {
    type Target = [&'a Event];

    fn deref(&self) -> &[&'a Event] {
        &self.0
    }
}
