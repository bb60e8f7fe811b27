//! speedscope's file format: a sampled profile for each thread, the busiest first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::json;

use super::{Measure, Profile};
use crate::analysis::StackId;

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
struct Stacks<'a>(&'a Profile, Vec<StackId>);

impl Serialize for Stacks<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(
            self.1.iter().map(|&stack| self.0.frames(stack).iter().rev().map(|frame| frame.0).collect::<Vec<_>>()),
        )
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
            let (stacks, weights): (Vec<_>, Vec<_>) = weights.into_iter().unzip();
            let (end_value, samples) = (weights.iter().sum(), Stacks(profile, stacks));
            Sampled {
                r#type: "sampled",
                name: name.trim_end().to_owned(),
                unit,
                start_value: 0.0,
                end_value,
                samples,
                weights,
            }
        })
        .collect();
    // The bits of numbers that are not negative have the numbers' order.
    profiles.sort_by_key(|profile| Reverse(profile.end_value.to_bits()));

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
