//! How many events there are of each provider and name.

use serde::Serialize;

use super::ratio;
use crate::analysis::Trace;
use crate::nettrace::vitals;

/// The events view.
#[derive(Serialize)]
pub struct EventCounts<'a> {
    pub count: u64,
    pub events: Vec<EventCount<'a>>,
}

/// The events of one name.
#[derive(Serialize)]
pub struct EventCount<'a> {
    pub provider: &'a str,
    pub name: &'a str,
    pub count: u64,
    pub per_second: f64,
}

/// Whether `Provider/Name` contains one of the patterns, in any letter case.
///
/// No pattern admits all but the recording's own looks at its targets, which no target raised.
pub fn is_wanted(patterns: &[String], provider: &str, name: &str) -> bool {
    let full_name = || format!("{provider}/{name}").to_lowercase();
    patterns.is_empty() && provider != vitals::PROVIDER
        || patterns.iter().any(|pattern| full_name().contains(&pattern.trim().to_lowercase()))
}

pub fn event_counts<'a>(trace: &'a Trace, patterns: &[String], top: usize) -> EventCounts<'a> {
    let wanted = trace.event_counts.iter().filter(|((provider, name), _)| is_wanted(patterns, provider, name));
    let mut events: Vec<_> = wanted
        .map(|((provider, name), &count)| EventCount {
            provider,
            name,
            count,
            per_second: ratio(count as f64, trace.seconds()),
        })
        .collect();
    events.sort_by_key(|event| std::cmp::Reverse(event.count));
    let count = events.iter().map(|event| event.count).sum();
    events.truncate(top);
    EventCounts { count, events }
}
