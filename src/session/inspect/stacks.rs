//! Gets one stack for each thread, by way of a short trace that never leaves memory.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::core_stacks::{running_threads, write_core_stacks};
use super::subject::{Progress, Subject};
use crate::analysis::{self, ThreadGroup, thread_groups};
use crate::dotnet::Selection;
use crate::model::Pid;
use crate::pipeline::Gauges;
use crate::session::destination::OutputPlan;
use crate::session::recording::{Observer, RecordingOptions, record};
use crate::source::runtime::{Rundown, Transport};
use crate::source::sampler::SamplerKind;
use crate::source::tracker::Targets;

/// Long enough to catch each running thread in a sample or a wait.
const LOOK: Duration = Duration::from_millis(100);

/// How stacks are taken and named.
pub struct StackOptions {
    pub rundown: Rundown,
    pub frequency: u32,
    pub is_raw: bool,
}

/// Passes on a recording's warnings, and nothing else.
pub struct Warnings<'a>(pub &'a mut dyn Progress);

impl Observer for Warnings<'_> {
    fn warn(&mut self, text: &str) {
        self.0.say(&format!("warning: {text}"));
    }

    fn started(&mut self, _: &Path, _: usize, _: usize) {}

    fn progress(&mut self, _: Duration, _: &Gauges) {}

    fn stopping(&mut self) {}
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
    let plan = RecordingOptions {
        targets: Targets { pids: vec![pid], ..Targets::default() },
        selection: Selection { cpu_sampling: true, thread_time: true, providers: Vec::new() },
        tracepoints: Vec::new(),
        sampler: SamplerKind::Bpf,
        transport: Transport::Socket,
        frequency: options.frequency,
        buffer_bytes: None,
        rundown: options.rundown,
        symbol_dirs: Vec::new(),
        with_inlines: false,
        duration: Some(LOOK),
        max_size: None,
        rotate: None,
        output,
        options_text: String::new(),
    };
    let mut summary = record(plan, None, &mut Warnings(progress))?;
    summary.failure.take().map_or(Ok(()), Err)?;
    for note in &summary.tally.notes {
        progress.say(&format!("note: {note}"));
    }
    Ok(())
}
