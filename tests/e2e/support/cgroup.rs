//! A cgroup of the test's own.

use std::fs;
use std::path::{Path, PathBuf};

use super::{cmd, run, sandbox, sleep, wait_until};

/// A new cgroup. Dropping it kills its processes and removes it.
pub struct Cgroup {
    pub path: PathBuf,
}

impl Cgroup {
    /// In version 2.
    pub fn new(name: &str) -> Cgroup {
        let mounts = run(cmd!["findmnt", "--noheadings", "--types", "cgroup2", "--output", "TARGET"]).success();
        Cgroup::below(Path::new(mounts.lines().next().unwrap().trim()), name)
    }

    pub fn child(&self, name: &str) -> Cgroup {
        Cgroup::at(self.path.join(name))
    }

    pub fn below(parent: &Path, name: &str) -> Cgroup {
        Cgroup::at(parent.join(format!("{}-{name}", sandbox::folder().file_name().unwrap().display())))
    }

    fn at(path: PathBuf) -> Cgroup {
        fs::create_dir(&path).unwrap();
        Cgroup { path }
    }

    pub fn add(&self, pid: u32) {
        self.set("cgroup.procs", &pid.to_string());
    }

    /// Unlike SIGSTOP, this holds ucollect for as long as the test likes.
    pub fn while_frozen(&self, body: impl FnOnce()) {
        self.set("cgroup.freeze", "1");
        let is_frozen = || fs::read_to_string(self.path.join("cgroup.events")).unwrap().contains("frozen 1");
        wait_until("the group is frozen", is_frozen);
        body();
        self.set("cgroup.freeze", "0");
    }

    #[track_caller]
    pub fn set(&self, file: &str, value: &str) {
        fs::write(self.path.join(file), value).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.path.join("cgroup.kill"), "1");
        for _ in 0..500 {
            // A container engine leaves cgroups of its own inside.
            if run(cmd!["find", self.path, "-depth", "-type", "d", "-delete"]).status == 0 || !self.path.exists() {
                break;
            }
            sleep(0.01);
        }
    }
}
