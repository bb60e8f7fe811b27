//! Follows one condition through the rows of every target.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::condition::{Condition, Test};
use crate::dotnet::CLR_PROVIDER;
use crate::dotnet::clr_events::{ClrEvent, GcEvent, Suspension};
use crate::dotnet::counter_events::{Counter, CounterDecoder};
use crate::dotnet::request_events::request_duration;
use crate::model::{EventSchema, Timestamp, describe_size};
use crate::nettrace::vitals::Vital;
use crate::process::ProcessKey;
use crate::stacks::{Origin, OutputRow, ProcessFacts, RowKind, ThreadFacts};

const EXCEPTION_THROWN: u32 = 80;
const MAX_SERIES: usize = 1000;

/// A condition has become true for a process.
pub struct Met {
    pub process: Arc<ProcessFacts>,
    pub thread: Arc<ThreadFacts>,
    pub observed: String,
}

/// One process under one condition.
struct Watched {
    process: Arc<ProcessFacts>,
    thread: Arc<ThreadFacts>,
    /// The samples or exceptions of the second in hand.
    count: u64,
    true_since: Option<Timestamp>,
    has_fired: bool,
    /// When a pause or a request was last too long.
    last_excess: Option<Timestamp>,
    paused_since: Option<Timestamp>,
    decoder: CounterDecoder,
    /// The series whose last value was over the threshold.
    series_above: Vec<Counter>,
}

/// One condition, and how far each process has come in meeting it.
pub struct Watch {
    pub condition: Condition,
    /// Long pauses and requests are one episode until there has been none for this long.
    calm: Duration,
    sample_period: Duration,
    processes: FxHashMap<ProcessKey, Watched>,
}

impl Watch {
    pub fn new(condition: Condition, calm: Duration, sample_period: Duration) -> Watch {
        Watch { condition, calm, sample_period, processes: FxHashMap::default() }
    }

    pub fn see(&mut self, row: &OutputRow<'_>) -> Option<Met> {
        match row.kind {
            RowKind::Sample { origin, .. } if matches!(self.condition.test, Test::CpuPercent(_)) => {
                watched(&mut self.processes, origin).count += 1;
            }
            RowKind::Event { origin, schema, payload, .. } => {
                let observed = self.see_event(row.time, origin, schema, payload)?;
                return Some(Met { process: origin.process.clone(), thread: origin.thread.clone(), observed });
            }
            RowKind::ProcessChanged(process) => self.processes.get_mut(&process.key)?.process = process.clone(),
            RowKind::ProcessForgotten(key) => drop(self.processes.remove(&key)),
            _ => {}
        }
        None
    }

    /// Returns what was seen, if the condition fires.
    fn see_event(
        &mut self,
        time: Timestamp,
        origin: Origin<'_>,
        schema: &EventSchema,
        payload: &[u8],
    ) -> Option<String> {
        let lasting = self.condition.lasting;
        let is_clr = schema.provider == CLR_PROVIDER;
        match &self.condition.test {
            Test::ExceptionsPerSecond(_) if is_clr && schema.id == EXCEPTION_THROWN => {
                watched(&mut self.processes, origin).count += 1;
                None
            }
            Test::ResidentBytes(limit) => {
                let Vital::Memory(memory) = Vital::decode(schema, payload)? else { return None };
                let holds = memory.resident_bytes > *limit;
                let fires = watched(&mut self.processes, origin).set_level(holds, time, time, lasting);
                fires.then(|| describe_size(memory.resident_bytes))
            }
            Test::Crash => {
                let Vital::Exit(exit) = Vital::decode(schema, payload)? else { return None };
                let cause =
                    if exit.oom_killed == Some(true) { Some("out of memory".into()) } else { exit.signal_name() };
                cause.filter(|_| exit.is_crash())
            }
            Test::GcPause(limit) if is_clr => {
                let watched = watched(&mut self.processes, origin);
                let pause = watched.pause_ended_by(time, schema.id, payload).filter(|pause| pause > limit)?;
                watched.begins_episode(time, self.calm + pause).then(|| format!("a pause of {} ms", pause.as_millis()))
            }
            Test::Request(limit) => {
                let length = request_duration(schema, payload).filter(|length| length > limit)?;
                let fires = watched(&mut self.processes, origin).begins_episode(time, self.calm + length);
                fires.then(|| format!("a request of {} ms", length.as_millis()))
            }
            Test::Counter { name, above } if !is_clr => {
                let watched = watched(&mut self.processes, origin);
                let value = watched.read_counter(name, *above, schema, payload)?;
                watched.set_level(!watched.series_above.is_empty(), time, time, lasting).then(|| value.to_string())
            }
            _ => None,
        }
    }

