//! The jit view.

use super::document::Shown;
use super::missing;
use super::text::{Page, clipped, count, counted, number};
use crate::analysis::views::jit::{Group, Jit, ProcessJit};

const METHOD_WIDTH: usize = 70;
/// Further processes get one line each, since a build starts dozens.
const MOST_DETAILED: usize = 3;

impl Shown for Jit<'_> {
    fn missing(&self) -> Option<&'static str> {
        self.processes.is_empty().then_some(missing::COMPILATIONS)
    }

    fn write(&self, page: &mut Page<'_>) {
        for process in self.processes.iter().take(MOST_DETAILED) {
            write_totals(page, process);
            write_tables(page, process);
        }
        let others = self.processes.iter().skip(MOST_DETAILED);
        let others = others.map(|it| [number(it.seconds), count(it.methods), format!("{} ({})", it.name, it.pid)]);
        page.table(["seconds", "methods", "other processes (choose one with -p)"], 2, others);
    }
}

fn write_totals(page: &mut Page<'_>, process: &ProcessJit<'_>) {
    page.gap();
    page.line(format!(
        "{} ({}): {} compiled in {} s, over {}",
        process.name,
        process.pid,
        counted(process.methods, "method"),
        number(process.seconds),
        page.length()
    ));
    if process.background_seconds > 0.0 {
        page.line(format!("  background     {} s of that, which held nothing up", number(process.background_seconds)));
    }
    if process.dynamic_methods > 0 {
        page.line(format!("  generated      {} at run time", counted(process.dynamic_methods, "method")));
    }
    if process.loading_seconds > 0.0 {
        page.line(format!("  loading        {} s more, for assemblies", number(process.loading_seconds)));
    }
    if let Some(before) = &process.before_first_request {
        page.line(format!(
            "  first request  {} s after the start, with {} compiled in {} s and {} s of loading",
            number(before.since_start_seconds),
            counted(before.methods, "method"),
            number(before.seconds),
            number(before.loading_seconds)
        ));
    }
    if !process.is_timed {
        page.line("  The time is from CPU samples: to time each method, record with the dotnet-common profile.");
    }
}

fn write_tables(page: &mut Page<'_>, process: &ProcessJit<'_>) {
    let ms = |ms: f64| format!("{ms:.2}");
    let slowest = process.slowest.iter().map(|method| {
        let name = clipped(&method.name, METHOD_WIDTH).into_owned();
        [ms(method.ms), format!("{:.3}", method.at_seconds), name, method.tier.into(), method.assembly.into()]
    });
    page.table(["ms", "at s", "slowest to compile", "tier", "assembly"], 2, slowest);
    let group = |group: &Group<'_>| [ms(group.ms), count(group.methods), group.name.to_owned()];
    page.table(["ms", "methods", "assembly"], 2, process.assemblies.iter().map(group));
    page.table(["ms", "methods", "tier"], 2, process.tiers.iter().map(group));
    page.table(["ms", "slowest to load"], 1, process.loads.iter().map(|load| [ms(load.ms), load.name.into()]));
}
