//! `ucollect stacks`: where every thread of a process is, without stopping it.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::record::{self, DEFAULT_FREQUENCY};
use super::say;
use super::trace_file::to_stdout;
use crate::analysis::{self, ThreadGroup, thread_groups};
use crate::dotnet::Selection;
use crate::model::{Pid, plural, printable};
use crate::pipeline::Gauges;
use crate::session::{self, Observer, OutputPlan, RecordingOptions};
use crate::source::runtime::{Rundown, Transport};
use crate::source::sampler::SamplerKind;
use crate::source::tracker::Targets;

/// Long enough to catch each running thread in a sample or a wait.
const LOOK: Duration = Duration::from_millis(100);
const MOST_THREADS_NAMED: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// The process
    #[arg(short = 'p', long = "process-id", value_name = "PID", value_parser = record::pid)]
    pid: Pid,
    /// Keep full names, and every unnamed frame
    #[arg(long)]
    raw: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Warnings;

impl Observer for Warnings {
    fn warn(&mut self, text: &str) {
        format!("warning: {text}").lines().for_each(say);
    }

    fn started(&mut self, _: &Path, _: usize, _: usize) {}

    fn progress(&mut self, _: Duration, _: &Gauges) {}

    fn stopping(&mut self) {}
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    record::run_preflight(&mut Warnings)?;
    let memory = Arc::new(File::from(memfd_create("stacks", MFdFlags::MFD_CLOEXEC)?));
    let plan = RecordingOptions {
        targets: Targets { pids: vec![args.pid], ..Targets::default() },
        selection: Selection { cpu_sampling: true, thread_time: true, providers: Vec::new() },
        tracepoints: Vec::new(),
        sampler: SamplerKind::Bpf,
        transport: Transport::Socket,
        frequency: DEFAULT_FREQUENCY,
        buffer_bytes: None,
        runtime_buffer_bytes: None,
        rundown: Rundown::IfSafe,
        symbol_dirs: Vec::new(),
        with_inlines: false,
        duration: Some(LOOK),
        max_size: None,
        rotate: None,
        output: OutputPlan { memory: Some(memory.clone()), ..OutputPlan::default() },
        options_text: String::new(),
    };
    let mut summary = session::record(plan, None, &mut Warnings)?;
    summary.failure.take().map_or(Ok(()), Err)?;
    summary.tally.notes.iter().for_each(|note| say(&format!("note: {note}")));

    (&*memory).rewind()?;
    let trace =
        analysis::load(BufReader::new(&*memory), &analysis::Options { is_raw: args.raw, ..Default::default() }, None)?;
    let groups = thread_groups(&trace);
    ensure!(
        !groups.is_empty(),
        "process {} ended before its threads were read\nfix: record it with `-- COMMAND`",
        args.pid
    );
    let name = trace.processes.iter().find(|process| process.pid == args.pid.0).map_or("", |process| process.name());
    to_stdout(|out| match args.json {
        true => writeln!(out, "{:#}", serde_json::json!({ "pid": args.pid.0, "name": name, "groups": groups })),
        false => print(out, name, args.pid, &groups),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn print(out: &mut dyn Write, name: &str, pid: Pid, groups: &[ThreadGroup]) -> io::Result<()> {
    let threads = |count: usize| plural(count as u64, "thread", "threads");
    let total = threads(groups.iter().map(|group| group.threads.len()).sum());
    writeln!(out, "{} ({pid}): {total} on {}", printable(name), plural(groups.len() as u64, "stack", "stacks"))?;
    for group in groups {
        let named =
            group.threads.iter().take(MOST_THREADS_NAMED).map(|thread| format!("{} {}", thread.tid, thread.name));
        let more = (group.threads.len() > MOST_THREADS_NAMED).then(|| "...".to_owned());
        let state = if group.is_running { "running" } else { "waiting" };
        let list = named.chain(more).collect::<Vec<_>>().join(", ");
        writeln!(out, "\n{} {state}: {}", threads(group.threads.len()), printable(&list))?;
        let width = group.frames.iter().map(|frame| frame.module.chars().count()).max().unwrap_or(0).min(36);
        for frame in &group.frames {
            writeln!(out, "  {:width$}  {}", printable(&frame.module), printable(&frame.name))?;
        }
    }
    Ok(())
}
