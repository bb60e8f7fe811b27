//! What the tests share: a place to run, programs to run there, and TraceEvent's view of a trace.

mod arm64;
mod call_graph;
mod cgroup;
mod checks;
mod common;
mod host;
mod process;
mod recording;
mod sandbox;
mod server;
mod trace;
mod workload;

use std::fmt::Debug;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use arm64::{azmcp, ucollect_arm64, write_arm64_app};
pub use call_graph::CallGraph;
pub use cgroup::Cgroup;
pub use checks::{Checks, NOBODY, with_capabilities};
pub use common::*;
pub use nix::sys::signal::Signal;
pub use process::{Finished, Process, Word, run, sh};
pub(crate) use process::{args, cmd};
pub use recording::{Recording, ucollect, ucollect_path};
pub use sandbox::{Guest, in_guest, isolated, isolated_alone, with_user_events};
pub use server::{WebServer, own_network, wait_for_port};
pub use trace::{Event, Events, Stack, Trace};
pub use workload::{Managed, Native, dotnet, managed, native};

pub const CLR: &str = "Microsoft-Windows-DotNETRuntime";

/// A path in the project's tree.
pub fn project_path(relative: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Where `scripts/install-test-tools` puts things.
pub fn cache() -> PathBuf {
    std::env::var_os("UCOLLECT_CACHE").map_or_else(|| "/var/cache/ucollect-tests".into(), PathBuf::from)
}

pub fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// Polls until the condition holds. The deadline only turns a hang into a failure, so it is generous.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(if sandbox::is_guest() { 180 } else { 60 });
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(0.01);
    }
}

#[track_caller]
pub fn assert_within<T: PartialOrd + Debug>(what: &str, value: T, range: impl RangeBounds<T> + Debug) {
    assert!(range.contains(&value), "{what}: {value:?} is outside {range:?}");
}

#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}
