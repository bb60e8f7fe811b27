//! speedscope's file format: a sampled profile for each thread, the busiest first.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::json;

use super::profile::{Measure, Profile};
use crate::analysis::StackId;

/// The whole document.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    name: &'a str,
    exporter: &'static str,
    active_profile_index: usize,
    shared: serde_json::Value,
    profiles: Vec<Sampled<'a>>,
}

/// One thread's stacks and their weights.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sampled<'a> {
    r#type: &'static str,
    name: String,
    unit: &'static str,
    start_value: f64,
    end_value: f64,
    samples: Stacks<'a>,
    weights: Vec<f64>,
}

/// Spelled out only while they are written, since frame lists are far larger than the table of stacks.
struct Stacks<'a> {
    profile: &'a Profile,
    ids: Vec<StackId>,
}

impl Serialize for Stacks<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let root_first = |&stack| self.profile.frames(stack).iter().rev().map(|frame| frame.0).collect::<Vec<_>>();
        out.collect_seq(self.ids.iter().map(root_first))
    }
}

pub fn write(profile: &Profile, name: &str, out: &mut dyn Write) -> io::Result<()> {
    let trace = &profile.trace;
    let (unit, scale) = match profile.measure {
        Measure::Cpu => ("milliseconds", trace.sample_period as f64 / 1e6),
        Measure::Blocked => ("milliseconds", 1e-6),
        Measure::Alloc => ("bytes", 1.0),
        Measure::Exceptions => ("none", 1.0),
    };
    let mut by_thread = BTreeMap::<u32, BTreeMap<StackId, f64>>::new();
    for entry in &profile.entries {
        *by_thread.entry(entry.site.thread).or_default().entry(entry.site.stack).or_default() +=
            entry.weight as f64 * scale;
    }
    let mut profiles: Vec<_> = (by_thread.into_iter())
        .map(|(thread, weights)| {
            let thread = &trace.threads[thread as usize];
            let name = format!("{}, thread {} {}", trace.processes[thread.process].label(), thread.tid, thread.name);
            Sampled {
                r#type: "sampled",
                name: name.trim_end().to_owned(),
                unit,
                start_value: 0.0,
                end_value: weights.values().sum(),
                samples: Stacks { profile, ids: weights.keys().copied().collect() },
                weights: weights.into_values().collect(),
            }
        })
        .collect();
    profiles.sort_by(|a, b| b.end_value.total_cmp(&a.end_value));

    let frames: Vec<_> = trace.frames.iter().map(|frame| json!({"name": frame.name, "file": frame.module})).collect();
    let file = File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        name,
        exporter: concat!("ucollect@", env!("CARGO_PKG_VERSION")),
        active_profile_index: 0,
        shared: json!({"frames": frames}),
        profiles,
    };
    serde_json::to_writer(&mut *out, &file)?;
    writeln!(out)
}
