//! What stands out in a trace, the likeliest cause first.
//!
//! To add a kind of finding, write a module whose `find` looks at one process, and list it in [`FINDERS`].
//! A wrong culprit is worse than none: where the trace cannot tell, [`advice`] says what to record.

mod advice;
mod blocked;
mod contention;
mod crash;
mod deadlock;
mod exceptions;
mod failed_requests;
mod finding;
mod gc;
mod idle_start;
mod jit;
mod memory_growth;
mod queue;
mod slow_requests;
mod starvation;
mod subject;
mod throttled;
mod trend;

pub use self::advice::advice;
pub use self::finding::Finding;
use self::subject::Subject;
use super::trace::Trace;

type Finder = for<'a> fn(&Subject<'a>) -> Vec<Finding<'a>>;

const FINDERS: &[Finder] = &[
    crash::find,
    deadlock::find,
    throttled::find,
    memory_growth::find,
    starvation::find,
    slow_requests::find,
    failed_requests::find,
    gc::find,
    contention::find,
    jit::find,
    queue::find,
    exceptions::find,
    blocked::find,
];

/// `command` is `ucollect report FILE`, from which each finding's next step is made.
pub fn findings<'a>(trace: &'a Trace, command: &'a str) -> Vec<Finding<'a>> {
    let mut found = Vec::new();
    for subject in Subject::all(trace, command) {
        found.extend(FINDERS.iter().flat_map(|find| find(&subject)));
    }
    if trace.speaks_clock_time {
        for finding in &mut found {
            finding.add_clock_time(trace);
        }
    }
    found.sort_by(|a, b| a.rank.cmp(&b.rank).then(b.impact.total_cmp(&a.impact)));
    // On a crowded host every process waits for a CPU, which is one fact.
    let mut has_blocked = false;
    found.retain(|finding| finding.kind != blocked::KIND || !std::mem::replace(&mut has_blocked, true));
    found
}
