//! The .NET processes that a recording would reach.

use std::collections::BTreeMap;

use super::Check;
use crate::source::runtime::{SurveyedRuntime, survey};

const ID: &str = "dotnet";
/// `ucollect ps` lists them all.
const MAX_NAMED: usize = 5;

pub fn check() -> Check {
    let runtimes = survey();
    let mut routes = BTreeMap::<_, usize>::new();
    let mut unreachable = Vec::new();
    for SurveyedRuntime { pid, name, route, .. } in &runtimes {
        match route {
            Ok(route) => *routes.entry(route).or_default() += 1,
            Err(reason) => unreachable.push(format!("{name} ({pid}): {reason}")),
        }
    }
    if runtimes.is_empty() {
        return Check::ok(ID, "no .NET process is running");
    }
    let total = runtimes.len();
    let processes = if total == 1 { "process" } else { "processes" };
    let routes: Vec<_> = routes.iter().map(|(route, count)| format!("{count} over {route}")).collect();
    if unreachable.is_empty() {
        return Check::ok(ID, format!("{total} {processes} can be reached: {}", routes.join(", ")));
    }
    let reached = total - unreachable.len();
    if let Some(more @ 1..) = unreachable.len().checked_sub(MAX_NAMED) {
        unreachable.splice(MAX_NAMED.., [format!("and {more} more, which `ucollect ps` lists")]);
    }
    Check::warn(
        ID,
        format!(
            "{reached} of {total} {processes} can be reached; these get samples, but no events or compiled methods' names: {}",
            unreachable.join("; ")
        ),
        "run as root; continue a stopped process; restart one with no socket with diagnostics on and a writable TMPDIR",
    )
}
