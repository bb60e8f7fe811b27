//! A process died, or gave up, during the recording.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief, brief_type};
use crate::analysis::ending::Ending;
use crate::analysis::figures::seconds;
use crate::analysis::words::{clipped, megabytes, number};

const MESSAGE_WIDTH: usize = 80;
/// How much of the time before the end the next step shows.
const LAST_MOMENTS: u64 = 1_000_000_000;
/// What programs exit with after SIGHUP, SIGINT, SIGQUIT and SIGTERM.
const ASKED_TO_END: [u8; 4] = [129, 130, 131, 143];

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let Some(ending) = &subject.process.ending else { return Vec::new() };
    // Scripts and builds are full of helpers that fail or are killed as a matter of course.
    let is_main_program = subject.is_alone || subject.process.is_dotnet;
    let is_killed = ending.exit.signal.map(i32::from) == Some(libc::SIGKILL);
    let finding = match ending.exit.status {
        _ if ending.exit.is_crash() || ending.exception.is_some() => crash(subject, ending),
        _ if is_killed && is_main_program => crash(subject, ending),
        Some(status @ 1..) if is_main_program && !ASKED_TO_END.contains(&status) => failure(subject, ending, status),
        _ => return Vec::new(),
    };
    // Of several, the first may have brought the others down.
    let impact = if is_main_program { 2.0 } else { 1.0 } - ending.time as f64 / subject.trace.length.max(1) as f64;
    vec![Finding { impact, span: Some(ending.time..ending.time), ..finding }]
}

fn crash<'a>(subject: &Subject<'a>, ending: &Ending) -> Finding<'a> {
    let exit = ending.exit;
    let at = number(seconds(ending.time));
    let (exception, method) = exception_and_method(subject, ending);
    let place = method.map(|method| format!(" in {}", brief(method))).unwrap_or_default();
    let signal = exit.signal_name();
    let text = match (exception, signal.as_deref()) {
        _ if exit.oom_killed == Some(true) => {
            format!("was killed at {at} s for lack of memory{}", memory_at_end(subject))
        }
        (Some((type_name, message)), _) => {
            let message = message.replace(['\r', '\n'], " ");
            let type_name = brief_type(type_name);
            format!("crashed at {at} s on an unhandled {type_name}{place} (\"{}\")", clipped(&message, MESSAGE_WIDTH))
        }
        (None, Some("SIGKILL")) if exit.oom_killed.is_some() => {
            format!("was killed at {at} s by SIGKILL from outside, and not for lack of memory")
        }
        (None, Some("SIGKILL")) => {
            format!("was killed at {at} s by SIGKILL, perhaps for lack of memory{}", memory_at_end(subject))
        }
        (None, Some("SIGABRT")) if subject.process.is_dotnet => {
            format!("crashed at {at} s by SIGABRT{place}; the trace has no exception for it, so see its standard error")
        }
        (None, signal) => format!("crashed at {at} s by {}{place}", signal.unwrap_or("a signal")),
    };
    let fields = json!({
        "at_seconds": seconds(ending.time),
        "signal": signal,
        "exception": exception.map(|(type_name, _)| type_name),
        "method": method,
        "oom_killed": exit.oom_killed,
    });
    subject.finding("crash", Rank::Ended, &text, next_step(subject, ending), fields)
}

/// The exception is a type and a message. What the runtime printed is certain, while its last events may be missing.
fn exception_and_method<'a>(subject: &Subject<'a>, ending: &Ending) -> (Option<(&'a str, &'a str)>, Option<&'a str>) {
    if let Some(printed) = &subject.process.vitals.unhandled_exception {
        let method = Some(printed.method.as_str()).filter(|method| !method.is_empty());
        return (Some((&printed.type_name, &printed.message)), method);
    }
    let text = |id| subject.trace.text(id);
    let exception = ending.exception.map(|thrown| (text(thrown.type_name), text(thrown.message)));
    (exception, ending.method.map(|method| subject.method(Some(method))))
}

fn failure<'a>(subject: &Subject<'a>, ending: &Ending, status: u8) -> Finding<'a> {
    let text = format!("exited at {} s with status {status}", number(seconds(ending.time)));
    let fields = json!({ "at_seconds": seconds(ending.time), "status": status });
    subject.finding("exit", Rank::Symptom, &text, next_step(subject, ending), fields)
}

fn memory_at_end(subject: &Subject<'_>) -> String {
    let Some((_, memory)) = subject.process.vitals.memory.last() else { return String::new() };
    let limit = memory.limit_bytes.map(|limit| format!(" of a limit of {}", megabytes(limit as f64)));
    format!("; it last had {}{}", megabytes(memory.resident_bytes as f64), limit.unwrap_or_default())
}

fn next_step(subject: &Subject<'_>, ending: &Ending) -> String {
    let last_moments = ending.time.saturating_sub(LAST_MOMENTS)..subject.trace.length;
    if ending.exit.oom_killed == Some(true) && !subject.process.gc.collections.is_empty() {
        subject.report(if subject.trace.allocations.is_empty() { "gc" } else { "alloc" })
    } else if ending.exception.is_some() {
        subject.report_of("exceptions --tree", last_moments)
    } else if subject.samples.is_empty() {
        subject.report_of("events --list", last_moments)
    } else {
        subject.report_of("cpu --tree", last_moments)
    }
}
