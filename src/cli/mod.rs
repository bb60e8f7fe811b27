//! Arguments and wording. Messages go to stderr and results to stdout.

mod check;
mod internal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::model::printable;

/// Records on-CPU samples, whole stacks and .NET events of a Linux host into one .nettrace file.
#[derive(Parser)]
#[command(name = "ucollect", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Say what a recording on this host would get, and how to fix what it would lack
    Check(check::Args),
}

/// A mistake on the command line, which exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

pub fn run() -> ExitCode {
    internal::run().unwrap_or_else(|| dispatch(Cli::parse())).unwrap_or_else(|error| {
        format!("error: {error:#}").lines().for_each(say);
        ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
    })
}

fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Some(Command::Check(args)) => check::run(&args),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// Prints one line of a message. A closed stderr must not end a recording, so errors are ignored.
fn say(line: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}
