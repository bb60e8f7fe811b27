//! Running the binary under test.

use std::ffi::OsStr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Process, Signal, Trace};

/// The binary that Cargo built, or the one named by `UCOLLECT`.
pub fn ucollect_path() -> PathBuf {
    let path = std::env::var_os("UCOLLECT").unwrap_or_else(|| env!("CARGO_BIN_EXE_ucollect").into());
    std::path::absolute(path).unwrap()
}

pub fn ucollect(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = Command::new(ucollect_path());
    command.args(arguments);
    command
}

/// A ucollect process, from its `Recording` line on.
pub struct Recording {
    process: Process,
    pub path: PathBuf,
}

impl Recording {
    /// Records to `out.nettrace`.
    #[track_caller]
    pub fn start(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Recording {
        Recording::to("out.nettrace", arguments)
    }

    #[track_caller]
    pub fn to(path: impl AsRef<Path>, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Recording {
        let path = path.as_ref();
        Recording::adopt(Process::spawn(ucollect([OsStr::new("-o"), path.as_os_str()]).args(arguments)), path)
    }

    /// For a ucollect that was started some other way, and writes to `path`.
    #[track_caller]
    pub fn adopt(mut process: Process, path: impl AsRef<Path>) -> Recording {
        process.wait_for("Recording");
        Recording { process, path: path.as_ref().to_owned() }
    }

    /// Ends it as Ctrl+C does. Its summary is then in `output()`.
    #[track_caller]
    pub fn stop(&mut self) -> Trace {
        self.signal(Signal::SIGINT);
        self.finish(0)
    }

    /// Waits for it to end by itself, with this status.
    #[track_caller]
    pub fn finish(&mut self, status: i32) -> Trace {
        assert_eq!(self.wait(), status, "ucollect's exit status");
        Trace::read(&self.path)
    }
}

impl Deref for Recording {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Recording {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
