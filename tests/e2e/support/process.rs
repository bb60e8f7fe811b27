//! Child processes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{sandbox, wait_until};

/// Something that can stand on a command line.
pub trait Word {
    fn word(&self) -> OsString;
}

macro_rules! words {
    ($($kind:ty),* => |$value:ident| $text:expr) => {$(
        impl Word for $kind {
            fn word(&self) -> OsString {
                let $value = self;
                $text.into()
            }
        }
    )*};
}
words!(str, String, Path, PathBuf, OsString => |text| text);
words!(i32, u32, u64, usize, f64 => |number| number.to_string());

impl<T: Word + ?Sized> Word for &T {
    fn word(&self) -> OsString {
        (**self).word()
    }
}

/// Arguments of mixed types: `args!["-p", pid, "-o", path]`.
macro_rules! args {
    ($($word:expr),* $(,)?) => { [$($crate::support::Word::word(&$word)),*] };
}

/// A `Command` from words of mixed types.
macro_rules! cmd {
    ($program:expr $(, $word:expr)* $(,)?) => {{
        let [program, arguments @ ..] = $crate::support::args![$program $(, $word)*];
        let mut command = std::process::Command::new(program);
        command.args(arguments);
        command
    }};
}
pub(crate) use {args, cmd};

/// The status as a shell gives it: 128 and the signal's number, for a process that was killed.
fn shell_status(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap()
}

#[derive(Debug)]
pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert_eq!(self.status, status, "wrong exit status, after:\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Returns the stdout of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        self.expect_status(0).stdout
    }
}

/// Runs a command to its end.
#[track_caller]
pub fn run(mut command: impl std::borrow::BorrowMut<Command>) -> Finished {
    let command = command.borrow_mut();
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Finished { status: shell_status(output.status), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Runs a script that must succeed, and returns its stdout.
#[track_caller]
pub fn sh(script: &str) -> String {
    run(cmd!["bash", "-euc", script]).success()
}

/// A running child. Its stdout and stderr go to one log, which a failing test shows. Dropping it kills it.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    #[track_caller]
    pub fn spawn(mut command: impl std::borrow::BorrowMut<Command>) -> Process {
        static SPAWNED: AtomicU32 = AtomicU32::new(0);
        let log = sandbox::folder().join(format!(".process-{}.log", SPAWNED.fetch_add(1, Ordering::Relaxed)));
        let file = File::create(&log).unwrap();
        let command = command.borrow_mut().stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Process { child: command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")), log }
    }

    /// Starts a workload, and waits for its line that starts with `ready`.
    #[track_caller]
    pub fn ready(command: impl std::borrow::BorrowMut<Command>) -> Process {
        let mut process = Process::spawn(command);
        process.wait_for("ready");
        process
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for a whole line that starts with `prefix`, and returns the rest of it, trimmed.
    #[track_caller]
    pub fn wait_for(&mut self, prefix: &str) -> String {
        let mut found = None;
        wait_until(&format!("a line starts with {prefix:?}"), || {
            let ended = !self.is_running();
            let output = self.output();
            let mut lines = output.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            found = lines.find_map(|line| line.strip_prefix(prefix)).map(|rest| rest.trim().to_owned());
            found.is_some() || ended
        });
        found.unwrap_or_else(|| panic!("process {} ended without printing {prefix:?}", self.pid()))
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// Waits for its end, and returns its status as a shell would.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        wait_until("the process exits", || !self.is_running());
        shell_status(self.child.wait().unwrap())
    }

    /// The CPU time of all its threads, past and present.
    pub fn cpu_seconds(&self) -> f64 {
        let clock = nix::time::clock_getcpuclockid(Pid::from_raw(self.pid() as i32)).unwrap();
        Duration::from(clock.now().unwrap()).as_secs_f64()
    }

    /// Waits until it has used this much more CPU time, which on a busy machine is not the same as sleeping.
    #[track_caller]
    pub fn run_for(&self, cpu_seconds: f64) {
        let goal = self.cpu_seconds() + cpu_seconds;
        wait_until("the process has had its CPU time", || self.cpu_seconds() >= goal);
    }

    /// The PID of its first child, such as the program under `unshare -f`.
    #[track_caller]
    pub fn child_pid(&self) -> u32 {
        let mut child = None;
        wait_until("the process has a child", || {
            child = run(cmd!["pgrep", "-o", "-P", self.pid()]).stdout.trim().parse().ok();
            child.is_some()
        });
        child.unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            if !lines.is_empty() {
                let tail = lines[lines.len().saturating_sub(30)..].join("\n");
                eprintln!("--- process {} printed:\n{tail}", self.pid());
            }
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
