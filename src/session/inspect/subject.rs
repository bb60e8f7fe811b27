//! What is looked at: a running process, or a core file of one.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};

use crate::binary::core_file::{CoreError, CoreLayout, CoreMemory};
use crate::dotnet::entry_assembly_from_command_line;
use crate::dotnet::memory::{OpenError, Runtime};
use crate::model::Pid;

/// Told what a long look is doing.
pub trait Progress {
    fn step(&mut self, text: &str);
    /// A whole line, which stays.
    fn say(&mut self, text: &str);
}

pub enum Subject {
    Process(Pid),
    Core { memory: Arc<CoreMemory>, path: PathBuf },
}

impl Subject {
    pub fn process(pid: Pid) -> anyhow::Result<Subject> {
        let status = procfs::process::Process::new(pid.0.cast_signed()).and_then(|process| process.status());
        match status {
            Ok(status) if status.tgid != status.pid => {
                bail!("{pid} is a thread of process {0}\nfix: pass -p {0}", status.tgid)
            }
            Err(procfs::ProcError::NotFound(_)) => {
                bail!("no such process: {pid}\nfix: `ucollect ps` lists the .NET processes")
            }
            _ => Ok(Subject::Process(pid)),
        }
    }

    /// The files that the process had mapped are looked for under `root`.
    pub fn core(path: &Path, root: &Path) -> anyhow::Result<Subject> {
        let shown = path.display();
        let metadata =
            path.metadata().map_err(|error| anyhow!("cannot open {shown}: {error}\nfix: name a core file"))?;
        ensure!(metadata.is_file(), "{shown} is not a regular file\nfix: save the core to one, and name that");
        let file =
            File::open(path).map_err(|error| anyhow!("cannot open {shown}: {error}\nfix: use sudo, or chown it"))?;
        let layout = CoreLayout::read(&file).map_err(|error| {
            let fix = match error {
                CoreError::Foreign(_) => "name a file from `ucollect dump`, dotnet-dump or the kernel",
                CoreError::Compressed(_) => "unpack it first; for systemd's, run `coredumpctl dump PID -o FILE`",
                CoreError::OtherMachine => "read it with the ucollect that is built for that CPU",
                CoreError::Cut { .. } | CoreError::Damaged(_) => {
                    "copy it again, or check `ulimit -c` and the free space"
                }
            };
            anyhow!("cannot read {shown}: {error}\nfix: {fix}")
        })?;
        Ok(Subject::Core { memory: Arc::new(CoreMemory::new(file, layout, root)), path: path.into() })
    }

    pub fn pid(&self) -> Pid {
        match self {
            Subject::Process(pid) => *pid,
            Subject::Core { memory, .. } => Pid(memory.layout.pid),
        }
    }

    /// Its entry assembly, or else its program.
    pub fn name(&self) -> String {
        match self {
            Subject::Process(pid) => {
                let process = procfs::process::Process::new(pid.0.cast_signed());
                let words = process.and_then(|process| process.cmdline()).unwrap_or_default();
                let program = || std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
                entry_assembly_from_command_line(&words).unwrap_or_else(|| program().trim_end().into())
            }
            Subject::Core { memory, .. } => memory.layout.name.clone(),
        }
    }

    pub(super) fn runtime(&self) -> Result<Runtime, OpenError> {
        match self {
            Subject::Process(pid) => Runtime::of_process(*pid),
            Subject::Core { memory, .. } => {
                let starts = memory.layout.files.iter().filter(|file| file.offset == 0);
                Runtime::find(memory.clone(), starts.map(|file| (file.range.start, &*file.path)))
            }
        }
    }

    /// If reading a core needed files that are not here: which, and what to do.
    pub(super) fn missed_files(&self) -> Option<String> {
        let Subject::Core { memory, .. } = self else { return None };
        let mut missed = memory.missed_files();
        missed.retain(|path| !path.starts_with("/memfd:"));
        missed.sort_by_key(|path| !path.ends_with("libcoreclr.so"));
        let more = match missed.len() {
            0 => return None,
            1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        Some(format!(
            "the core leaves out parts of {}{more}, and this host has no such file or another version\n\
             fix: pass --root with a folder that holds the process's files, or take the dump with `ucollect dump`",
            missed[0]
        ))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::Process(pid) => write!(out, "{} ({pid})", self.name()),
            Subject::Core { path, .. } => write!(out, "the process in {}", path.display()),
        }
    }
}
