//! Finds every .NET process that we can see, and asks each who it is. Nothing is changed in any.

use std::io::{BufRead, BufReader};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use procfs::process::Process;

use super::route::Route;
use super::router::host_obstacle;
use super::threads::{SILENCE, thread};
use crate::dotnet::ipc::ProcessInfo;
use crate::dotnet::{self, Client, Endpoint, Hangup, Unreachable};
use crate::model::Pid;
use crate::source::tracker::proc;

/// A .NET process that a survey found.
#[derive(Debug)]
pub struct SurveyedRuntime {
    pub pid: Pid,
    /// Its entry assembly, as far as that is known.
    pub name: String,
    /// Empty if it is not known.
    pub version: String,
    /// The way that its events would take, or why it cannot be reached, as in "it is not answering".
    pub route: Result<Route, String>,
}

/// In the order of their ids. All are asked at once, so those that are frozen cost 2 s together.
pub fn survey() -> Vec<SurveyedRuntime> {
    let hangup = Arc::new(Hangup::default());
    let (sender, answers) = mpsc::channel();
    let mut found = Vec::new();
    for pid in proc::all_pids() {
        let Some(version) = signs_of_a_runtime(pid) else { continue };
        let position = found.len();
        let sender = sender.clone();
        let hangup = hangup.clone();
        let asking = thread("ucollect-survey").spawn(move || sender.send((position, ask(pid, hangup))));
        let reason = asking.map_or_else(|error| Unreachable::Failed(error.to_string()), |_| Unreachable::NotAnswering);
        found.push(SurveyedRuntime { pid, name: process_name(pid), version, route: Err(reason.to_string()) });
    }
    drop(sender);

    let deadline = Instant::now() + SILENCE;
    let obstacle = if found.is_empty() { None } else { host_obstacle() };
    while let Ok((position, answer)) = answers.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        let runtime: &mut SurveyedRuntime = &mut found[position];
        runtime.route = answer.map(|info| {
            let route = Route::choose(obstacle.as_deref(), &info);
            for (known, told) in [(&mut runtime.name, info.entry_assembly), (&mut runtime.version, info.version)] {
                if !told.is_empty() {
                    *known = told;
                }
            }
            route
        });
    }
    hangup.hang_up();
    found.retain(|runtime| is_running(runtime.pid));
    found.sort_unstable_by_key(|runtime| runtime.pid);
    found
}

/// The .NET processes that run this entry assembly or program, which may be given as a file. None is asked.
pub fn runtimes_named(typed: &str) -> Vec<Pid> {
    let file_name = typed.trim().rsplit('/').next().unwrap_or_default().to_lowercase();
    let stem = file_name.strip_suffix(".dll").or(file_name.strip_suffix(".exe")).unwrap_or(&file_name);
    let is_named = |pid: Pid| {
        let names = [Some(process_name(pid)), proc::thread_name(pid.main_thread())];
        names.into_iter().flatten().any(|name| name.to_lowercase() == stem)
    };
    proc::all_pids().into_iter().filter(|&pid| is_named(pid) && signs_of_a_runtime(pid).is_some()).collect()
}

fn ask(pid: Pid, hangup: Arc<Hangup>) -> Result<ProcessInfo, String> {
    let found = Endpoint::find(pid).map_err(|reason| reason.to_string())?;
    Ok(Client::greet(found, hangup).map_err(|error| error.to_string())?.info().clone())
}

/// `None` if the process shows none. Otherwise the version that its mappings give, which may be empty.
pub fn signs_of_a_runtime(pid: Pid) -> Option<String> {
    let mut is_mapped = false;
    let maps = std::fs::File::open(format!("/proc/{pid}/maps")).into_iter();
    for line in maps.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok)) {
        let line = String::from_utf8_lossy(&line);
        if let Some(version) = dotnet::version_from_mapping(&line) {
            return Some(version.to_owned());
        }
        is_mapped |= dotnet::looks_like_dotnet_mapping(&line);
    }
    // Thread names can be read even where the rest is closed to this user.
    let threads = proc::threads(pid);
    let is_named = threads.iter().any(|(_, name)| dotnet::looks_like_dotnet_thread(name));
    (is_mapped || is_named || threads.len() > 1 && Endpoint::is_advertised(pid)).then(String::new)
}

/// A runtime that is still starting does not know its entry assembly.
pub fn entry_assembly(pid: Pid, info: &ProcessInfo) -> String {
    if info.entry_assembly.is_empty() { process_name(pid) } else { info.entry_assembly.clone() }
}

/// The name of a process's entry assembly by its command line, or else that of its program.
pub fn process_name(pid: Pid) -> String {
    let Ok(process) = Process::new(pid.0.cast_signed()) else { return String::new() };
    let program = || Some(process.exe().ok()?.file_name()?.to_str()?.trim_end_matches(" (deleted)").to_owned());
    dotnet::entry_assembly_from_command_line(&process.cmdline().unwrap_or_default())
        .or_else(program)
        .or_else(|| Some(process.stat().ok()?.comm))
        .unwrap_or_default()
}

pub fn is_running(pid: Pid) -> bool {
    !proc::threads(pid).is_empty()
}
