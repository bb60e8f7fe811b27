//! How a target ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use procfs::process::StatFlags;

use super::crash_report;
use crate::model::{Pid, Tid};
use crate::nettrace::vitals::{Exit, Vital};
use crate::record::Record;
use crate::source::sampler::Sampler;
use crate::source::tracker::{ExitedTarget, proc};

/// Takes what the sampler has kept of the target's end.
pub fn exit_records(target: ExitedTarget, sampler: &mut Sampler) -> Vec<Record> {
    let exit = exit_record(target, sampler);
    let last_objects = target.is_dotnet.then(|| sampler.take_last_objects(target.pid)).flatten();
    let exception = last_objects.and_then(|objects| crash_report::unhandled_exception(&objects));
    let exception = exception.map(|it| Record::vital(target.pid, target.time, &Vital::UnhandledException(it)));
    exception.into_iter().chain(exit).collect()
}

/// `None` for an end that is not worth a row.
fn exit_record(target: ExitedTarget, sampler: &mut Sampler) -> Option<Record> {
    let mut told = sampler.take_exit(target.pid, target.since);
    let mut status = told.and_then(|told| told.wait_status()).or_else(|| status_until_reaped(target.pid));
    if status.is_none() {
        // It has been reaped between the two looks, so the kernel has told by now.
        told = sampler.take_exit(target.pid, target.since).filter(|told| told.wait_status().is_some());
        status = told.and_then(|told| told.wait_status());
    }
    let status = status.map(ExitStatus::from_raw);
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

fn status_until_reaped(pid: Pid) -> Option<i32> {
    proc::stat(pid).filter(|stat| stat.flags & StatFlags::PF_EXITING.bits() != 0)?.exit_code
}
