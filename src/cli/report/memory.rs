//! The gc and alloc views.

use super::document::Shown;
use super::missing;
use super::text::{Page, clipped, count, counted, megabytes, number, percent};
use crate::analysis::views::alloc::{Allocations, Heap};
use crate::analysis::views::gc::{Gcs, ProcessGcs};
use crate::dotnet::clr_events::GcKind;

const METHOD_WIDTH: usize = 70;
const ESTIMATE: &str = "The rows are estimates: each 100 KB goes to the object that completed it, which can overstate a \
    type many times. .NET 10 samples without that bias.";

impl Shown for Gcs<'_> {
    fn missing(&self) -> Option<&'static str> {
        self.processes.is_empty().then_some(missing::GCS)
    }

    fn write(&self, page: &mut Page<'_>) {
        for process in &self.processes {
            write_gcs(page, process);
        }
    }
}

fn write_gcs(page: &mut Page<'_>, process: &ProcessGcs<'_>) {
    let reasons: Vec<_> = process.reasons.iter().map(|it| format!("{} {}", it.reason, count(it.collections))).collect();
    let (all, background) = (counted(process.collections, "collection"), count(process.background_collections));
    page.gap();
    page.line(format!(
        "{} ({}): {all} in {}, {background} in the background",
        process.name,
        process.pid,
        page.length()
    ));
    page.line(format!(
        "  paused     {} ms: {} of the time from the first GC to the last, {} of the trace",
        number(process.total_pause_ms),
        percent(process.pause_percent),
        percent(process.pause_percent_of_trace)
    ));
    page.line(format!(
        "  allocated  {} MB, {} MB a second",
        number(process.allocated_mb),
        number(process.allocation_mb_per_second)
    ));
    page.line(format!("  heap       at most {} MB after a GC", number(process.largest_heap_after_mb)));
    page.line(format!("  reasons    {}", reasons.join(", ")));

    let generations = process.generations.iter().map(|row| {
        let [total, mean, longest] =
            [row.total_pause_ms, row.mean_pause_ms, row.longest_pause_ms].map(|ms| format!("{ms:.2}"));
        [row.generation.to_string(), count(row.collections), total, mean, longest]
    });
    page.table(["generation", "count", "paused ms", "mean ms", "longest ms"], 5, generations);
    let longest = process.longest.iter().map(|gc| {
        let kind = match gc.kind {
            GcKind::Blocking => "",
            GcKind::Background => ", background",
            GcKind::Foreground => ", during a background GC",
        };
        let (pause, start, heap) =
            (format!("{:.2}", gc.pause_ms), format!("{:.3}", gc.start_seconds), format!("{:.2}", gc.heap_after_mb));
        [pause, start, gc.number.to_string(), gc.generation.to_string(), heap, format!("{}{kind}", gc.reason)]
    });
    page.table(["pause ms", "at s", "GC", "generation", "heap after MB", "reason"], 5, longest);
}

impl Shown for Allocations<'_> {
    fn missing(&self) -> Option<&'static str> {
        (self.samples == 0).then_some(missing::ALLOCATIONS)
    }

    fn write(&self, page: &mut Page<'_>) {
        let (bytes, rate) = (megabytes(self.bytes as f64), megabytes(self.bytes_per_second));
        page.line(format!(
            "{bytes} allocated in {}, {rate} a second, from {}",
            page.length(),
            counted(self.samples, "sample")
        ));
        let mut heaps = [("Small objects", &self.small_objects), ("Large object heap", &self.large_objects)];
        heaps.sort_by_key(|(_, heap)| std::cmp::Reverse(heap.bytes));
        for (title, heap) in heaps {
            page.gap();
            page.line(format!("{title}: {}", megabytes(heap.bytes as f64)));
            write_heap(page, heap);
        }
        if self.is_estimate {
            page.last_line = Some(ESTIMATE.to_owned());
        }
    }
}

fn write_heap(page: &mut Page<'_>, heap: &Heap<'_>) {
    let size = |bytes: u64| format!("{:.1}", bytes as f64 / 1e6);
    let sites = heap.sites.iter().map(|row| {
        [percent(row.percent), size(row.bytes), clipped(row.method, METHOD_WIDTH).into(), row.commonest_type.into()]
    });
    page.table(["share", "MB", "call site", "mostly"], 2, sites);
    page.table(
        ["share", "MB", "type"],
        2,
        heap.types.iter().map(|row| [percent(row.percent), size(row.bytes), row.type_name.into()]),
    );
}
