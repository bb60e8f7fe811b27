//! The two ways of taking samples: perf events, and the BPF program on top of them.

use std::fs::File;
use std::io::{self, Read};

use super::privileges::{BPF, PERFMON, Privileges};
use super::{Check, Status, cause_and_fix, sysctl};
use crate::source::sampler;
use crate::sys::lockdown::Lockdown;
use crate::sys::perf::{EventSpec, PerfEvent, Ring, SampleParts, Trigger, online_cpus};

const PERF_ID: &str = "perf_events";
/// What a recording asks for by default, for the samples of one CPU.
const BUFFER_BYTES: usize = 2 << 20;

/// It is never enabled, so nothing is sampled.
fn timer() -> EventSpec {
    let parts = SampleParts { kernel_chain: true, stack_bytes: 4096, ..SampleParts::default() };
    EventSpec { trigger: Trigger::CpuClock { period_ns: 1_000_000 }, parts }
}

pub fn open_on_one_cpu(spec: &EventSpec) -> io::Result<()> {
    PerfEvent::open(spec, online_cpus()?.first().copied().unwrap_or(0)).map(drop)
}

pub fn try_event() -> io::Result<()> {
    open_on_one_cpu(&timer())
}

pub struct Buffers {
    cpus: usize,
    bytes_each: usize,
}

pub fn try_buffers() -> io::Result<Buffers> {
    let rings = Ring::open_all(&timer(), BUFFER_BYTES)?;
    Ok(Buffers { cpus: rings.len(), bytes_each: rings.first().map_or(0, Ring::size) })
}

pub fn perf_events(outcome: &io::Result<Buffers>, privileges: &Privileges) -> Check {
    match outcome {
        Err(error) => perf_refused(error, privileges),
        Ok(Buffers { cpus, bytes_each }) if *bytes_each < BUFFER_BYTES => Check::warn(
            PERF_ID,
            format!(
                "the limit on locked memory leaves {} KiB of buffer a CPU, so samples may be lost",
                bytes_each >> 10
            ),
            format!("grant CAP_IPC_LOCK, or raise the limit with `ulimit -l {}`", (cpus * 8 * BUFFER_BYTES) >> 10),
        ),
        Ok(Buffers { cpus: 1, .. }) => Check::ok(PERF_ID, "the one online CPU can be sampled"),
        Ok(Buffers { cpus, .. }) => Check::ok(PERF_ID, format!("all {cpus} online CPUs can be sampled")),
    }
}

pub fn perf_refused(error: &io::Error, privileges: &Privileges) -> Check {
    let paranoia = sysctl("perf_event_paranoid");
    let (cause, fix): (String, String) = match (error.raw_os_error(), paranoia) {
        (Some(libc::ENOSYS | libc::EPERM), Some(_)) if privileges.has_seccomp_filter => (
            "a seccomp filter refuses perf_event_open".into(),
            "allow it in the profile; in a container, with --cap-add PERFMON or --security-opt seccomp=unconfined"
                .into(),
        ),
        (Some(libc::ENOSYS | libc::ENOENT | libc::ENODEV), None) => (
            "this kernel has no perf events".into(),
            "boot a kernel with CONFIG_PERF_EVENTS; sandboxes such as gVisor have none".into(),
        ),
        (Some(libc::EACCES | libc::EPERM), Some(level)) if !privileges.has(PERFMON) => (
            format!("with kernel.perf_event_paranoid at {level}, sampling a whole CPU needs CAP_PERFMON"),
            "run as root on the host, or grant CAP_PERFMON".into(),
        ),
        (Some(libc::EACCES), Some(level @ 3..)) => (
            format!("with kernel.perf_event_paranoid at {level}, this distribution's kernel wants CAP_SYS_ADMIN"),
            "grant CAP_SYS_ADMIN, or sysctl kernel.perf_event_paranoid=2".into(),
        ),
        (Some(libc::EACCES | libc::EPERM), _) => (
            format!("a security module refuses perf_event_open: {error}"),
            "allow perf events in the SELinux or AppArmor policy".into(),
        ),
        (Some(libc::EMFILE), _) => ("too many files are open".into(), "raise the limit with `ulimit -n`".into()),
        (Some(_), _) => (format!("perf_event_open failed: {error}"), "see the kernel's log (dmesg)".into()),
        (None, _) => cause_and_fix(error, "mount /proc and /sys"),
    };
    Check::fail(PERF_ID, cause, fix)
}

pub fn btf() -> Check {
    const PATH: &str = "/sys/kernel/btf/vmlinux";
    const MAGIC: u16 = 0xeb9f;
    let mut magic = [0; 2];
    let cause = match File::open(PATH).and_then(|mut file| file.read_exact(&mut magic)) {
        Ok(()) if u16::from_ne_bytes(magic) == MAGIC => {
            return Check::ok("btf", format!("{PATH} describes the kernel"));
        }
        Ok(()) => format!("{PATH} is not BTF"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => format!("there is no {PATH}"),
        Err(error) => format!("{PATH} cannot be read: {error}"),
    };
    Check::warn("btf", cause, "boot a kernel with CONFIG_DEBUG_INFO_BTF; in a container, mount /sys/kernel/btf")
}

pub fn bpf(privileges: &Privileges, lockdown: Lockdown, btf: &Check) -> Check {
    let Err(error) = sampler::probe_bpf() else {
        return Check::ok("bpf", "the sampler loads, so deep stacks are whole");
    };
    let (cause, fix) = if lockdown == Lockdown::Confidentiality {
        ("lockdown keeps BPF from reading the kernel".into(), Lockdown::FIX.into())
    } else if !privileges.has(BPF) || !privileges.has(PERFMON) {
        ("loading the sampler needs CAP_BPF and CAP_PERFMON".into(), "run as root on the host, or grant both".into())
    } else if btf.status != Status::Ok {
        ("the sampler cannot load without BTF".into(), btf.fix.clone().unwrap_or_default())
    } else {
        cause_and_fix(&error, "boot Linux 5.17 or later, with CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS")
    };
    Check::warn("bpf", format!("{cause}; perf's stack copy is used, which costs more and cuts deep stacks"), fix)
}
