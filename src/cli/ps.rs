//! `ucollect ps`.

use std::process::ExitCode;

use serde::Serialize;

use super::{columns, say};
use crate::source::runtime::{Route, SurveyedRuntime, survey};
use crate::source::tracker::proc;

/// As much of a container's id as Docker shows.
const SHORT_ID: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    pid: u32,
    name: String,
    runtime: Option<String>,
    uid: u32,
    user: Option<String>,
    container: Option<String>,
    cgroup: String,
    /// As `--transport` spells it; `None` if the process cannot be reached.
    transport: Option<&'static str>,
    /// Why it does not get user_events, or why it cannot be reached.
    reason: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    #[derive(Serialize)]
    struct Report {
        processes: Vec<Row>,
    }

    // A static binary cannot load the modules that look users up elsewhere.
    let passwd = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let processes: Vec<_> = survey().into_iter().filter_map(|runtime| row(runtime, &passwd)).collect();
    if args.json {
        columns::print(&serde_json::to_string_pretty(&Report { processes })?)?;
    } else if processes.is_empty() {
        say("No .NET process is running.");
    } else {
        columns::print(&table(processes))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn row(runtime: SurveyedRuntime, passwd: &str) -> Option<Row> {
    let SurveyedRuntime { pid, name, version, route } = runtime;
    let process = proc::describe(pid, pid.main_thread(), "", None)?;
    let (transport, reason) = match route {
        Ok(Route::Socket(reason)) => (Some("socket"), Some(reason)),
        Ok(_) => (Some("user-events"), None),
        Err(reason) => (None, Some(reason)),
    };
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    let (uid, cgroup, container) = (process.user, process.cgroup, given(process.container));
    let user = user_name(passwd, uid).map(str::to_owned);
    Some(Row { pid: pid.0, name, runtime: given(version), uid, user, container, cgroup, transport, reason })
}

fn user_name(passwd: &str, uid: u32) -> Option<&str> {
    passwd.lines().find(|line| line.split(':').nth(2).and_then(|id| id.parse().ok()) == Some(uid))?.split(':').next()
}

fn table(processes: Vec<Row>) -> String {
    let mut rows = vec![["PID", "NAME", "RUNTIME", "USER", "CONTAINER", "EVENTS"].map(str::to_owned)];
    for Row { pid, name, runtime, uid, user, container, transport, reason, .. } in processes {
        let events = match (transport, reason) {
            (Some(transport), Some(reason)) => format!("{transport} ({reason})"),
            (Some(transport), None) => transport.to_owned(),
            (None, reason) => format!("none: {}", reason.unwrap_or_default()),
        };
        let container = container.map_or("-".into(), |id| id.chars().take(SHORT_ID).collect());
        rows.push([
            pid.to_string(),
            name,
            runtime.unwrap_or("?".into()),
            user.unwrap_or(uid.to_string()),
            container,
            events,
        ]);
    }
    columns::align(&rows, &[0]).join("\n")
}
