//! `ucollect stacks`: where every thread of a process is, and why it hangs.

use std::io::Write;
use std::process::ExitCode;

use serde::Serialize;

use super::record::run_preflight;
use super::report::text::{Lines, count, counted};
use super::report::write_json;
use super::subject::{OutputArgs, Steps, SubjectArgs, describe_pause};
use super::trace_file::to_stdout;
use crate::analysis::ThreadGroup;
use crate::session::inspect::{
    AsyncChain, AsyncChains, Link, Output, StackOptions, Subject, Verdict, Warnings, read_stacks, verdict,
};
use crate::source::runtime::Rundown;
use crate::sys::priority;

const MOST_THREADS_NAMED: usize = 12;
const MOST_LOCK_WAITS: usize = 10;
const MOST_CHAINS: usize = 10;

#[derive(clap::Args)]
#[command(mut_arg("output", |arg| arg.help("The file to write [default: standard output]")))]
pub struct Args {
    #[command(flatten)]
    subject: SubjectArgs,
    /// Look for pending async methods, which pauses the process while its heap is copied
    #[arg(long = "async", value_enum, ignore_case = true, default_value = "auto")]
    chains: AsyncChains,
    /// Ask the runtime to list its methods, which can stall a large service
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    rundown: Rundown,
    /// Keep full names, and every unnamed frame
    #[arg(long)]
    raw: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    output: OutputArgs,
}

/// All that is shown. Its fields are the JSON.
#[derive(Serialize)]
struct Stacks {
    pid: u32,
    name: String,
    groups: Vec<ThreadGroup>,
    #[serde(flatten)]
    verdict: Verdict,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let subject = args.subject.choose("report")?;
    let wants_file = args.output.output.is_some();
    let file = wants_file.then(|| Output::prepare(args.output.plan(), &subject, "txt")).transpose()?;
    let stacks = look(args, &subject)?;
    let write = |out: &mut dyn Write| {
        if args.json { write_json(&stacks, out).and_then(|()| writeln!(out)) } else { lines(&stacks).print(out) }
    };
    match file {
        Some(output) => output.write(|mut file| write(&mut file)).map(drop)?,
        None => to_stdout(write)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn look(args: &Args, subject: &Subject) -> anyhow::Result<Stacks> {
    let mut steps = Steps::new();
    if let Subject::Process(_) = subject {
        priority::raise_if_overloaded();
        run_preflight(&mut Warnings(&mut steps))?;
    }
    let options = StackOptions { rundown: args.rundown, is_raw: args.raw };
    let (name, groups) = read_stacks(subject, &options, &mut steps)?;
    let verdict = verdict(subject, &groups, args.chains, args.raw, &mut steps);
    Ok(Stacks { pid: subject.pid().0, name, groups, verdict })
}

fn lines(Stacks { pid, name, groups, verdict }: &Stacks) -> Lines {
    let mut lines = Lines::default();
    let threads: usize = groups.iter().map(|group| group.threads.len()).sum();
    lines.line(format!("{name} ({pid}): {} on {}", counted(threads, "thread"), counted(groups.len(), "stack")));
    add_locks(&mut lines, verdict);
    if let Some(pool) = &verdict.starved_pool {
        lines.gap();
        lines.line(format!(
            "Starved pool: {} of its {} are blocked, mostly in {}, with {} in the queue",
            count(pool.blocked_workers),
            counted(pool.workers, "thread"),
            pool.method,
            counted(pool.queue, "work item")
        ));
    }
    add_chains(&mut lines, &verdict.chains);
    for group in groups {
        add_group(&mut lines, group);
    }
    add_notes(&mut lines, verdict);
    lines
}

fn add_locks(lines: &mut Lines, verdict: &Verdict) {
    for deadlock in &verdict.deadlocks {
        lines.gap();
        lines.line(format!(
            "Deadlock: {} each wait for a lock that the next holds",
            counted(deadlock.cycle.len(), "thread")
        ));
        for link in &deadlock.cycle {
            lines.line(describe_wait(link));
        }
    }
    let is_deadlocked = |tid| verdict.deadlocks.iter().flat_map(|it| &it.cycle).any(|link| link.tid == tid);
    let others: Vec<_> = verdict.locks.iter().filter(|link| !is_deadlocked(link.tid)).collect();
    if !others.is_empty() {
        lines.gap();
        lines.line(format!("Waiting for locks: {}", counted(others.len(), "thread")));
    }
    for link in others.iter().take(MOST_LOCK_WAITS) {
        lines.line(describe_wait(link));
    }
    if others.len() > MOST_LOCK_WAITS {
        lines.line(format!("  {} more are in --json", count(others.len() - MOST_LOCK_WAITS)));
    }
}

fn describe_wait(link: &Link) -> String {
    let Link { tid, method, waits_for_tid, lock_type, .. } = link;
    let owner = match &link.owner_method {
        Some(method) => format!("thread {waits_for_tid} in {method}"),
        None => "a thread that has ended".to_owned(),
    };
    format!("  thread {tid} in {method} waits for a {lock_type}, held by {owner}")
}

fn add_chains(lines: &mut Lines, chains: &[AsyncChain]) {
    for chain in chains.iter().take(MOST_CHAINS) {
        let awaited = chain.awaits.as_ref().map(|task| format!(", awaiting {task}")).unwrap_or_default();
        lines.gap();
        lines.line(format!("{} pending{awaited}:", counted(chain.count, "async call")));
        add_frames(lines, chain.frames.iter().map(|frame| (&*frame.module, &*frame.name)));
    }
    if chains.len() > MOST_CHAINS {
        lines.gap();
        lines.line(format!("{} more async chains are in --json", count(chains.len() - MOST_CHAINS)));
    }
}

fn add_group(lines: &mut Lines, group: &ThreadGroup) {
    let named = group.threads.iter().take(MOST_THREADS_NAMED);
    let mut list: Vec<_> = named.map(|thread| format!("{} {}", thread.tid, thread.name)).collect();
    if group.threads.len() > MOST_THREADS_NAMED {
        list.push("...".to_owned());
    }
    let state = if group.is_running { "running" } else { "waiting" };
    lines.gap();
    lines.line(format!("{} {state}: {}", counted(group.threads.len(), "thread"), list.join(", ")));
    add_frames(lines, group.frames.iter().map(|frame| (&*frame.module, &*frame.name)));
}

/// Each frame is a module's path and a name.
fn add_frames<'a>(lines: &mut Lines, frames: impl Iterator<Item = (&'a str, &'a str)>) {
    const WIDEST_MODULE: usize = 36;
    let frames: Vec<_> = frames.map(|(path, name)| (path.rsplit('/').next().unwrap_or(path), name)).collect();
    let width = frames.iter().map(|(module, _)| module.chars().count()).max().unwrap_or(0).min(WIDEST_MODULE);
    for (module, name) in frames {
        lines.line(format!("  {module:width$}  {name}"));
    }
}

fn add_notes(lines: &mut Lines, verdict: &Verdict) {
    let pause = verdict.paused_ms.map(|ms| describe_pause(std::time::Duration::from_secs_f64(ms / 1e3)));
    let pause =
        pause.map(|pause| format!("it was paused for {pause} to find its async methods; --async false skips that"));
    let notes: Vec<_> = verdict.notes.iter().chain(&pause).collect();
    if !notes.is_empty() {
        lines.gap();
    }
    for note in notes {
        for line in format!("note: {note}").lines() {
            lines.line(line);
        }
    }
}
