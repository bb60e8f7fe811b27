//! Arguments and wording. Messages go to stderr and results to stdout.

mod check;
mod columns;
mod convert;
mod counters;
mod dump;
mod habits;
mod heap;
mod internal;
mod network;
mod pids;
mod profiles;
mod ps;
mod record;
mod report;
mod stacks;
mod subject;
mod timeline;
mod trace_file;
mod units;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::model::printable;

const USAGE: &str = "ucollect (--all | -p PID | -n NAME | --cgroup PATH | -- COMMAND...) [OPTIONS]
       ucollect <SUBCOMMAND>";

const EXAMPLES: &str = "Examples:
  ucollect check                                   What would a recording on this host get?
  sudo ucollect --all --duration 30s               Why is the CPU busy?
  sudo ucollect -n Shop --profile thread-time      Why is it slow, or stuck?
  sudo ucollect -- dotnet Shop.dll                 What happens at start-up?
  sudo ucollect --all --rotate 1m --keep 30        Keep the last half hour
  ucollect report FILE                             Explain a trace

Exit status: 0 when a recording ends well, 1 on failure, 2 on bad usage. A COMMAND's status is passed on.";

/// Records on-CPU samples, whole stacks and .NET events of a Linux host into one .nettrace file.
#[derive(Parser)]
#[command(name = "ucollect", version, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
#[command(override_usage = USAGE, after_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    #[command(flatten)]
    record: record::RecordArgs,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Say what a recording on this host would get, and how to fix what it would lack
    Check(check::Args),
    /// List the .NET processes, and how the events of each would arrive
    Ps(ps::Args),
    /// List the values of --profile and --clrevents
    ListProfiles,
    /// Show a .NET process's Meters and EventCounters live
    Counters(counters::Args),
    /// Print every thread's stack once, without stopping the process
    Stacks(stacks::Args),
    /// Save a snapshot of a .NET heap, and list its largest types
    Heap(heap::Args),
    /// Have a .NET process write a dump
    Dump(dump::Args),
    /// Run a captured stream of records through the pipeline again
    #[command(hide = true)]
    Replay(record::ReplayArgs),
    /// Explain a trace: the busiest code, GC pauses, allocations, exceptions, waits and counters
    Report(report::Args),
    /// Write a trace's stacks as a flame graph page, or for other tools
    Convert(convert::Args),
}

/// A mistake on the command line, which exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

pub fn run() -> ExitCode {
    let run_typed = || {
        let words = habits::translate(std::env::args_os().collect()).map_err(UsageError)?;
        dispatch(Cli::parse_from(words))
    };
    internal::run().unwrap_or_else(run_typed).unwrap_or_else(|error| report_error(&error))
}

fn report_error(error: &anyhow::Error) -> ExitCode {
    for line in format!("error: {error:#}").lines() {
        say(line);
    }
    ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
}

fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Some(Command::Check(args)) => check::run(&args),
        Some(Command::Ps(args)) => ps::run(&args),
        Some(Command::ListProfiles) => profiles::run(),
        Some(Command::Counters(args)) => counters::run(&args),
        Some(Command::Stacks(args)) => stacks::run(&args),
        Some(Command::Heap(args)) => heap::run(&args),
        Some(Command::Dump(args)) => dump::run(&args),
        Some(Command::Replay(args)) => record::replay(args),
        Some(Command::Report(args)) => report::run(&args),
        Some(Command::Convert(args)) => convert::run(&args),
        None => record::run(cli.record),
    }
}

/// Prints one line of a message. A closed stderr must not end a recording, so errors are ignored.
fn say(line: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}
