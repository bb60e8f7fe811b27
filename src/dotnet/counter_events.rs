//! Turns the events of Meters and EventCounters into values.
//!
//! An up-down counter gives its level, and a counter that only grows gives its rate a second.

use std::collections::HashMap;

use serde::Serialize;

use super::provider::METRICS_PROVIDER;
use crate::model::EventSchema;
use crate::nettrace::payload::{self, Value};

/// The runtime sends three.
const MAX_PERCENTILES: usize = 16;
/// Far more instruments and series than a runtime reports.
const MAX_REMEMBERED: usize = 10_000;
/// .NET 9 and 10 declare these as counters that only grow, although they go up and down.
const MISDECLARED_LEVELS: [&str; 2] = ["dotnet.thread_pool.queue.length", "dotnet.thread_pool.thread.count"];

/// What a series' values measure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CounterKind {
    Level,
    Rate,
    /// One percentile of a histogram, named by the tag `percentile`.
    Percentile,
}

/// One series of values.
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

/// A series' value in one interval.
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
    /// By an instrument's id, the tags of its Meter and its own. Its values do not repeat them either.
    instrument_tags: HashMap<u64, String>,
    /// How many values each series has had in this interval.
    reported: HashMap<Counter, u32>,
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
        match event {
            "CollectionStart" | "CollectionStop" => {
                self.reported.clear();
                let time = |name| humantime::parse_rfc3339(text(fields, name)).ok();
                let interval = time("intervalEndTime")?.duration_since(time("intervalStartTime")?).ok();
                self.interval_seconds = interval.map(|interval| interval.as_secs_f64());
                None
            }
            "BeginInstrumentReporting" if self.instrument_tags.len() < MAX_REMEMBERED => {
                self.instrument_tags.insert(instrument_id(fields)?, instrument_tags(fields));
                None
            }
            _ if event.ends_with("ValuePublished") => self.meter_values(event, fields),
            _ => None,
        }
    }

    fn meter_values(&mut self, event: &str, fields: &Value<'_>) -> Option<Vec<CounterValue>> {
        let [meter, name, unit] = ["meterName", "instrumentName", "unit"].map(|field| text(fields, field));
        let tags = self.series_tags(fields);
        let reading = |kind, value| CounterValue { counter: counter(meter, name, &tags, unit, kind), value };
        let number = |field| text(fields, field).parse::<f64>().ok();
        let seconds = self.interval_seconds.unwrap_or(1.0);
        let is_misdeclared = meter == "System.Runtime" && MISDECLARED_LEVELS.contains(&name);
        Some(match event {
            "CounterRateValuePublished" if is_misdeclared => vec![reading(CounterKind::Level, number("value")?)],
            "CounterRateValuePublished" => vec![reading(CounterKind::Rate, number("rate")? / seconds)],
            "UpDownCounterRateValuePublished" => vec![reading(CounterKind::Level, number("value")?)],
            "GaugeValuePublished" => vec![reading(CounterKind::Level, number("lastValue")?)],
            "HistogramValuePublished" => {
                let mut readings = Vec::new();
                for (percent, value) in
                    text(fields, "quantiles").split(';').take(MAX_PERCENTILES).filter_map(percentile)
                {
                    let tags = joined(&[&tags, &format!("percentile={percent}")]);
                    let counter = counter(meter, name, &tags, unit, CounterKind::Percentile);
                    readings.push(CounterValue { counter, value });
                }
                if let Some(count) = fields.field("count").and_then(Value::as_number) {
                    let counter = counter(meter, name, &joined(&[&tags, "statistic=count"]), "", CounterKind::Rate);
                    readings.push(CounterValue { counter, value: count / seconds });
                }
                readings
            }
            _ => return None,
        })
    }

    /// The tags that tell a value's series from every other.
    fn series_tags(&mut self, fields: &Value<'_>) -> String {
        let own = instrument_id(fields).and_then(|id| self.instrument_tags.get(&id));
        let tags = joined(&[own.map_or("", String::as_str), text(fields, "tags")]);
        if self.reported.len() >= MAX_REMEMBERED {
            return tags;
        }
        // Instruments can be alike in all that a value says of them, above all before .NET 9, which gives them no ids.
        // A runtime reports them in the same order each time.
        let series = counter(text(fields, "meterName"), text(fields, "instrumentName"), &tags, "", CounterKind::Level);
        let place = self.reported.entry(series).or_default();
        *place += 1;
        if *place == 1 { tags } else { joined(&[&tags, &format!("instrument={place}")]) }
    }
}

