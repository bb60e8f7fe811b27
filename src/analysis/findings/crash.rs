//! A process died, or gave up, during the recording.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief, brief_type};
use crate::analysis::ending::{Ending, Reason};
use crate::analysis::figures::seconds;
use crate::analysis::words::{clipped, megabytes, number};
use crate::nettrace::vitals::OUT_OF_MEMORY;

const MOST_FRAMES: usize = 64;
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
    let Culprit { exception, inner, method, caller, stack } = culprit(subject, ending);
    let place = match (method, caller) {
        (Some(method), _) => format!(" in {}", brief(method)),
        (None, Some(caller)) => format!(" below {}, in unnamed code", brief(caller)),
        (None, None) => String::new(),
    };
    let signal = exit.signal_name();
    let text = match (exception, signal.as_deref()) {
        _ if exit.oom_killed == Some(true) => {
            format!("was killed at {at} s for lack of memory{}", memory_at_end(subject))
        }
        (Some((OUT_OF_MEMORY, _)), _) => {
            format!("crashed at {at} s on an unhandled OutOfMemoryException{place}{}", memory_at_end(subject))
        }
        (Some((type_name, message)), _) => {
            let message = inner.map_or(message, |(_, message)| message).replace(['\r', '\n'], " ");
            let type_name = brief_type(type_name);
            let cause = inner.map(|(inner, _)| format!(", caused by {}", brief_type(inner))).unwrap_or_default();
            format!(
                "crashed at {at} s on an unhandled {type_name}{cause}{place} (\"{}\")",
                clipped(&message, MESSAGE_WIDTH)
            )
        }
        (None, Some("SIGKILL")) if exit.oom_killed.is_some() => {
            format!("was killed at {at} s by SIGKILL from outside, and not for lack of memory")
        }
        (None, Some("SIGKILL")) => {
            format!("was killed at {at} s by SIGKILL, perhaps for lack of memory{}", memory_at_end(subject))
        }
        (None, signal) => describe_signal(subject, ending, signal.unwrap_or("a signal"), &place),
    };
    let fields = json!({
        "at_seconds": seconds(ending.time),
        "signal": signal,
        "exception": exception.map(|(type_name, _)| type_name),
        "inner_exception": inner.map(|(type_name, _)| type_name),
        "method": method,
        "caller": caller,
        "stack": stack,
        "reason": ending.reason,
        "oom_killed": exit.oom_killed,
    });
    subject.finding("crash", Rank::Ended, &text, next_step(subject, ending), fields)
}

fn describe_signal(subject: &Subject<'_>, ending: &Ending, signal: &str, place: &str) -> String {
    let at = number(seconds(ending.time));
    let is_runtime_abort = signal == "SIGABRT" && subject.process.is_dotnet;
    match ending.reason {
        Some(Reason::StackOverflow) => format!("crashed at {at} s on a stack overflow{place}"),
        Some(Reason::FailFast) => format!("ended itself at {at} s with Environment.FailFast{place}"),
        Some(Reason::Sent) => format!("was killed at {at} s by {signal}, which was sent to it with `kill`"),
        Some(Reason::Fault) if is_runtime_abort => format!("crashed at {at} s on an invalid memory access{place}"),
        None if is_runtime_abort => {
            format!("crashed at {at} s by SIGABRT{place}; the trace has no exception for it, so see its standard error")
        }
        _ => format!("crashed at {at} s by {signal}{place}"),
    }
}

/// What the trace knows of a crash.
struct Culprit<'a> {
    /// Its type and its message.
    exception: Option<(&'a str, &'a str)>,
    /// The same, of the innermost one that it wraps.
    inner: Option<(&'a str, &'a str)>,
    method: Option<&'a str>,
    /// The nearest own method, where the crash was in code that it called and that has no name.
    caller: Option<&'a str>,
    /// The innermost first.
    stack: Vec<&'a str>,
}

/// What the runtime printed is certain, while its last events may be missing.
fn culprit<'a>(subject: &Subject<'a>, ending: &Ending) -> Culprit<'a> {
    // The last text of a thread that fails fast may be of an exception that it has just logged.
    let printed = subject.process.vitals.unhandled_exception.as_ref().filter(|_| ending.reason.is_none());
    if let Some(printed) = printed.filter(|printed| !printed.stack.is_empty() || !printed.method.is_empty()) {
        let method = Some(printed.method.as_str()).filter(|method| !method.is_empty());
        let stack = printed.stack.iter().map(String::as_str).collect();
        let inner = Some((&*printed.inner_type_name, &*printed.inner_message)).filter(|(name, _)| !name.is_empty());
        return Culprit { exception: Some((&printed.type_name, &printed.message)), inner, method, caller: None, stack };
    }
    let text = |id| subject.trace.text(id);
    let thrown = ending.exception.map(|thrown| (text(thrown.type_name), text(thrown.message)));
    let exception = printed.map(|printed| (&*printed.type_name, &*printed.message)).or(thrown);
    let nearest = ending.method.map(|method| subject.method(Some(method)));
    let (method, caller) = if ending.is_in_unnamed_callee { (None, nearest) } else { (nearest, None) };
    let frames = subject.trace.code_frames(ending.stack).map(|frame| subject.trace.frame(frame).name.as_str());
    Culprit { exception, inner: None, method, caller, stack: frames.take(MOST_FRAMES).collect() }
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
    let unhandled = subject.process.vitals.unhandled_exception.as_ref();
    let ran_out = ending.exit.oom_killed == Some(true) || unhandled.is_some_and(|it| it.type_name == OUT_OF_MEMORY);
    if ran_out && !subject.process.gc.collections.is_empty() {
        subject.report(if subject.trace.allocations.is_empty() { "gc" } else { "alloc" })
    } else if ending.exception.is_some() {
        subject.report_of("exceptions --tree", last_moments)
    } else if subject.samples.is_empty() {
        subject.report_of("events --list", last_moments)
    } else {
        subject.report_of("cpu --tree", last_moments)
    }
}
