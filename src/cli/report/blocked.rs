//! The blocked view.

use super::document::Shown;
use super::missing;
use super::text::{Page, clipped, count, counted, number, percent};
use crate::analysis::views::blocked::{Blocked, Starvation};

const METHOD_WIDTH: usize = 60;

impl Shown for Blocked<'_> {
    fn missing(&self) -> Option<&'static str> {
        let is_empty = self.kinds.is_empty()
            && self.idle_seconds == 0.0
            && self.contention.is_empty()
            && self.starved_pools.is_empty();
        is_empty.then_some(missing::WAITS)
    }

    fn write(&self, page: &mut Page<'_>) {
        if page.trace.waits.is_empty() {
            page.paragraph(missing::WAITS);
        } else {
            let (waiting, idle) = (number(self.waiting_seconds), number(self.idle_seconds));
            page.line(format!(
                "Threads waited {waiting} s in {}; {idle} s more, of idle threads, is set aside",
                page.length()
            ));
        }
        for pool in &self.starved_pools {
            let [cause, place] = describe_starvation(&pool.starvation);
            page.gap();
            page.line(format!("Thread pool of {} ({}): {cause}", pool.process, pool.pid));
            page.line(place);
        }
        let seconds = |seconds: f64| format!("{seconds:.3}");
        let methods = self.methods.iter().map(|row| {
            [
                percent(row.time.percent),
                seconds(row.time.seconds),
                count(row.time.waits),
                format!("{:.2}", row.mean_ms),
                count(row.threads),
                row.time.kind.label().into(),
                clipped(row.method, METHOD_WIDTH).into(),
                format!("{} ({})", row.process, row.pid),
            ]
        });
        page.table(["share", "seconds", "waits", "mean ms", "threads", "kind", "own method", "process"], 5, methods);
        let kinds = self
            .kinds
            .iter()
            .map(|row| [percent(row.percent), seconds(row.seconds), count(row.waits), row.kind.label().into()]);
        page.table(["share", "seconds", "waits", "kind"], 3, kinds);
        let contention = self.contention.iter().map(|row| {
            [
                seconds(row.seconds),
                count(row.count),
                clipped(row.method, METHOD_WIDTH).into(),
                format!("{} ({})", row.process, row.pid),
            ]
        });
        page.table(["seconds", "times", "contended locks, as the runtime reports them", "process"], 2, contention);
    }
}

/// The end of one line, and a second one.
fn describe_starvation(starvation: &Starvation<'_>) -> [String; 2] {
    let cause = match starvation.most_threads {
        Some(threads) => {
            let (times, threads) = (counted(starvation.forced_growths, "time"), counted(threads, "thread"));
            format!("starvation forced it to grow {times}, to {threads}")
        }
        None => "starvation, as its workers are hardly ever free".to_owned(),
    };
    let place = match starvation.method.zip(starvation.wait) {
        Some((method, wait)) => {
            let (workers, method) = (number(starvation.mean_blocked_workers), clipped(method, METHOD_WIDTH));
            format!("  on average {workers} workers are blocked, mostly in {method} ({})", wait.label())
        }
        None => "  record with --profile thread-time to see where its workers block".to_owned(),
    };
    [cause, place]
}
