//! Turns the words of `--perf-events` into tracepoints, before anything is recorded.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::format::Format;
use super::names;
use crate::model::EventSchema;
use crate::nettrace::vocabulary::TRACEPOINT_PROVIDER_PREFIX;
use crate::sys::tracefs::Tracefs;
use crate::sys::user_events;

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    /// A mistake on the command line.
    #[error("this kernel has no tracepoint `{spec}`\nfix: {}", advice(near))]
    Unknown { spec: String, near: Vec<String> },
    /// The host cannot do what was asked.
    #[error("--perf-events: {0}")]
    Host(String),
}

fn advice(near: &[String]) -> String {
    match near {
        [] => "write SYSTEM:EVENT, as listed in /sys/kernel/tracing/available_events".into(),
        _ => format!("did you mean {}?", near.join(" or ")),
    }
}

#[derive(Debug)]
pub struct Tracepoint {
    pub(super) name: String,
    /// It was asked for by name, not through a pattern, so to go without it is an error.
    pub(super) is_required: bool,
    pub(super) format: Format,
    pub(super) schema: Arc<EventSchema>,
}

pub fn resolve(specs: &[String]) -> Result<Vec<Tracepoint>, ResolveError> {
    let specs: Vec<_> =
        specs.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|s| !s.is_empty()).collect();
    if specs.is_empty() {
        return Ok(Vec::new());
    }
    let tracefs = Tracefs::open().map_err(|error| ResolveError::Host(error.to_string()))?;
    let listing = tracefs.read("available_events").map_err(|error| {
        ResolveError::Host(format!("cannot list the tracepoints: {error}\nfix: `ucollect check` gives the cause"))
    })?;
    let available: Vec<_> = listing.lines().collect();

    let mut chosen = BTreeMap::<&str, bool>::new();
    for spec in specs {
        let selected = names::select(spec, &available);
        if selected.is_empty() {
            return Err(ResolveError::Unknown { spec: spec.to_owned(), near: names::near(spec, &available) });
        }
        for name in selected {
            *chosen.entry(name).or_default() |= !names::is_pattern(spec);
        }
    }
    if chosen.keys().any(|name| name.starts_with("user_events")) && user_events::warnings_are_fatal() {
        return Err(ResolveError::Host(
            "a user event over 8 KB raises a kernel warning, which this host is set to halt on\n\
             fix: leave user_events out"
                .into(),
        ));
    }
    let load = |(name, is_required)| {
        load(&tracefs, name, is_required)
            .map_err(|error| ResolveError::Host(format!("cannot use {name}: {error}\nfix: leave it out")))
    };
    chosen.into_iter().map(load).collect()
}

fn load(tracefs: &Tracefs, name: &str, is_required: bool) -> anyhow::Result<Tracepoint> {
    let (system, event) = name.split_once(':').unwrap_or_default();
    let format = Format::parse(&tracefs.read(format!("events/{system}/{event}/format"))?)?;
    let schema = EventSchema {
        provider: format!("{TRACEPOINT_PROVIDER_PREFIX}{system}"),
        id: format.id.into(),
        name: event.to_owned(),
        level: 4,
        fields: format.fields(),
        ..EventSchema::default()
    };
    Ok(Tracepoint { name: name.to_owned(), is_required, format, schema: Arc::new(schema) })
}
