//! `ucollect dump`: has a runtime write a dump of its process.

use std::process::ExitCode;

use super::say;
use super::subject::{OutputArgs, ProcessArgs, Steps, describe_pause};
use crate::model::describe_size;
use crate::session::inspect::{DumpKind, dump};
use crate::sys::own_process::StopSignals;

#[derive(clap::Args)]
#[command(mut_arg("output", |arg| arg.help("The file to write [default: NAME_PID_yyyyMMdd_HHmmss.core]")))]
pub struct Args {
    #[command(flatten)]
    process: ProcessArgs,
    /// What the dump holds
    #[arg(long = "type", value_name = "TYPE", value_enum, ignore_case = true, default_value = "heap")]
    kind: DumpKind,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let subject = args.process.choose("collect")?;
    let signals = StopSignals::catch()?;
    let saved = dump(subject.pid(), args.kind, args.output.plan(), &signals, &mut Steps::new())?;
    let path = saved.path.display();
    let size = describe_size(saved.file_bytes);
    say(&format!("Wrote {path} ({size}). {subject} was paused for about {}", describe_pause(saved.pause)));
    match args.kind {
        DumpKind::Heap | DumpKind::Full => {
            say(&format!("Next: ucollect stacks --core {path}, or ucollect heap --core {path}"))
        }
        DumpKind::Mini | DumpKind::Triage => say(&format!("Next: ucollect stacks --core {path}")),
    }
    Ok(ExitCode::SUCCESS)
}
