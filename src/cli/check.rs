//! `ucollect check`.

use std::io::Write;
use std::process::ExitCode;

use crate::model::printable;
use crate::session::check::{self, Check, Status};

#[derive(clap::Args)]
pub struct Args {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
    /// Exit with 1 on a warning too, not only when nothing could be recorded
    #[arg(long)]
    strict: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    #[derive(serde::Serialize)]
    struct Report<'a> {
        checks: &'a [Check],
    }

    let checks = check::all();
    let text = if args.json { serde_json::to_string_pretty(&Report { checks: &checks })? } else { table(&checks) };
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => return Err(error.into()),
        _ => {}
    }
    let tolerated = if args.strict { Status::Ok } else { Status::Warn };
    Ok(if checks.iter().all(|check| check.status <= tolerated) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn table(checks: &[Check]) -> String {
    let width = checks.iter().map(|check| check.id.len()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for Check { id, status, detail, fix } in checks {
        let status = match status {
            Status::Ok => "ok",
            Status::Warn => "warn",
            Status::Fail => "FAIL",
        };
        lines.push(format!("{status:4}  {id:width$}  {}", printable(detail)));
        lines.extend(fix.iter().map(|fix| format!("{:4}  {:width$}  fix: {}", "", "", printable(fix))));
    }
    lines.extend([String::new(), verdict(checks)]);
    lines.join("\n")
}

fn verdict(checks: &[Check]) -> String {
    let with = |status| checks.iter().filter(move |check| check.status == status);
    if let Some(Check { fix, .. }) = with(Status::Fail).next() {
        return format!("Not ready: nothing can be recorded. First, {}.", fix.as_deref().unwrap_or("see above"));
    }
    let warned: Vec<_> = with(Status::Warn).map(|check| check.id).collect();
    if warned.is_empty() {
        return "Ready: a recording gets everything.".into();
    }
    format!("Ready: a recording works, within the limits given above for {}.", warned.join(", "))
}
