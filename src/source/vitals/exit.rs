//! How a target ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::crash_report;
use crate::model::Tid;
use crate::nettrace::vitals::{Exit, Vital};
use crate::record::Record;
use crate::source::tracker::{ExitedTarget, proc};
use crate::sys::bpf::KernelExit;

/// `last_objects` are those that a .NET thread allocated before it aborted.
pub fn exit_records(target: ExitedTarget, told: Option<KernelExit>, last_objects: Option<Vec<u8>>) -> Vec<Record> {
    let exception = last_objects.and_then(|bytes| crash_report::parse(&crash_report::find(&bytes)?));
    let exception = exception.map(|it| Record::vital(target.pid, target.time, &Vital::UnhandledException(it)));
    exception.into_iter().chain(exit_record(target, told)).collect()
}

/// `None` for an end that is not worth a row. Without `told`, the status is known only until the parent has it.
fn exit_record(target: ExitedTarget, told: Option<KernelExit>) -> Option<Record> {
    let of_zombie = || proc::stat(target.pid).filter(|stat| stat.state == 'Z')?.exit_code;
    let status = told.map(|told| told.wait_status).or_else(of_zombie).map(ExitStatus::from_raw);
    if !target.is_dotnet && status.is_none_or(|status| status.success()) {
        return None;
    }
    let signal = status.and_then(|status| status.signal());
    let exit = Exit {
        status: status.and_then(|status| status.code()).map(|code| code as u8),
        signal: signal.map(|signal| signal as u8),
        // A process that is exiting anyway can be marked as the victim too.
        oom_killed: match signal {
            Some(libc::SIGKILL) => told.map(|told| told.is_oom_victim != 0),
            _ => status.map(|_| false),
        },
    };
    let fatal_thread = told.map(|told| Tid(told.fatal_thread)).filter(|&tid| tid != Tid(0));
    let tid = fatal_thread.unwrap_or(target.pid.main_thread());
    Some(Record { tid, ..Record::vital(target.pid, target.time, &Vital::Exit(exit)) })
}
