//! `ucollect heap`: saves a snapshot of a .NET heap, and shows what fills it.

use std::process::ExitCode;

use super::report::heap::show_contents;
use super::say;
use super::subject::{OutputArgs, Steps, SubjectArgs, describe_pause};
use crate::model::describe_size;
use crate::session::inspect::{HeapSource, save_heap};

#[derive(clap::Args)]
#[command(mut_arg("output", |arg| arg.help("The file to write [default: NAME_PID_yyyyMMdd_HHmmss.gcdump]")))]
pub struct Args {
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    output: OutputArgs,
    /// Where the snapshot comes from
    #[arg(long, value_enum, ignore_case = true, default_value = "auto", conflicts_with = "core")]
    source: HeapSource,
    /// The most rows in each table
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let subject = args.subject.choose("collect")?;
    let saved = save_heap(&subject, args.source, args.output.plan(), &mut Steps::new())?;
    let paused = saved.pause.map(|pause| format!(". {subject} was paused for {}", describe_pause(pause)));
    say(&format!("Wrote {} ({}){}", saved.path.display(), describe_size(saved.file_bytes), paused.unwrap_or_default()));
    show_contents(&saved.snapshot, &saved.path, saved.pause, args.top, args.json)?;
    Ok(ExitCode::SUCCESS)
}
