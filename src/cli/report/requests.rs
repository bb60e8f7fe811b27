//! The requests view.

use super::document::Shown;
use super::missing;
use super::text::{Page, clipped, count, counted, number};
use crate::analysis::views::requests::{RequestRow, Requests, RouteRow};

const NAME_WIDTH: usize = 60;
const MOST_DETAILED: usize = 3;
const MOST_PARTS: usize = 4;
const MOST_EXAMPLES: usize = 5;
/// A smaller part of the mean request gets no row.
const LEAST_SHARE: f64 = 0.01;

impl Shown for Requests<'_> {
    fn missing(&self) -> Option<&'static str> {
        (self.count == 0 && self.unfinished.is_empty()).then_some(missing::REQUESTS)
    }

    fn write(&self, page: &mut Page<'_>) {
        page.line(format!(
            "{} to {} in {}",
            counted(self.count, "request"),
            counted(self.route_count, "route"),
            page.length()
        ));
        let has_several_processes = self.routes.iter().any(|row| row.pid != self.routes[0].pid);
        let label = |row: &RouteRow<'_>| {
            let process =
                if has_several_processes { format!(" of {} ({})", row.process, row.pid) } else { String::new() };
            format!("{} {}{process}", row.verb, clipped(row.route, NAME_WIDTH))
        };
        let routes = self.routes.iter().map(|row| {
            [
                count(row.count),
                count(row.failed),
                number(row.p50_ms),
                number(row.p99_ms),
                number(row.max_ms),
                label(row),
            ]
        });
        page.table(["count", "failed", "p50 ms", "p99 ms", "max ms", "route"], 5, routes);
        for row in self.routes.iter().take(MOST_DETAILED) {
            write_parts(page, row, &label(row));
        }
        page.table(
            ["ms", "at s", "slowest", "trace id", "mostly in"],
            2,
            self.slowest.iter().take(MOST_EXAMPLES).map(request_cells),
        );
        let unfinished = format!("unfinished ({})", count(self.unfinished_count));
        page.table(
            ["ms", "at s", &unfinished, "trace id", "last in"],
            2,
            self.unfinished.iter().take(MOST_EXAMPLES).map(request_cells),
        );
    }
}

fn write_parts(page: &mut Page<'_>, row: &RouteRow<'_>, label: &str) {
    page.gap();
    if row.followed == 0 {
        return page.line(format!("{label}: none was followed from its start to its end; record for longer"));
    }
    let split = &row.split_ms;
    let kinds = [
        ("CPU", split.cpu),
        ("blocked", split.blocked),
        ("awaiting", split.awaiting),
        ("queued", split.queued),
        ("GC", split.gc),
    ];
    let kinds = kinds.map(|(kind, ms)| format!("{kind} {ms:.1}"));
    let basis = if row.followed < row.count { format!(" ({} followed)", count(row.followed)) } else { String::new() };
    page.line(format!("{label}: {} ms on average{basis}    {}", number(row.mean_ms), kinds.join("  ")));
    let parts = row.parts.iter().take(MOST_PARTS).filter(|part| part.ms >= LEAST_SHARE * row.mean_ms);
    let parts = parts.map(|part| {
        [number(part.ms), part.kind.describe().to_owned(), place(Some(part.method), part.call.or(part.library))]
    });
    let unfollowed = (row.unfollowed_ms >= LEAST_SHARE * row.mean_ms)
        .then(|| [number(row.unfollowed_ms), String::new(), "[in requests unlike any that was followed]".to_owned()]);
    page.table(["ms", "", "own method"], 1, parts.chain(unfollowed));
}

fn request_cells(row: &RequestRow<'_>) -> [String; 5] {
    let request = format!("{} {}", row.verb, clipped(row.path, NAME_WIDTH));
    [number(row.ms), format!("{:.3}", row.at_seconds), request, row.trace_id.to_owned(), place(row.method, row.call)]
}

fn place(method: Option<&str>, call: Option<&str>) -> String {
    let method = clipped(method.unwrap_or_default(), NAME_WIDTH);
    call.map_or_else(|| method.to_string(), |call| format!("{method} ({})", clipped(call, NAME_WIDTH)))
}
