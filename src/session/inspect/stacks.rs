//! Gets one stack for each thread, by way of a short trace that never leaves memory.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Seek};

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::core_stacks::{running_threads, write_core_stacks};
use super::subject::{Progress, Subject};
use crate::analysis::{self, ThreadGroup, thread_groups};
use crate::dotnet::Selection;
use crate::model::Pid;
use crate::session::destination::OutputPlan;
use crate::session::observer::Observer;
use crate::session::options::RecordingOptions;
use crate::session::recording::record;
use crate::source::runtime::Rundown;
use crate::source::sampler::SamplerKind;
use crate::source::tracker::Targets;

/// Long enough to catch each running thread in a sample or a wait.
const LOOK: Duration = Duration::from_millis(100);

/// How stacks are taken and named.
pub struct StackOptions {
    pub rundown: Rundown,

    pub is_raw: bool,
}

/// Passes on a recording's warnings, and nothing else.
pub struct Warnings<'a>(pub &'a mut dyn Progress);

impl Observer for Warnings<'_> {
    fn warn(&mut self, text: &str) {
        self.0.say(&format!("warning: {text}"));
    }
}

/// Returns the process's name, and its threads grouped by stack.
pub fn read_stacks(
    subject: &Subject,
    options: &StackOptions,
    progress: &mut dyn Progress,
) -> anyhow::Result<(String, Vec<ThreadGroup>)> {
    let file = Arc::new(File::from(memfd_create("stacks", MFdFlags::MFD_CLOEXEC)?));
    let output = OutputPlan { memory: Some(file.clone()), ..OutputPlan::default() };
    let mut running: Option<BTreeSet<u32>> = None;
    match subject {
        Subject::Process(pid) => watch(*pid, options, output, progress)?,
        Subject::Core { memory, .. } => {
            progress.step("Unwinding the stacks");
            write_core_stacks(subject, memory, output)?;
            running = Some(running_threads(memory));
        }
    }
    (&*file).rewind()?;
    let reading = analysis::Options { is_raw: options.is_raw, ..Default::default() };
    let trace = analysis::load(BufReader::new(&*file), &reading, None)?;
    let groups = thread_groups(&trace, running.as_ref());
    let pid = subject.pid();
    ensure!(!groups.is_empty(), "process {pid} ended before its threads were read\nfix: record it with `-- COMMAND`");
    let name = trace.processes.iter().find(|process| process.pid == pid.0).map(|process| process.name());
    Ok((name.unwrap_or_default().to_owned(), groups))
}

fn watch(pid: Pid, options: &StackOptions, output: OutputPlan, progress: &mut dyn Progress) -> anyhow::Result<()> {
    let targets = Targets { pids: vec![pid], ..Targets::default() };
    let selection = Selection { cpu_sampling: true, thread_time: true, ..Selection::default() };
    let plan = RecordingOptions {
        sampler: SamplerKind::Bpf,
        rundown: options.rundown,
        duration: Some(LOOK),
        is_glance: true,
        ..RecordingOptions::new(targets, selection, output)
    };
    let mut summary = record(plan, None, &mut Warnings(progress))?;
    summary.failure.take().map_or(Ok(()), Err)?;
    for note in &summary.totals.notes {
        progress.say(&format!("note: {note}"));
    }
    Ok(())
}
