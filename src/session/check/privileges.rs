//! Which capabilities this process has, and what a recording loses without each.

use std::io;

use super::Check;

#[derive(Clone, Copy)]
pub struct Capability {
    bit: u8,
    name: &'static str,
}

const DAC_OVERRIDE: Capability = Capability { bit: 1, name: "CAP_DAC_OVERRIDE" };
const SYS_PTRACE: Capability = Capability { bit: 19, name: "CAP_SYS_PTRACE" };
const SYS_ADMIN: Capability = Capability { bit: 21, name: "CAP_SYS_ADMIN" };
pub const PERFMON: Capability = Capability { bit: 38, name: "CAP_PERFMON" };
pub const BPF: Capability = Capability { bit: 39, name: "CAP_BPF" };
const CHECKPOINT_RESTORE: Capability = Capability { bit: 40, name: "CAP_CHECKPOINT_RESTORE" };

/// The capabilities whose lack no other check shows.
const FOR_NAMES: [(Capability, &str); 3] = [
    (SYS_PTRACE, "processes of other users get no names"),
    (DAC_OVERRIDE, ".NET processes of other users get no events or method names"),
    (CHECKPOINT_RESTORE, "deleted or replaced libraries get no names"),
];

pub struct Privileges {
    effective: u64,
    /// Capabilities held in a user namespace do not count for perf or BPF.
    pub in_user_namespace: bool,
    pub has_seccomp_filter: bool,
}

impl Privileges {
    pub fn read() -> Privileges {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let value = |key| status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let uid_map = std::fs::read_to_string("/proc/self/uid_map");
        Privileges {
            effective: value("CapEff:").and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0),
            in_user_namespace: uid_map.is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"])),
            has_seccomp_filter: value("Seccomp:") == Some("2"),
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        let holds = |capability: Capability| self.effective >> capability.bit & 1 == 1;
        // The capabilities from CAP_PERFMON on were split off CAP_SYS_ADMIN, which still stands for them.
        !self.in_user_namespace && (holds(capability) || capability.bit >= PERFMON.bit && holds(SYS_ADMIN))
    }

    /// `perf_error` is why a sampling event could not be opened, if so.
    pub fn check(&self, perf_error: Option<&io::Error>) -> Check {
        const ID: &str = "privileges";
        let uid = nix::unistd::geteuid();
        let who = if uid.is_root() { "root".to_owned() } else { format!("user {uid}") };
        let is_denied = perf_error.is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        if is_denied && self.in_user_namespace {
            let detail =
                format!("{who} in a user namespace, as in a rootless container, may not sample the host's CPUs");
            return Check::fail(ID, detail, "run it as root on the host, or in a container with --userns=host");
        }
        if is_denied && !self.has(PERFMON) {
            return if uid.is_root() {
                let fix = "add the capability; in a container, with --cap-add PERFMON or --privileged";
                Check::fail(ID, "root without CAP_PERFMON may not sample the CPUs", fix)
            } else {
                let detail = format!("recording needs root or CAP_PERFMON, and this is {who}");
                Check::fail(ID, detail, "run it with sudo")
            };
        }
        let missing: Vec<_> = FOR_NAMES.into_iter().filter(|&(capability, _)| !self.has(capability)).collect();
        if missing.is_empty() {
            return Check::ok(ID, format!("{who}, with the capabilities to read every process"));
        }
        let names: Vec<_> = missing.iter().map(|(capability, _)| capability.name).collect();
        let losses: Vec<_> = missing.iter().map(|&(_, loss)| loss).collect();
        let detail = format!("{who} without {}: {}", names.join(", "), losses.join("; "));
        Check::warn(ID, detail, format!("run it as root on the host, or grant {}", names.join(", ")))
    }
}
