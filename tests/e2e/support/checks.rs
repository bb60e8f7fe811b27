//! What `ucollect check --json` says, and ways to run ucollect with fewer privileges.

use std::borrow::BorrowMut;
use std::process::Command;

use serde::Deserialize;

use super::{assert_contains, cmd, run, ucollect_path};

pub const NOBODY: u32 = 65534;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checks {
    checks: Vec<Check>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Check {
    id: String,
    status: String,
    detail: String,
    fix: Option<String>,
}

impl Checks {
    #[track_caller]
    pub fn run(command: impl BorrowMut<Command>, status: i32) -> Checks {
        let all: Checks = serde_json::from_str(&run(command).expect_status(status).stdout).unwrap();
        for check in &all.checks {
            assert_eq!(check.fix.as_ref().is_some_and(|fix| !fix.is_empty()), check.status != "ok", "{check:?}");
        }
        all
    }

    /// Asserts a check's status, and that its detail or fix holds `text`.
    #[track_caller]
    pub fn expect(&self, id: &str, status: &str, text: &str) {
        let check = self.checks.iter().find(|check| check.id == id).unwrap_or_else(|| panic!("no check {id}"));
        assert_eq!(check.status, status, "{check:?}");
        assert_contains(&format!("{}\n{}", check.detail, check.fix.as_deref().unwrap_or_default()), text);
    }
}

/// ucollect as this user, with these capabilities alone. It runs from a copy, since the build may be out of reach.
pub fn with_capabilities(uid: u32, capabilities: &[&str]) -> Command {
    const COPY: &str = "/tmp/ucollect";
    if !std::fs::exists(COPY).unwrap() {
        run(cmd!["install", ucollect_path(), COPY]).success();
    }
    let set: String = capabilities.iter().map(|name| format!(",+{name}")).collect();
    let mut command = cmd!["setpriv", "--reuid", uid, "--regid", uid, "--clear-groups"];
    command.args(["inh-caps", "ambient-caps", "bounding-set"].map(|kind| format!("--{kind}=-all{set}"))).arg(COPY);
    command
}
