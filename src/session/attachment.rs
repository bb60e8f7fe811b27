//! Saves stacks, a heap snapshot or a dump beside a capture.
//!
//! Another ucollect does the work, so a copy of a heap never counts against the memory of the recording.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail};

use crate::model::Pid;

/// What `--then` can save.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Attachment {
    /// What `ucollect stacks` prints
    Stacks,
    /// A heap snapshot
    Heap,
    /// A dump with the heap
    Dump,
}

impl std::fmt::Display for Attachment {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Attachment::Stacks => "the stacks",
            Attachment::Heap => "the heap",
            Attachment::Dump => "a dump",
        })
    }
}

/// Returns the file's path, once it is whole.
pub fn save(attachment: Attachment, pid: Pid, capture: &Path) -> anyhow::Result<PathBuf> {
    // Nobody is there to agree to the full collection that heap events cost.
    let (words, extension): (&[&str], _) = match attachment {
        Attachment::Stacks => (&["stacks"], "stacks.txt"),
        Attachment::Heap => (&["heap", "--source", "memory", "--top", "1"], "gcdump"),
        Attachment::Dump => (&["dump"], "core"),
    };
    let path = capture.with_extension(format!("{pid}.{extension}"));
    let mut command = Command::new("/proc/self/exe");
    command.args(words).args(["-p", &pid.to_string(), "-o"]).arg(Path::new(".").join(&path));
    let output = command.stdin(Stdio::null()).stdout(Stdio::null()).output().context("cannot start ucollect")?;
    if !output.status.success() {
        let messages = String::from_utf8_lossy(&output.stderr);
        match messages.lines().find_map(|line| line.strip_prefix("error: ")) {
            Some(error) => bail!("{error}"),
            None => bail!("`ucollect {}` ended with {}", words[0], output.status),
        }
    }
    Ok(path)
}
