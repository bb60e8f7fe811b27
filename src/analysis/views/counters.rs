//! The values of Meters and EventCounters over time.

use serde::Serialize;

use super::seconds;
use crate::analysis::Trace;
use crate::dotnet::counter_events::Counter;

/// The counters view.
#[derive(Serialize)]
pub struct Counters<'a> {
    pub counters: Vec<Series<'a>>,
}

/// The values of one counter of one process.
#[derive(Serialize)]
pub struct Series<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub host: &'a str,
    pub pid: u32,
    pub process: &'a str,
    #[serde(flatten)]
    pub counter: &'a Counter,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    pub last: f64,
    /// Seconds from the start of the trace, and the value then.
    pub points: Vec<(f64, f64)>,
}

pub fn counters(trace: &Trace) -> Counters<'_> {
    let all =
        trace.selected_processes().flat_map(|process| process.counters.iter().map(move |series| (process, series)));
    let counters = all.filter_map(|(process, (counter, points))| {
        let values = || points.iter().map(|&(_, value)| value);
        Some(Series {
            host: &process.host,
            pid: process.pid,
            process: process.name(),
            counter,
            min: values().reduce(f64::min)?,
            mean: values().sum::<f64>() / points.len() as f64,
            max: values().reduce(f64::max)?,
            last: values().next_back()?,
            points: points.iter().map(|&(time, value)| (seconds(time), value)).collect(),
        })
    });
    Counters { counters: counters.collect() }
}
