//! The kernel, and how much of the host it shows to this process.

use std::fs::File;
use std::io::{BufRead, BufReader};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, openat2};
use nix::sys::resource::{Resource, getrlimit};

use super::{Check, sysctl};
use crate::sys::lockdown::Lockdown;
use crate::sys::own_process::is_in_first_pid_namespace;
use crate::sys::perf::online_cpus;

pub fn kernel() -> Check {
    missing_system_calls().unwrap_or_else(|| {
        let release = release();
        let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse::<u32>().unwrap_or(0));
        if (numbers.next(), numbers.next()) >= (Some(6), Some(4)) {
            return Check::ok("kernel", format!("Linux {release}"));
        }
        let detail = format!("Linux {release} is older than 6.4; the other checks show what it has all the same");
        Check::warn("kernel", detail, "upgrade to Linux 6.4 or later")
    })
}

/// A warning if the call through which a target's files are opened is missing.
pub fn missing_system_calls() -> Option<Check> {
    let outcome = openat2(AT_FDCWD, "/", OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC));
    matches!(outcome, Err(Errno::ENOSYS | Errno::EPERM)).then(|| {
        let detail =
            format!("Linux {} refuses openat2, so .NET's sockets and some binaries cannot be opened", release());
        Check::warn("kernel", detail, "upgrade to Linux 5.6 or later, or allow openat2 in the seccomp profile")
    })
}

fn release() -> String {
    nix::sys::utsname::uname().map(|names| names.release().display().to_string()).unwrap_or_default()
}

pub fn processes() -> Check {
    const ID: &str = "processes";
    // This line has one number for each namespace from that of /proc down to ours.
    let status = std::fs::read_to_string("/proc/self/status");
    let levels =
        status.map(|text| text.lines().find_map(|line| Some(line.strip_prefix("NSpid:")?.split_whitespace().count())));
    if !matches!(levels, Ok(None | Some(1))) {
        let detail = "/proc is not mounted, or belongs to another PID namespace";
        return Check::fail(ID, detail, "mount -t proc proc /proc, or give unshare --mount-proc");
    }
    if !is_in_first_pid_namespace() {
        return Check::ok(ID, "this PID namespace and those nested in it; processes outside cannot be seen");
    }
    Check::ok(ID, "every process of the host")
}

/// Only the hard limit counts, since a recording raises the soft one to it.
pub fn open_files() -> Check {
    const ID: &str = "open_files";
    let cpus = online_cpus().map_or(1, |cpus| cpus.len()) as u64;
    // Each CPU has a timer and its buffers. Binaries, .NET sessions and events need the rest.
    let (least, ample) = (48 + 4 * cpus, 512 + 8 * cpus);
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(ample, |(_, hard)| hard);
    let fix = format!("raise it with `ulimit -n {}`", ample.next_power_of_two());
    if limit < least {
        Check::fail(ID, format!("the limit on open files is {limit}, and {cpus} CPUs need {least} at least"), fix)
    } else if limit < ample {
        Check::warn(ID, format!("the limit on open files is {limit}, so some processes may get no names"), fix)
    } else {
        Check::ok(ID, format!("the limit is {limit}"))
    }
}

pub fn kernel_symbols() -> Check {
    const ID: &str = "kernel_symbols";
    let lost = |cause: &str, fix| Check::warn(ID, format!("{cause}, so kernel frames get no names"), fix);
    // Data symbols may come first, and truly be at address zero.
    let first_function = File::open("/proc/kallsyms").map(|file| {
        let mut lines = BufReader::new(file).lines().map_while(Result::ok);
        lines.find(|line| matches!(line.split(' ').nth(1), Some("t" | "T")))
    });
    match first_function {
        Ok(Some(line)) if !line.trim_start_matches('0').starts_with(' ') => {
            Check::ok(ID, "/proc/kallsyms gives addresses")
        }
        Ok(Some(_)) if sysctl("kptr_restrict") == Some(2) => {
            lost("kernel.kptr_restrict is 2, which hides addresses even from root", "sysctl kernel.kptr_restrict=1")
        }
        Ok(Some(_)) => lost("/proc/kallsyms hides addresses from this user", "run as root, or grant CAP_SYSLOG"),
        Ok(None) => lost("/proc/kallsyms is empty", "do not mask it in the container"),
        Err(error) => lost(&format!("/proc/kallsyms cannot be read ({error})"), "boot a kernel with CONFIG_KALLSYMS"),
    }
}

pub fn lockdown(mode: Lockdown) -> Check {
    const ID: &str = "lockdown";
    match mode {
        Lockdown::Off => Check::ok(ID, "off"),
        Lockdown::Integrity => Check::ok(ID, "integrity, which does not hinder tracing"),
        Lockdown::Unknown => Check::ok(ID, "not asked for at boot; this user cannot read the present mode"),
        Lockdown::Confidentiality => Check::warn(ID, "confidentiality, which shuts BPF and tracefs", Lockdown::FIX),
    }
}
