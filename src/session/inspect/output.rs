//! The file that a snapshot or a dump goes to. It is whole, or it is removed.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{anyhow, ensure};
use nix::sys::statvfs::Statvfs;
use nix::unistd::{AccessFlags, eaccess};

use super::subject::Subject;
use crate::model::describe_size;
use crate::session::destination::{Destination, OutputPlan};
use crate::sys::clock::local_stamp;

const SPACE_TO_LEAVE: u64 = 64 << 20;

/// A file that has yet to be created.
pub struct Output {
    destination: Destination,
    pub path: PathBuf,
}

impl Output {
    /// Checks what can be checked before the target is troubled.
    pub fn prepare(mut plan: OutputPlan, subject: &Subject, extension: &str) -> anyhow::Result<Output> {
        let default = || {
            let name = subject.name().replace(|c: char| !c.is_alphanumeric() && c != '.', "-");
            let stamp = local_stamp(SystemTime::now());
            format!("{}_{}_{stamp}.{extension}", name.trim_start_matches(['.', '-']), subject.pid()).into()
        };
        let path = plan.path.get_or_insert_with(default).clone();
        let output = Output { destination: Destination::prepare(plan)?, path };
        eaccess(&output.folder(), AccessFlags::W_OK).map_err(|error| {
            anyhow!("cannot write {}: {}\nfix: choose another directory with -o", output.path.display(), error.desc())
        })?;
        Ok(output)
    }

    fn folder(&self) -> PathBuf {
        Path::new(".").join(self.path.parent().unwrap_or(Path::new("")))
    }

    pub fn device(&self) -> Option<u64> {
        self.folder().metadata().ok().map(|metadata| metadata.dev())
    }

    pub fn check_space(&self, needed: u64) -> anyhow::Result<()> {
        let free = nix::sys::statvfs::statvfs(&self.folder()).map_or(u64::MAX, |usage| usable_bytes(&usage));
        ensure!(
            needed <= free,
            "{} needs about {} of disk, and {} can be spared\nfix: free some, or choose another disk with -o",
            self.path.display(),
            describe_size(needed),
            describe_size(free)
        );
        Ok(())
    }

    /// Creates the file, has it filled, and returns its path and size.
    pub fn write(mut self, fill: impl FnOnce(&File) -> std::io::Result<()>) -> anyhow::Result<(PathBuf, u64)> {
        let (file, _) = self.destination.create()?;
        match fill(&file).and_then(|()| file.metadata()) {
            Ok(metadata) => Ok((self.path, metadata.len())),
            Err(error) => {
                let _ = std::fs::remove_file(&self.path);
                Err(anyhow!("cannot write {}: {error}", self.path.display()))
            }
        }
    }
}

/// The host needs its last space more than we do.
pub fn usable_bytes(usage: &Statvfs) -> u64 {
    let reserve = SPACE_TO_LEAVE.min(usage.blocks() * usage.fragment_size() / 20);
    (usage.blocks_available() * usage.fragment_size()).saturating_sub(reserve)
}
