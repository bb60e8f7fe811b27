//! Gathers what happened to each process into a few lines, however many processes there were.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use super::link::Link;
use super::lock;
use super::route::Route;
use crate::dotnet::{Provider, is_well_known};

const MOST_NOTES: usize = 16;
const MOST_EXAMPLES: usize = 3;

#[derive(Debug, Default)]
pub struct RuntimeSummary {
    /// Such as "2 processes over user_events, 1 over its socket (.NET 8)". Empty if there were none.
    pub transports: String,
    pub notes: Vec<String>,
}

#[derive(Default)]
pub struct AttachTotals(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    routes: BTreeMap<Route, usize>,
    /// By text: the first few processes that it is true of, and how many there are.
    notes: BTreeMap<String, (Vec<String>, usize)>,
    rundowns: usize,
    longest_rundown: (Duration, String),
    providers_seen: BTreeSet<String>,
    undescribed_kinds: usize,
}

impl AttachTotals {
    pub fn count_route(&self, route: Route) {
        *lock(&self.0).routes.entry(route).or_default() += 1;
    }

    pub fn count_rundown(&self, link: &Link, time: Duration) {
        let (label, mut counts) = (link.label(), lock(&self.0));
        counts.rundowns += 1;
        if time > counts.longest_rundown.0 {
            counts.longest_rundown = (time, label);
        }
    }

    pub fn count_undescribed_kind(&self) {
        lock(&self.0).undescribed_kinds += 1;
    }

    pub fn saw_event_of(&self, provider: &str) {
        lock(&self.0).providers_seen.insert(provider.to_owned());
    }

    /// Processes with the same text share a line.
    pub fn note(&self, link: &Link, mut text: String) {
        let (label, mut counts) = (link.label(), lock(&self.0));
        if counts.notes.len() >= MOST_NOTES && !counts.notes.contains_key(&text) {
            text = "method names or events are missing, for other reasons".to_owned();
        }
        let (examples, count) = counts.notes.entry(text).or_default();
        if !examples.contains(&label) {
            *count += 1;
            examples.extend((examples.len() < MOST_EXAMPLES).then_some(label));
        }
    }

    pub fn summary(&self, providers: &[Provider]) -> RuntimeSummary {
        let counts = lock(&self.0);
        let mut notes = Vec::new();
        for (text, (examples, count)) in &counts.notes {
            let more =
                if *count > examples.len() { format!(" and {} more", count - examples.len()) } else { String::new() };
            notes.push(format!("{}{more}: {text}", examples.join(", ")));
        }
        if counts.routes.keys().any(|route| *route != Route::NamesOnly) {
            // A name from --counters may be that of a Meter, which is no provider.
            let is_for_counters = |it: &Provider| it.arguments.iter().any(|(key, _)| key == "EventCounterIntervalSec");
            let doubtful = providers.iter().filter(|it| !is_well_known(&it.name) && !is_for_counters(it));
            let silent: Vec<_> =
                doubtful.map(|it| it.name.as_str()).filter(|it| !counts.providers_seen.contains(*it)).collect();
            if !silent.is_empty() {
                notes.push(format!(
                    "no events came from {}: check the exact name, keywords and level",
                    silent.join(", ")
                ));
            }
        }
        if counts.undescribed_kinds > 0 {
            let kinds = counts.undescribed_kinds;
            notes.push(format!(
                "the description of {kinds} kind(s) of event was lost: they are kept without names or fields"
            ));
        }
        if counts.routes.contains_key(&Route::UserEvents) {
            notes.push("user_events drops any event over 8 KB, uncounted; --transport socket keeps them".to_owned());
        }
        let (longest, label) = (counts.longest_rundown.0.as_millis(), &counts.longest_rundown.1);
        match counts.rundowns {
            0 => {}
            1 => notes.push(format!("the rundown of {label} took {longest} ms")),
            count => notes.push(format!("{count} rundowns; the longest, of {label}, took {longest} ms")),
        }
        RuntimeSummary { transports: transports(&counts.routes), notes }
    }
}

fn transports(routes: &BTreeMap<Route, usize>) -> String {
    let parts = routes.iter().enumerate().map(|(position, (route, &count))| {
        let (noun, sockets) = if count == 1 { (" process", "its socket") } else { (" processes", "their sockets") };
        let noun = if position == 0 { noun } else { "" };
        match route {
            Route::UserEvents => format!("{count}{noun} over user_events"),
            Route::Socket(reason) => format!("{count}{noun} over {sockets} ({reason})"),
            Route::NamesOnly => format!("{count}{noun} with method names only"),
        }
    });
    parts.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Pid;

    #[test]
    fn a_thousand_processes_fit_in_a_few_lines() {
        let tally = AttachTotals::default();
        for pid in 1..=1000 {
            tally.count_route(if pid == 7 { Route::Socket(".NET 8".into()) } else { Route::UserEvents });
            tally.note(&Link::new(Pid(pid)), "it is frozen".into());
            tally.note(&Link::new(Pid(pid)), format!("odd error {pid}"));
        }
        let summary = tally.summary(&[]);
        assert_eq!(summary.transports, "999 processes over user_events, 1 over its socket (.NET 8)");
        assert_eq!(summary.notes[0], "process 1, process 2, process 3 and 997 more: it is frozen");
        assert_eq!(summary.notes.len(), MOST_NOTES + 2);
    }
}
