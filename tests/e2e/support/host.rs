//! Work that is too slow under emulation. The guest leaves a request in the test's folder, and the host answers.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::workload::{Managed, Native};
use super::{sandbox, trace, wait_until};

const REQUEST: &str = ".host-request";
const REPLY: &str = ".host-reply";

#[derive(Serialize, Deserialize)]
pub enum Job {
    BuildNative(Native),
    BuildManaged(Managed),
    Judge(Vec<PathBuf>),
}

impl Job {
    /// Returns the path that was built, or the judge's output.
    pub fn run(self) -> String {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        if !sandbox::is_guest() {
            return self.run_here();
        }
        let _turn = ONE_AT_A_TIME.lock().unwrap();
        let reply = sandbox::folder().join(REPLY);
        publish(&sandbox::folder().join(REQUEST), &serde_json::to_string(&self).unwrap());
        wait_until("the host replies", || reply.exists());
        take(&reply).unwrap()
    }

    fn run_here(self) -> String {
        match self {
            Job::BuildNative(program) => program.compile().display().to_string(),
            Job::BuildManaged(program) => program.compile().display().to_string(),
            Job::Judge(paths) => trace::run_judge(&paths),
        }
    }
}

pub fn serve_guest(folder: &Path) {
    if let Some(request) = take(&folder.join(REQUEST)) {
        publish(&folder.join(REPLY), &serde_json::from_str::<Job>(&request).unwrap().run_here());
    }
}

fn publish(path: &Path, text: &str) {
    let draft = path.with_extension("draft");
    fs::write(&draft, text).unwrap();
    fs::rename(draft, path).unwrap();
}

fn take(path: &Path) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    fs::remove_file(path).unwrap();
    Some(text)
}
