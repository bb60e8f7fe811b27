//! Finds out what a recording on this host would get, by trying each thing. Nothing is changed or left behind.

mod events;
mod host;
mod privileges;
mod runtimes;
mod sampling;

use std::fmt::Display;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;

use crate::sys::lockdown::Lockdown;
use crate::sys::tracefs::Tracefs;
use privileges::Privileges;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// A recording works, but gets less.
    Warn,
    /// Nothing can be recorded.
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub id: &'static str,
    pub status: Status,
    pub detail: String,
    /// Present unless the status is `Ok`.
    pub fix: Option<String>,
}

/// Every check.
pub fn all() -> Vec<Check> {
    // A recording does the same, so the soft limits say nothing about it.
    for resource in [Resource::RLIMIT_NOFILE, Resource::RLIMIT_MEMLOCK] {
        let _ = getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard));
    }
    let (privileges, lockdown, tracefs) = (Privileges::read(), Lockdown::read(), Tracefs::open());
    let perf = sampling::try_buffers();
    let btf = sampling::btf();
    vec![
        host::processes(),
        privileges.check(perf.as_ref().err()),
        host::kernel(),
        host::open_files(),
        host::lockdown(lockdown),
        sampling::perf_events(&perf, &privileges),
        sampling::bpf(&privileges, lockdown, &btf),
        btf,
        host::kernel_symbols(),
        events::tracefs(&tracefs),
        events::user_events(&tracefs),
        runtimes::check(),
    ]
}

/// The quick checks that a recording makes first, failures at the front. The sampler and the .NET
/// sources speak for themselves when they fall back.
pub fn preflight() -> Vec<Check> {
    let privileges = Privileges::read();
    let perf = sampling::try_event();
    let mut checks =
        vec![host::processes(), privileges.check(perf.as_ref().err()), host::open_files(), host::kernel_symbols()];
    checks.extend(perf.err().map(|error| sampling::perf_refused(&error, &privileges)));
    checks.extend(host::missing_system_calls());
    checks.sort_by_key(|check| std::cmp::Reverse(check.status));
    checks
}

impl Check {
    fn ok(id: &'static str, detail: impl Into<String>) -> Check {
        Check { id, status: Status::Ok, detail: detail.into(), fix: None }
    }

    fn warn(id: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Check {
        Check { id, status: Status::Warn, detail: detail.into(), fix: Some(fix.into()) }
    }

    fn fail(id: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Check {
        Check { status: Status::Fail, ..Check::warn(id, detail, fix) }
    }
}

/// Splits an error that reads "cause\nfix: ...".
fn cause_and_fix(error: &dyn Display, default_fix: &str) -> (String, String) {
    let text = format!("{error:#}");
    let (cause, fix) = text.split_once("\nfix: ").unwrap_or((&text, default_fix));
    (cause.replace('\n', " "), fix.replace('\n', " "))
}

fn sysctl(name: &str) -> Option<i32> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}
