//! A profile for pprof, with labels for the process, the thread and the container.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use super::profile::{Entry, Measure, Profile};
use crate::analysis::{RowContext, SampleKind, Trace};
use crate::pprof::{Description, Labels, ValueType, Writer};

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let trace = &profile.trace;
    let mut writer = Writer::new(out);
    let locations: Vec<_> = trace.frames.iter().map(|frame| writer.location(&frame.name, &frame.module)).collect();
    for entries in profile.entries.chunk_by(|a, b| a.site.thread == b.site.thread) {
        let labels = labels(trace, &entries[0].site, &mut writer);
        for entry in entries {
            let stack = profile.frames(entry.site.stack).into_iter().map(|frame| locations[frame.0 as usize]);
            writer.add_sample(stack, &values(profile, entry), &labels)?;
        }
    }

    let started = trace.started.parse::<jiff::Timestamp>().unwrap_or_default();
    writer.finish(&Description {
        value_types: value_types(profile),
        period: if profile.measure == Measure::Cpu { trace.sample_period } else { 1 },
        start: UNIX_EPOCH + started.as_duration().unsigned_abs() + Duration::from_nanos(trace.window.start),
        duration: Duration::from_nanos(trace.window.end - trace.window.start),
    })?;
    Ok(())
}

/// The names are those of Go's own profiles, which Pyroscope and Parca know.
fn value_types(profile: &Profile) -> &'static [ValueType] {
    match profile.measure {
        Measure::Cpu if profile.trace.sample_kind == SampleKind::Cpu => &[("samples", "count"), ("cpu", "nanoseconds")],
        Measure::Cpu => &[("samples", "count"), ("wall", "nanoseconds")],
        Measure::Blocked => &[("contentions", "count"), ("delay", "nanoseconds")],
        Measure::Alloc => &[("alloc_space", "bytes")],
        Measure::Exceptions => &[("exceptions", "count")],
    }
}

fn values(profile: &Profile, entry: &Entry) -> Vec<u64> {
    match profile.measure {
        Measure::Cpu => vec![entry.count, entry.count.saturating_mul(profile.trace.sample_period)],
        Measure::Blocked => vec![entry.count, entry.weight],
        Measure::Alloc | Measure::Exceptions => vec![entry.weight],
    }
}

fn labels(trace: &Trace, context: &RowContext, writer: &mut Writer<impl Write>) -> Labels {
    let process = trace.process(context);
    let thread = &trace.threads[context.thread as usize];
    writer.labels([
        ("pid", process.pid.to_string().as_str()),
        ("process", process.name()),
        ("tid", &thread.tid.to_string()),
        ("thread", &thread.name),
        ("container", &process.container),
        ("cgroup", &process.cgroup),
    ])
}
