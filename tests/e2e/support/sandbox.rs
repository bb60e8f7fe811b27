//! Runs a test's body where `--all` sees only what the test started, and where all of that dies with it.
//!
//! The test binary starts itself again inside, naming the current test. So the call must be the whole test.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::mount::{MsFlags, mount};

use super::{args, cache, cmd, host, project_path, sleep, ucollect_path};

/// Set inside a sandbox, to its kind.
const SANDBOX: &str = "UCOLLECT_TEST_SANDBOX";
const FOLDER: &str = "UCOLLECT_TEST_FOLDER";
/// Proves that the body ran to its end: a filter that matches no test also exits with 0.
const PASSED: &str = ".passed";

static CPUS: RwLock<()> = RwLock::new(());

/// Runs the body in a PID and mount namespace of its own, in an empty folder, with an empty `/tmp`.
pub fn isolated(body: impl FnOnce()) {
    let _shared = CPUS.read().unwrap_or_else(PoisonError::into_inner);
    enter(None, body);
}

/// As [`isolated`], while no other sandbox runs: for a test that needs the CPUs, or looks at kernel-wide state.
pub fn isolated_alone(body: impl FnOnce()) {
    let _alone = CPUS.write().unwrap_or_else(PoisonError::into_inner);
    enter(None, body);
}

/// Runs the body in the QEMU guest's first PID namespace. Workloads are still built, and traces read, on the host.
pub fn in_guest(body: impl FnOnce()) {
    Guest::default().run(body);
}

/// Runs the body on this kernel if it has user_events, and otherwise in the guest.
pub fn with_user_events(body: impl FnOnce()) {
    if Path::new("/proc/sys/kernel/user_events_max").exists() { isolated_alone(body) } else { in_guest(body) }
}

pub struct Guest {
    /// As QEMU's `-smp` takes it; 8 at most.
    pub cpus: &'static str,
    pub kernel_args: &'static str,
}

impl Default for Guest {
    fn default() -> Self {
        Guest { cpus: "2", kernel_args: "" }
    }
}

impl Guest {
    pub fn run(self, body: impl FnOnce()) {
        let _alone = CPUS.write().unwrap_or_else(PoisonError::into_inner);
        enter(Some(self), body);
    }
}

pub(super) fn is_guest() -> bool {
    env::var(SANDBOX).is_ok_and(|kind| kind == "guest")
}

/// The test's folder, which is also its working directory.
pub(super) fn folder() -> PathBuf {
    env::var_os(FOLDER).expect("this must run inside `isolated` or `in_guest`").into()
}

fn enter(guest: Option<Guest>, body: impl FnOnce()) {
    if env::var_os(SANDBOX).is_none() {
        return supervise(guest);
    }
    mount_private_tmp();
    body();
    File::create(folder().join(PASSED)).unwrap();
}

/// The project itself may lie under `/tmp`, and must stay in view.
fn mount_private_tmp() {
    let needed = [project_path(""), cache(), ucollect_path(), env::current_exe().unwrap()];
    let under_tmp = needed.iter().filter_map(|path| path.strip_prefix("/tmp").ok()?.iter().next());
    let kept: Vec<_> =
        under_tmp.map(|name| Path::new("/tmp").join(name)).map(|path| (File::open(&path).unwrap(), path)).collect();
    mount(Some("none"), "/tmp", Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
    for (handle, path) in kept {
        if fs::create_dir(&path).is_ok() {
            let source = format!("/proc/self/fd/{}", handle.as_raw_fd());
            mount(Some(source.as_str()), &path, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
        }
    }
}

fn supervise(guest: Option<Guest>) {
    assert!(nix::unistd::geteuid().is_root(), "the end-to-end tests need root\nfix: run them with scripts/test");
    let test = thread::current().name().expect("a test's thread bears its name").to_owned();
    let temp = tempfile::Builder::new().prefix("ucollect-test-").tempdir_in("/var/tmp").unwrap();
    let folder = temp.path();
    fs::set_permissions(folder, Permissions::from_mode(0o755)).unwrap();
    let log = File::create(folder.join(".test.log")).unwrap();

    // The shell stays as PID 1, to reap orphans.
    let mut command = cmd!["setpriv", "--pdeathsig", "KILL", "unshare", "-pfm", "--mount-proc", "--kill-child"];
    command.args(["sh", "-c", r#""$@"; exit"#, "sh"]);
    if let Some(guest) = &guest {
        command.args(args![project_path("scripts/guest"), folder]);
        command.env("GUEST_SMP", guest.cpus).env("GUEST_APPEND", guest.kernel_args).env("TMPDIR", folder);
    }
    command.args([
        "env",
        "-u",
        "TMPDIR",
        "-u",
        "SUDO_UID",
        "-u",
        "SUDO_GID",
        "-u",
        "SUDO_USER",
        "-u",
        "DEBUGINFOD_URLS",
    ]);
    command.args([
        "XDG_CACHE_HOME=/tmp/cache".into(),
        format!("{SANDBOX}={}", if guest.is_some() { "guest" } else { "namespace" }),
        format!("{FOLDER}={}", folder.display()),
        format!("UCOLLECT={}", ucollect_path().display()),
        format!("UCOLLECT_CACHE={}", cache().display()),
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1".into(),
        "RUST_BACKTRACE=0".into(),
    ]);
    command.args(args![env::current_exe().unwrap(), "--exact", test, "--nocapture", "--quiet"]);
    command.current_dir(folder).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);

    let mut child = command.spawn().expect("setpriv, from util-linux");
    let limit = env::var("UCOLLECT_TEST_SECONDS").map_or(400, |seconds| seconds.parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(limit);
    while child.try_wait().unwrap().is_none() {
        if Instant::now() > deadline {
            println!("ended after {limit} s");
            child.kill().unwrap();
        }
        host::serve_guest(folder);
        sleep(0.02);
    }

    println!("{}", String::from_utf8_lossy(&fs::read(folder.join(".test.log")).unwrap()));
    if !folder.join(PASSED).exists() {
        panic!("{test} failed; its files are in {}", temp.keep().display());
    }
}
