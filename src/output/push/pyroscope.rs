//! Requests to Pyroscope's `/ingest`: one pprof profile each, with its labels in the URL.

use std::io;
use std::time::UNIX_EPOCH;

use indexmap::IndexMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::identity::Identity;
use super::interval::{Interval, Measure, Sums};
use super::options::Label;
use crate::network::{Endpoint, Post};
use crate::pprof::{self, Description, Labels, ValueType};

/// Pyroscope files a profile by its value type: these become `process_cpu`, `memory` and `block`.
fn value_type(measure: Measure) -> ValueType {
    match measure {
        Measure::CpuNanoseconds => ("cpu", "nanoseconds"),
        Measure::AllocatedBytes => ("alloc_space", "bytes"),
        Measure::WaitingNanoseconds => ("block_duration", "nanoseconds"),
    }
}

/// A request holds one series, so processes with equal labels share one. A PID would make a series of each process.
pub fn posts(interval: &Interval, server: &Endpoint, host: &str, labels: &[Label]) -> io::Result<Vec<Post>> {
    let mut series = IndexMap::<(String, Measure), Vec<&Sums>>::new();
    for process in interval.processes.values() {
        for (&measure, sums) in &process.profiles {
            series.entry((series_name(&process.identity, host, labels), measure)).or_default().push(sums);
        }
    }
    let from = interval.start.duration_since(UNIX_EPOCH).unwrap_or_default();
    let times = format!("from={}&until={}", from.as_nanos(), (from + interval.duration).as_nanos());
    let post = |((name, measure), parts): ((String, Measure), Vec<&Sums>)| {
        let name = utf8_percent_encode(&name, NON_ALPHANUMERIC);
        Ok(Post {
            url: format!("{}?name={name}&{times}&format=pprof&spyName=ucollect", server.join("/ingest")),
            headers: &[("Content-Type", "application/octet-stream")],
            body: profile(interval, measure, &parts)?,
            profiles: parts.len() as u64,
            rejected_in: |_| 0,
        })
    };
    series.into_iter().map(post).collect()
}

/// `service{key=value,...}`. The server's parser has no escapes, so what it would trip over becomes `_`.
fn series_name(process: &Identity, host: &str, labels: &[Label]) -> String {
    let pod_uid = process.pod_uid().unwrap_or_default();
    let mut pairs = IndexMap::from([
        ("host", host),
        ("process", &process.name),
        ("container", &process.container),
        ("pod", process.pod_name()),
        ("pod_uid", &pod_uid),
    ]);
    pairs.extend(labels.iter().map(|label| (label.key.as_str(), label.value.as_str())));
    pairs.retain(|_, value| !value.is_empty());
    let pair = |(key, value): (&str, &str)| {
        format!("{}={}", key.replace(|c: char| !c.is_ascii_alphanumeric(), "_"), value.replace([',', '{', '}'], "_"))
    };
    let pairs: Vec<String> = pairs.into_iter().map(pair).collect();
    let service = process.service().replace(|c: char| !c.is_ascii_alphanumeric() && !"-./".contains(c), "_");
    format!("{service}{{{}}}", pairs.join(","))
}

fn profile(interval: &Interval, measure: Measure, parts: &[&Sums]) -> io::Result<Vec<u8>> {
    let mut writer = pprof::Writer::new(Vec::new());
    for (&stack, &value) in parts.iter().copied().flatten() {
        let locations = interval.stacks[stack].iter().map(|&index| &interval.locations[index as usize]);
        let ids: Vec<_> = locations.map(|location| writer.location(&location.function, &location.module)).collect();
        writer.add_sample(ids, &[value], &Labels::default())?;
    }
    let period = if measure == Measure::CpuNanoseconds { interval.sample_period.as_nanos() as u64 } else { 1 };
    let value_types = &[value_type(measure)];
    writer.finish(&Description { value_types, period, start: interval.start, duration: interval.duration })
}

#[test]
fn no_name_can_break_out_of_its_label() {
    let process = Identity { name: "a,b=c}{".into(), declared_service: "My Shop{x}/é".into(), ..Identity::default() };
    let labels = ["k8s.zone-id=west,7".parse().unwrap()];
    assert_eq!(series_name(&process, "db1", &labels), "My_Shop_x_/_{host=db1,process=a_b=c__,k8s_zone_id=west_7}");
}
