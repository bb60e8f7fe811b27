//! pprof's gzipped `profile.proto`, with labels for the process, the thread and the container.
//!
//! Protobuf merges messages that follow each other, so each sample is written as soon as it is made.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::profile::Entry;
use super::{Measure, Profile};
use crate::analysis::SampleKind;

#[derive(Message)]
struct ProfileMessage {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_ids: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    filename: u64,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
}

#[derive(Default)]
struct Strings {
    all: Vec<String>,
    indexes: HashMap<String, u64>,
}

impl Strings {
    fn index(&mut self, text: &str) -> u64 {
        *self.indexes.entry(text.to_owned()).or_insert_with(|| {
            self.all.push(text.to_owned());
            self.all.len() as u64 - 1
        })
    }
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let (trace, mut strings) = (&profile.trace, Strings::default());
    strings.index("");
    let mut out = io::BufWriter::new(GzEncoder::new(out, Compression::fast()));
    for entries in profile.entries.chunk_by(|a, b| a.site.thread == b.site.thread) {
        let labels = labels(profile, &entries[0], &mut strings);
        for entry in entries {
            let location_ids = profile.frames(entry.site.stack).iter().map(|frame| u64::from(frame.0) + 1).collect();
            let samples = vec![Sample { location_ids, values: values(profile, entry), labels: labels.clone() }];
            out.write_all(&ProfileMessage { samples, ..ProfileMessage::default() }.encode_to_vec())?;
        }
    }

    let mut rest =
        ProfileMessage { duration_nanos: trace.window.end - trace.window.start, ..ProfileMessage::default() };
    let mut mapping_ids = HashMap::new();
    for (frame, id) in trace.frames.iter().zip(1..) {
        let mapping_id = *mapping_ids.entry(&frame.module).or_insert_with(|| {
            let id = rest.mappings.len() as u64 + 1;
            rest.mappings.push(Mapping { id, filename: strings.index(&frame.module), has_functions: true });
            id
        });
        rest.functions.push(Function { id, name: strings.index(&frame.name) });
        rest.locations.push(Location { id, mapping_id, lines: vec![Line { function_id: id }] });
    }
    for (name, unit) in value_types(profile) {
        rest.sample_types.push(ValueType { name: strings.index(name), unit: strings.index(unit) });
    }
    rest.period_type = rest.sample_types.last().copied();
    rest.period = if profile.measure == Measure::Cpu { trace.sample_period } else { 1 };
    let started = humantime::parse_rfc3339(&trace.started).ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    rest.time_nanos = started.map_or(0, |time| (time.as_nanos() as u64).saturating_add(trace.window.start));
    rest.strings = strings.all;
    out.write_all(&rest.encode_to_vec())?;
    out.into_inner()?.try_finish()
}

/// The names are those of Go's own profiles, which Pyroscope and Parca know.
fn value_types(profile: &Profile) -> &'static [(&'static str, &'static str)] {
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

fn labels(profile: &Profile, entry: &Entry, strings: &mut Strings) -> Vec<Label> {
    let (process, thread) = (profile.trace.process(&entry.site), &profile.trace.threads[entry.site.thread as usize]);
    let pairs = [
        ("pid", &*process.pid.to_string()),
        ("process", process.name()),
        ("tid", &thread.tid.to_string()),
        ("thread", &thread.name),
        ("container", &process.container),
        ("cgroup", &process.cgroup),
    ];
    let known = pairs.iter().filter(|(_, text)| !text.is_empty());
    known.map(|(key, text)| Label { key: strings.index(key), text: strings.index(text) }).collect()
}