    /// Judges the rates of the time from `start` to `end`.
    pub fn end_period(&mut self, start: Timestamp, end: Timestamp) -> Vec<Met> {
        let (each, limit, unit) = match self.condition.test {
            Test::CpuPercent(limit) => (100.0 * self.sample_period.as_secs_f64(), limit, "% of a CPU"),
            Test::ExceptionsPerSecond(limit) => (1.0, limit, " a second"),
            _ => return Vec::new(),
        };
        let mut met = Vec::new();
        for watched in self.processes.values_mut() {
            let rate = each * std::mem::take(&mut watched.count) as f64 / end.since(start).as_secs_f64();
            if watched.set_level(rate > limit, start, end, self.condition.lasting) {
                let observed = format!("{rate:.0}{unit}");
                met.push(Met { process: watched.process.clone(), thread: watched.thread.clone(), observed });
            }
        }
        met
    }
}

fn watched<'a>(processes: &'a mut FxHashMap<ProcessKey, Watched>, origin: Origin<'_>) -> &'a mut Watched {
    processes.entry(origin.process.key).or_insert_with(|| Watched {
        process: origin.process.clone(),
        thread: origin.thread.clone(),
        count: 0,
        true_since: None,
        has_fired: false,
        last_excess: None,
        paused_since: None,
        decoder: CounterDecoder::default(),
        series_above: Vec::new(),
    })
}

impl Watched {
    /// Takes whether the level held from `start` to `end`, and returns whether that fires.
    fn set_level(&mut self, holds: bool, start: Timestamp, end: Timestamp, lasting: Duration) -> bool {
        if !holds {
            self.true_since = None;
            self.has_fired = false;
            return false;
        }
        let fires = !self.has_fired && end.since(*self.true_since.get_or_insert(start)) >= lasting;
        self.has_fired |= fires;
        fires
    }

    fn begins_episode(&mut self, time: Timestamp, calm: Duration) -> bool {
        self.last_excess.replace(time).is_none_or(|last| time.since(last) > calm)
    }

    fn pause_ended_by(&mut self, time: Timestamp, id: u32, payload: &[u8]) -> Option<Duration> {
        match ClrEvent::parse(id, payload, size_of::<usize>())? {
            ClrEvent::Gc(GcEvent::SuspendBegin(reason)) => {
                self.paused_since = (reason != Suspension::Other).then_some(time)
            }
            ClrEvent::Gc(GcEvent::RestartEnd) => return Some(time.since(self.paused_since.take()?)),
            _ => {}
        }
        None
    }

    /// The largest value that the event gives the counter, whose name may follow that of its provider.
    fn read_counter(&mut self, name: &str, above: f64, schema: &EventSchema, payload: &[u8]) -> Option<f64> {
        let is_named = |counter: &Counter| {
            let with_provider =
                ['/', '.', ':'].map(|separator| format!("{}{separator}{}", counter.provider, counter.name));
            with_provider.iter().chain([&counter.name]).any(|spelling| spelling.eq_ignore_ascii_case(name))
        };
        let mut readings = self.decoder.decode(schema, payload);
        readings.retain(|reading| is_named(&reading.counter));
        for reading in &readings {
            self.series_above.retain(|series| *series != reading.counter);
            if reading.value > above && self.series_above.len() < MAX_SERIES {
                self.series_above.push(reading.counter.clone());
            }
        }
        readings.iter().map(|reading| reading.value).reduce(f64::max)
    }
}
