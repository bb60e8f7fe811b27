//! Requests of OTLP profiles over HTTP: one for each interval, with a resource for each process.

mod messages;

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::{IndexMap, IndexSet};
use prost::Message;

use self::messages::*;
use super::identity::Identity;
use super::interval::{Interval, Measure, Sums};
use super::options::Label;
use crate::network::{Endpoint, Post};

pub fn post(interval: &Interval, server: &Endpoint, host: &str, labels: &[Label]) -> io::Result<Post> {
    let mut strings = Table::new();
    let mut resources = Vec::new();
    for process in interval.processes.values() {
        let profiles = process.profiles.iter().map(|(&measure, sums)| profile(interval, measure, sums, &mut strings));
        let scope = Scope { name: "ucollect".into(), version: env!("CARGO_PKG_VERSION").into() };
        let scopes = vec![ScopeProfiles { scope, profiles: profiles.collect() }];
        resources.push(ResourceProfiles { resource: resource(&process.identity, host, labels), scopes });
    }
    let request = ExportRequest { resources, dictionary: dictionary(interval, strings) };

    let mut body = GzEncoder::new(Vec::new(), Compression::fast());
    body.write_all(&request.encode_to_vec())?;
    Ok(Post {
        url: server.join("/v1development/profiles"),
        headers: &[("Content-Type", "application/x-protobuf"), ("Content-Encoding", "gzip")],
        body: body.finish()?,
        profiles: interval.profile_count() as u64,
        rejected_in: |answer| ExportResponse::decode(answer).map_or(0, |it| it.partial_success.rejected_profiles),
    })
}

/// Distinct texts, of which the empty one is number 0.
struct Table<'a>(IndexSet<&'a str>);

impl<'a> Table<'a> {
    fn new() -> Table<'a> {
        Table(IndexSet::from([""]))
    }

    fn index(&mut self, text: &'a str) -> u32 {
        self.0.insert_full(text).0 as u32
    }
}

/// The keys are those of OpenTelemetry's semantic conventions.
fn resource(process: &Identity, host: &str, labels: &[Label]) -> Resource {
    let pod_uid = process.pod_uid().unwrap_or_default();
    let mut texts = IndexMap::from([
        ("service.name", process.service()),
        ("host.name", host),
        ("process.executable.name", &process.name),
        ("container.id", &process.container),
        ("k8s.pod.name", process.pod_name()),
        ("k8s.pod.uid", &pod_uid),
    ]);
    texts.extend(labels.iter().map(|label| (label.key.as_str(), label.value.as_str())));
    texts.retain(|_, text| !text.is_empty());

    let pid = AnyValue { text: None, number: Some(process.pid.0.into()) };
    let mut attributes = vec![KeyValue { key: "process.pid".into(), value: pid }];
    for (key, text) in texts {
        attributes.push(KeyValue { key: key.into(), value: AnyValue { text: Some(text.into()), number: None } });
    }
    Resource { attributes }
}

fn profile(interval: &Interval, measure: Measure, sums: &Sums, strings: &mut Table<'_>) -> Profile {
    let (name, unit, period) = match measure {
        Measure::CpuNanoseconds => ("cpu", "nanoseconds", interval.sample_period.as_nanos() as u64),
        Measure::AllocatedBytes => ("alloc_space", "bytes", 1),
        Measure::WaitingNanoseconds => ("off_cpu", "nanoseconds", 1),
    };
    let value_type = ValueType { name: strings.index(name), unit: strings.index(unit) };
    Profile {
        sample_type: value_type,
        samples: sums.iter().map(|(&stack, &value)| Sample { stack: stack as u32 + 1, values: vec![value] }).collect(),
        time_unix_nano: interval.start.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
        duration_nano: interval.duration.as_nanos() as u64,
        period_type: value_type,
        period,
    }
}

/// The interval's stacks and locations keep their order, behind each table's empty row.
fn dictionary<'a>(interval: &'a Interval, mut strings: Table<'a>) -> Dictionary {
    let mut modules = Table::new();
    let mut functions = Table::new();
    let mut locations = vec![Location::default()];
    for location in &interval.locations {
        let lines = vec![Line { function: functions.index(&location.function) }];
        locations.push(Location { mapping: modules.index(&location.module), lines });
    }
    let mut stacks = vec![Stack::default()];
    for stack in &interval.stacks {
        stacks.push(Stack { locations: stack.iter().map(|index| index + 1).collect() });
    }
    let mappings = modules.0.iter().map(|module| Mapping { file_name: strings.index(module) }).collect();
    let functions = functions.0.iter().map(|function| Function { name: strings.index(function) }).collect();
    let strings = strings.0.into_iter().map(String::from).collect();
    Dictionary { mappings, locations, functions, links: vec![()], strings, attributes: vec![()], stacks }
}
