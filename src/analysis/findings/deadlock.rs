//! Threads each wait for a lock that the next one holds.

use serde_json::json;

use super::finding::{Finding, Rank};
use super::subject::{Subject, brief};
use crate::analysis::figures::ranked;
use crate::analysis::waiting::WaitKind;
use crate::nettrace::vitals::Deadlock;

const MOST_NAMED: usize = 4;

pub fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    subject.process.vitals.deadlocks.iter().map(|deadlock| describe(subject, deadlock)).collect()
}

fn describe<'a>(subject: &Subject<'a>, deadlock: &Deadlock) -> Finding<'a> {
    let links: Vec<_> = deadlock.cycle.iter().map(|link| (link, stuck_method(subject, link.tid.0))).collect();
    let mut names: Vec<_> = (links.iter().take(MOST_NAMED))
        .map(|(link, method)| match method {
            Some(method) => format!("{} (thread {})", brief(method), link.tid.0),
            None => format!("thread {}", link.tid.0),
        })
        .collect();
    if links.len() > MOST_NAMED {
        names.push(format!("{} more", links.len() - MOST_NAMED));
    }
    let last = names.pop().unwrap_or_default();
    let holder = if links.len() == 2 { "the other" } else { "the next" };
    let text = format!("is deadlocked: {} and {last} each wait for a lock that {holder} holds", names.join(", "));

    let cycle = links.iter().map(|(link, method)| {
        json!({ "tid": link.tid.0, "method": method, "waits_for_tid": link.waits_for_tid.0, "lock": link.lock })
    });
    let next = if subject.waits.is_empty() {
        format!("sudo ucollect stacks -p {}", subject.process.pid)
    } else {
        let threads: String = links.iter().map(|(link, _)| format!(" -t {}", link.tid.0)).collect();
        subject.report(&format!("blocked --tree{threads}"))
    };
    subject.finding("deadlock", Rank::Stuck, &text, next, json!({ "cycle": Vec::from_iter(cycle) }))
}

/// The method of the thread's last wait. One that deadlocks in mid-recording may have waited longer elsewhere.
fn stuck_method<'a>(subject: &Subject<'a>, tid: u32) -> Option<&'a str> {
    let threads = &subject.trace.threads;
    let rows = subject.waits.iter().copied().filter(|row| threads[row.site.thread as usize].tid == tid);
    let rows: Vec<_> = rows.filter(|row| row.detail.kind != WaitKind::RunQueue).collect();
    let last_wait = rows.first().and_then(|row| threads[row.site.thread as usize].last_wait);
    let longest = ranked(rows.into_iter().filter(|row| Some(row.site.stack) == last_wait), |row| row.site.own);
    longest.first().and_then(|&(own, _)| own).map(|own| subject.method(Some(own)))
}
