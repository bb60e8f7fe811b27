//! The cpu view's tables of functions and of source lines.

use super::document::Shown;
use super::missing;
use super::text::{Page, count, counted, percent};
use crate::analysis::views::cpu::{Function, Functions};
use crate::analysis::views::lines::HotLines;

fn with_module(function: &Function<'_>) -> String {
    match function.module {
        module if function.name.starts_with(module) && function.name[module.len()..].starts_with([' ', '+']) => {
            function.name.into()
        }
        "" => function.name.into(),
        module => format!("{}  [{}]", function.name, module.trim_matches(['[', ']'])),
    }
}

impl Shown for Functions<'_> {
    fn missing(&self) -> Option<&'static str> {
        (self.samples == 0).then_some(missing::SAMPLES)
    }

    fn write(&self, page: &mut Page<'_>) {
        let (samples, time) = (counted(self.samples, "sample"), page.sampled_time(self.sampled_seconds));
        page.line(format!("{samples}: {time} in {}", page.length()));
        let exclusive = self.exclusive.iter().map(|row| {
            [
                percent(row.exclusive_percent),
                count(row.exclusive_samples),
                percent(row.inclusive_percent),
                with_module(row),
            ]
        });
        page.table(["exclusive", "samples", "inclusive", "function"], 3, exclusive);
        let inclusive = self.inclusive.iter().map(|row| {
            [
                percent(row.inclusive_percent),
                count(row.inclusive_samples),
                percent(row.exclusive_percent),
                with_module(row),
            ]
        });
        page.table(["inclusive", "samples", "exclusive", "function"], 3, inclusive);
    }
}

impl Shown for HotLines<'_> {
    fn missing(&self) -> Option<&'static str> {
        self.lines.is_empty().then_some(missing::LINES)
    }

    fn write(&self, page: &mut Page<'_>) {
        page.line(format!("{}: {}, with what it calls", self.method, counted(self.samples, "sample")));
        let rows = self.lines.iter().map(|row| {
            let place = format!("{}:{}", row.file, row.line);
            [percent(row.percent), count(row.samples), count(row.exclusive_samples), place]
        });
        page.table(["share", "samples", "exclusive", "line"], 3, rows);
        if self.samples_without_line > 0 {
            page.last_line =
                Some(format!("The trace has no line for {}.", counted(self.samples_without_line, "sample")));
        }
    }
}