/// The id of the instrument that an event announces, if it or its Meter has tags.
pub fn tagged_instrument(schema: &EventSchema, payload: &[u8]) -> Option<u64> {
    if schema.name != "BeginInstrumentReporting" {
        return None;
    }
    let fields = payload::decode(&schema.fields, payload)?;
    instrument_id(&fields).filter(|_| !instrument_tags(&fields).is_empty())
}

fn instrument_id(fields: &Value<'_>) -> Option<u64> {
    Some(fields.field("instrumentId")?.as_number()? as u64)
}

fn instrument_tags(fields: &Value<'_>) -> String {
    joined(&[text(fields, "meterTags"), text(fields, "instrumentTags")])
}

fn joined(lists: &[&str]) -> String {
    lists.iter().copied().filter(|list| !list.is_empty()).collect::<Vec<_>>().join(",")
}

/// Reads `0.99=7.5` as the percentile 99 and its value.
fn percentile(pair: &str) -> Option<(f64, f64)> {
    let (quantile, value) = pair.split_once('=')?;
    Some(((quantile.parse::<f64>().ok()? * 1e4).round() / 100.0, value.parse().ok()?))
}

fn event_counter(provider: &str, fields: &Value<'_>) -> Option<CounterValue> {
    let number = |name| fields.field(name)?.as_number();
    let (kind, value) = match number("Increment") {
        Some(increment) => (CounterKind::Rate, increment / number("IntervalSec")?),
        // The mean of no measurements is sent as 0.
        None if number("Count")? == 0.0 => return None,
        None => (CounterKind::Level, number("Mean")?),
    };
    let pairs: Vec<_> = text(fields, "Metadata").split(',').map(|pair| pair.replacen(':', "=", 1)).collect();
    let tags = pairs.join(",");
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
        feed(&mut CounterDecoder { interval_seconds: Some(2.0), ..CounterDecoder::default() }, event, fields)
    }

    fn feed(decoder: &mut CounterDecoder, event: &str, fields: &[(&str, &str)]) -> Vec<(String, f64)> {
        let schema = EventSchema {
            provider: METRICS_PROVIDER.into(),
            name: event.into(),
            fields: fields.iter().map(|(name, _)| Field::new(*name, FieldKind::Utf16String)).collect(),
            ..EventSchema::default()
        };
        let units = fields.iter().flat_map(|(_, value)| value.encode_utf16().chain([0]));
        let payload: Vec<u8> = units.flat_map(u16::to_le_bytes).collect();
        let values = decoder.decode(&schema, &payload);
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
    fn instruments_that_look_alike_are_told_apart_by_their_order_in_each_interval() {
        let mut decoder = CounterDecoder::default();
        for _ in 0..2 {
            feed(&mut decoder, "CollectionStart", &[]);
            let values = ["10", "70"].map(|value| feed(&mut decoder, "GaugeValuePublished", &[("lastValue", value)]));
            assert_eq!(values.concat(), [(String::new(), 10.0), ("instrument=2".to_owned(), 70.0)]);
        }
    }

    #[test]
    fn a_histogram_gives_each_percentile() {
        let values = decode("HistogramValuePublished", &[("tags", "a=b"), ("quantiles", "0.5=1;0.99=7.5")]);
        assert_eq!(values, [("a=b,percentile=50".to_owned(), 1.0), ("a=b,percentile=99".to_owned(), 7.5)]);
    }
}
