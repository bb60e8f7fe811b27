//! Turns the events of Meters and EventCounters into values.
//!
//! An up-down counter gives its level, and a counter that only grows gives its rate a second.

use serde::Serialize;

use super::provider::METRICS_PROVIDER;
use crate::model::EventSchema;
use crate::nettrace::payload::{self, Value};

/// The runtime sends three.
const MAX_PERCENTILES: usize = 16;
/// .NET 9 and 10 declare these as counters that only grow, although they go up and down.
const MISDECLARED_LEVELS: [&str; 2] = ["dotnet.thread_pool.queue.length", "dotnet.thread_pool.thread.count"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CounterKind {
    Level,
    Rate,
    /// One percentile of a histogram, named by the tag `percentile`.
    Percentile,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Counter {
    /// The Meter or the EventSource.
    pub provider: String,
    pub name: String,
    /// `key=value,key=value`.
    pub tags: String,
    /// Ends in `/s` for a rate.
    pub unit: String,
    pub kind: CounterKind,
}

impl Counter {
    /// The name with its tags.
    pub fn label(&self) -> String {
        if self.tags.is_empty() { self.name.clone() } else { format!("{}{{{}}}", self.name, self.tags) }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct CounterValue {
    pub counter: Counter,
    pub value: f64,
}

/// Decodes the counter events of one process, in their order.
#[derive(Debug, Default)]
pub struct CounterDecoder {
    /// The length of the Meters' current interval, which their values do not repeat.
    interval_seconds: Option<f64>,
}

impl CounterDecoder {
    pub fn accepts(schema: &EventSchema) -> bool {
        schema.provider == METRICS_PROVIDER || schema.name == "EventCounters"
    }

    pub fn decode(&mut self, schema: &EventSchema, payload: &[u8]) -> Vec<CounterValue> {
        let fields = Self::accepts(schema).then(|| payload::decode(&schema.fields, payload)).flatten();
        let values = fields.and_then(|fields| match schema.name.as_str() {
            "EventCounters" => event_counter(&schema.provider, &fields).map(|value| vec![value]),
            name => self.meter_event(name, &fields),
        });
        values.into_iter().flatten().filter(|reading| reading.value.is_finite()).collect()
    }

    fn meter_event(&mut self, event: &str, fields: &Value<'_>) -> Option<Vec<CounterValue>> {
        if event == "CollectionStart" {
            let time = |name| humantime::parse_rfc3339(text(fields, name)).ok();
            let interval = time("intervalEndTime")?.duration_since(time("intervalStartTime")?).ok();
            self.interval_seconds = interval.map(|interval| interval.as_secs_f64());
            return None;
        }
        let reading = |kind, value| {
            let [provider, name, tags, unit] =
                ["meterName", "instrumentName", "tags", "unit"].map(|it| text(fields, it));
            CounterValue { counter: counter(provider, name, tags, unit, kind), value }
        };
        let number = |name| text(fields, name).parse::<f64>().ok();
        let is_misdeclared = text(fields, "meterName") == "System.Runtime"
            && MISDECLARED_LEVELS.contains(&text(fields, "instrumentName"));
        Some(match event {
            "CounterRateValuePublished" if is_misdeclared => vec![reading(CounterKind::Level, number("value")?)],
            "CounterRateValuePublished" => {
                vec![reading(CounterKind::Rate, number("rate")? / self.interval_seconds.unwrap_or(1.0))]
            }
            "UpDownCounterRateValuePublished" => vec![reading(CounterKind::Level, number("value")?)],
            "GaugeValuePublished" => vec![reading(CounterKind::Level, number("lastValue")?)],
            "HistogramValuePublished" => {
                let percentile = |pair: &str| {
                    let (quantile, value) = pair.split_once('=')?;
                    let mut reading = reading(CounterKind::Percentile, value.parse().ok()?);
                    let separator = if reading.counter.tags.is_empty() { "" } else { "," };
                    let percent = (quantile.parse::<f64>().ok()? * 1e4).round() / 100.0;
                    reading.counter.tags += &format!("{separator}percentile={percent}");
                    Some(reading)
                };
                text(fields, "quantiles").split(';').take(MAX_PERCENTILES).filter_map(percentile).collect()
            }
            _ => return None,
        })
    }
}

fn event_counter(provider: &str, fields: &Value<'_>) -> Option<CounterValue> {
    let number = |name| fields.field(name)?.as_number();
    let (kind, value) = match number("Increment") {
        Some(increment) => (CounterKind::Rate, increment / number("IntervalSec")?),
        // The mean of no measurements is sent as 0.
        None if number("Count")? == 0.0 => return None,
        None => (CounterKind::Level, number("Mean")?),
    };
    let tags = text(fields, "Metadata").replace(':', "=");
    Some(CounterValue {
        counter: counter(provider, text(fields, "Name"), &tags, text(fields, "DisplayUnits"), kind),
        value,
    })
}

fn counter(provider: &str, name: &str, tags: &str, unit: &str, kind: CounterKind) -> Counter {
    let unit = if unit == "By" { "B" } else { unit.trim_matches(['{', '}']) };
    let unit = if kind == CounterKind::Rate { format!("{unit}/s") } else { unit.to_owned() };
    Counter { provider: provider.to_owned(), name: name.to_owned(), tags: tags.to_owned(), unit, kind }
}

fn text<'a>(fields: &'a Value<'_>, name: &str) -> &'a str {
    fields.field(name).and_then(Value::as_text).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Field, FieldKind};

    fn decode(event: &str, fields: &[(&str, &str)]) -> Vec<(String, f64)> {
        let schema = EventSchema {
            provider: METRICS_PROVIDER.into(),
            name: event.into(),
            fields: fields.iter().map(|(name, _)| Field::new(*name, FieldKind::Utf16String)).collect(),
            ..EventSchema::default()
        };
        let units = fields.iter().flat_map(|(_, value)| value.encode_utf16().chain([0]));
        let payload: Vec<u8> = units.flat_map(u16::to_le_bytes).collect();
        let values = CounterDecoder { interval_seconds: Some(2.0) }.decode(&schema, &payload);
        values.into_iter().map(|reading| (reading.counter.tags, reading.value)).collect()
    }

    #[test]
    fn a_shrinking_queue_reads_as_its_level() {
        assert_eq!(
            decode("UpDownCounterRateValuePublished", &[("rate", "-22"), ("value", "4")]),
            [(String::new(), 4.0)]
        );
    }

    #[test]
    fn the_thread_pools_queue_is_a_level_whatever_the_runtime_declares() {
        let names = [("meterName", "System.Runtime"), ("instrumentName", "dotnet.thread_pool.queue.length")];
        let fields = [names, [("rate", "-22"), ("value", "4")]].concat();
        assert_eq!(decode("CounterRateValuePublished", &fields), [(String::new(), 4.0)]);
    }

    #[test]
    fn a_rate_is_for_one_second_and_the_first_interval_has_none() {
        assert_eq!(decode("CounterRateValuePublished", &[("rate", "10"), ("value", "90")]), [(String::new(), 5.0)]);
        assert_eq!(decode("CounterRateValuePublished", &[("rate", ""), ("value", "90")]), []);
    }

    #[test]
    fn a_histogram_gives_each_percentile() {
        let values = decode("HistogramValuePublished", &[("tags", "a=b"), ("quantiles", "0.5=1;0.99=7.5")]);
        assert_eq!(values, [("a=b,percentile=50".to_owned(), 1.0), ("a=b,percentile=99".to_owned(), 7.5)]);
    }
}
