//! The ways in which events arrive through the kernel.

use std::io;

use super::sampling::open_on_one_cpu;
use super::{Check, cause_and_fix};
use crate::sys::perf::{EventSpec, SampleParts, Trigger};
use crate::sys::tracefs::{Tracefs, TracefsError};
use crate::sys::user_events;

const SEE_LOG: &str = "see the kernel's log (dmesg)";

pub fn tracefs(tracefs: &Result<Tracefs, TracefsError>) -> Check {
    let (cause, fix) = match tracefs.as_ref().map(|tracefs| (tracefs.mount_point(), try_tracepoint(tracefs))) {
        Ok((Some(path), Ok(()))) => return Check::ok("tracefs", format!("mounted at {}", path.display())),
        Ok((None, Ok(()))) => return Check::ok("tracefs", "reached through a private mount, which nobody else sees"),
        Ok((_, Err(error))) if error.kind() == io::ErrorKind::PermissionDenied => {
            ("tracepoints are closed to this user".into(), "run as root on the host".into())
        }
        Ok((_, Err(error))) => {
            (format!("a tracepoint cannot be opened: {error}"), "boot a kernel with CONFIG_EVENT_TRACING".into())
        }
        Err(error) => cause_and_fix(error, SEE_LOG),
    };
    Check::warn("tracefs", format!("{cause}; --perf-events will not work"), fix)
}

fn try_tracepoint(tracefs: &Tracefs) -> io::Result<()> {
    let id = tracefs.event_id("sched", "sched_process_exec")?.into();
    let parts = SampleParts { raw: true, ..SampleParts::default() };
    open_on_one_cpu(&EventSpec { trigger: Trigger::Tracepoint { id }, parts })
}

pub fn user_events(tracefs: &Result<Tracefs, TracefsError>) -> Check {
    const ID: &str = "user_events";
    // Under lockdown the kernel does not set user_events up, and looks as if it had none.
    let (cause, fix) = if let Err(error @ TracefsError::LockedDown) = tracefs {
        cause_and_fix(error, SEE_LOG)
    } else if let Err(error) = user_events::require_kernel_support() {
        cause_and_fix(&error, SEE_LOG)
    } else {
        match tracefs.as_ref().map(user_events::probe) {
            Ok(Ok(())) if user_events::warnings_are_fatal() => (
                "a large event would raise a kernel warning, which this host is set to halt on".into(),
                "sysctl kernel.panic_on_warn=0 kernel.warn_limit=0".into(),
            ),
            Ok(Ok(())) => {
                return Check::ok(ID, "a tracepoint can be registered, so .NET 10's events get native frames");
            }
            Ok(Err(error)) => cause_and_fix(&error, SEE_LOG),
            Err(error) => {
                let (cause, fix) = cause_and_fix(error, SEE_LOG);
                (format!("the kernel has it, but {cause}"), fix)
            }
        }
    };
    Check::warn(ID, format!("{cause}; .NET events come over each process's socket, with managed frames only"), fix)
}
