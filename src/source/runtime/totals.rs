//! Posts what happens to each process as notes, in a few lines however many processes there are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use indexmap::IndexMap;

use super::link::Link;
use super::route::Route;
use super::threads::lock;
use crate::dotnet::{EVENT_COUNTER_INTERVAL, Provider, is_well_known};
use crate::model::{Cause, Missing, Note, Pid, ProcessLabel, RuntimeNote, RuntimeProblem};
use crate::record::{Record, RecordKind};
use crate::source::inbox::Inbox;
use crate::sys::clock;

const MOST_PROBLEMS: usize = 16;
const MOST_EXAMPLES: usize = 3;

/// What has happened to all processes so far.
pub struct AttachTotals {
    inbox: Inbox,
    counts: Mutex<Counts>,
}

/// The part of the totals that changes.
#[derive(Default)]
struct Counts {
    routes: BTreeMap<Route, usize>,
    problems: IndexMap<RuntimeProblem, Affected>,
    warnings: Vec<Note>,
    rundowns: usize,
    longest_rundown: Option<(Duration, ProcessLabel)>,
    providers_seen: BTreeSet<String>,
    undescribed_kinds: usize,
}

/// The processes that have one problem.
#[derive(Default)]
struct Affected {
    named: usize,
    others: usize,
}

impl AttachTotals {
    pub fn new(inbox: Inbox) -> AttachTotals {
        AttachTotals { inbox, counts: Mutex::default() }
    }

    pub fn count_route(&self, route: Route) {
        let mut counts = lock(&self.counts);
        if route == Route::UserEvents && !counts.routes.contains_key(&route) {
            self.post(RuntimeNote::UserEventsLimit);
        }
        *counts.routes.entry(route).or_default() += 1;
    }

    pub fn count_rundown(&self, link: &Link, time: Duration) {
        let label = link.label();
        let mut counts = lock(&self.counts);
        counts.rundowns += 1;
        if counts.longest_rundown.as_ref().is_none_or(|(longest, _)| time > *longest) {
            counts.longest_rundown = Some((time, label));
        }
    }

    pub fn count_undescribed_kind(&self) {
        lock(&self.counts).undescribed_kinds += 1;
    }

    pub fn saw_event_of(&self, provider: &str) {
        lock(&self.counts).providers_seen.insert(provider.to_owned());
    }

    pub fn miss(&self, link: &Link, missing: Missing, cause: Cause) {
        self.note(link, RuntimeProblem::Missing(missing, cause));
    }

    /// Posts it at once, so that a file that is rotated or cut short has it. Past a few processes, it is only counted.
    pub fn note(&self, link: &Link, mut problem: RuntimeProblem) {
        if !link.is_new_problem(&problem) {
            return;
        }
        let process = link.label();
        let mut counts = lock(&self.counts);
        if counts.problems.len() >= MOST_PROBLEMS && !counts.problems.contains_key(&problem) {
            problem = RuntimeProblem::Other;
        }
        let affected = counts.problems.entry(problem.clone()).or_default();
        if affected.named < MOST_EXAMPLES {
            affected.named += 1;
            self.post(RuntimeNote::Process { process, problem });
        } else {
            affected.others += 1;
        }
    }

    /// For the terminal alone, before a risk is taken.
    pub fn warn(&self, link: &Link, problem: RuntimeProblem) {
        let note = RuntimeNote::Process { process: link.label(), problem };
        lock(&self.counts).warnings.push(note.into());
    }

    pub fn take_warnings(&self) -> Vec<Note> {
        std::mem::take(&mut lock(&self.counts).warnings)
    }

    pub fn post(&self, note: RuntimeNote) {
        self.inbox.post(&mut vec![Record::about(Pid(0), clock::now(), RecordKind::Note(note.into()))]);
    }

    /// Posts what is known only at the end.
    pub fn post_closing_notes(&self, providers: &[Provider]) {
        let counts = lock(&self.counts);
        for (problem, affected) in counts.problems.iter().filter(|(_, affected)| affected.others > 0) {
            self.post(RuntimeNote::MoreProcesses { count: affected.others, problem: problem.clone() });
        }
        // A name from --counters may be that of a Meter, which is no provider.
        let doubtful =
            providers.iter().filter(|it| !is_well_known(&it.name) && it.argument(EVENT_COUNTER_INTERVAL).is_none());
        let silent: Vec<_> =
            doubtful.map(|it| it.name.clone()).filter(|name| !counts.providers_seen.contains(name)).collect();
        if !silent.is_empty() && counts.routes.keys().any(|route| *route != Route::NamesOnly) {
            self.post(RuntimeNote::SilentProviders(silent));
        }
        if counts.undescribed_kinds > 0 {
            self.post(RuntimeNote::DescriptionsLost(counts.undescribed_kinds));
        }
        if let Some((time, process)) = counts.longest_rundown.clone() {
            let milliseconds = time.as_millis() as u64;
            self.post(match counts.rundowns {
                1 => RuntimeNote::OneRundown { process, milliseconds },
                count => RuntimeNote::Rundowns { count, process, milliseconds },
            });
        }
    }

    pub fn transports(&self) -> String {
        transports(&lock(&self.counts).routes)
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

    fn posted(totals: &AttachTotals) -> Vec<String> {
        let mut records = Vec::new();
        totals.inbox.collect(clock::now(), &mut records);
        let note =
            |record: Record| if let RecordKind::Note(note) = record.body { Some(note.to_string()) } else { None };
        records.into_iter().filter_map(note).collect()
    }

    #[test]
    fn a_note_is_posted_as_it_arises_and_once() {
        let totals = AttachTotals::new(Inbox::default());
        let link = Link::new(Pid(7));
        link.set_name("Shop");
        for _ in 0..2 {
            totals.miss(&link, Missing::SomeNames, Cause::BufferFull);
        }
        assert_eq!(posted(&totals), ["Shop (7): some method names are missing, as its runtime's buffer was full"]);
    }

    #[test]
    fn a_thousand_processes_fit_in_a_few_lines() {
        let totals = AttachTotals::new(Inbox::default());
        for pid in 1..=1000 {
            let link = Link::new(Pid(pid));
            totals.count_route(if pid == 7 { Route::Socket(".NET 8".into()) } else { Route::UserEvents });
            totals.miss(&link, Missing::Events, Cause::Other("it is frozen".into()));
            totals.miss(&link, Missing::Events, Cause::Other(format!("odd error {pid}")));
        }
        totals.post_closing_notes(&[]);
        let notes = posted(&totals);
        assert_eq!(totals.transports(), "999 processes over user_events, 1 over its socket (.NET 8)");
        assert!(notes.contains(&"997 more processes: no .NET events, as it is frozen".to_owned()), "{notes:?}");
        assert!(notes.len() < 2 * MOST_PROBLEMS, "{notes:?}");
    }
}
