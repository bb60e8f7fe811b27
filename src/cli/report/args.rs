//! The command line of `ucollect report`, and the view that it asks for.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde::Serialize;

use crate::analysis::Options;
use crate::analysis::views::tree::Weight;
use crate::cli::UsageError;
use crate::cli::trace_file::{Selection, is_standard_stream};

#[derive(clap::Args)]
#[command(override_usage = "ucollect report PATH... [VIEW] [OPTIONS]", after_help = views_help())]
pub struct Args {
    /// Traces of ucollect or dotnet-trace, or a .gcdump; also a folder, an archive, or - for standard input
    #[arg(value_name = "PATH", required = true)]
    words: Vec<PathBuf>,
    /// The most rows in each table
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub top: Option<u32>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Show what grew and what shrank since this other trace
    #[arg(long, value_name = "OTHER", conflicts_with_all = ["shape", "list", "csv"])]
    pub baseline: Option<PathBuf>,
    /// Divide costs by the number of web requests, or of this event, and give each its 95% error
    #[arg(long, value_name = "EVENT|request", conflicts_with_all = ["shape", "list", "csv"])]
    pub per: Option<String>,
    /// With --baseline: exit with 3 if a total grew by more than this, and beyond its error
    #[arg(long, value_name = "N%", value_parser = parse_percent, requires = "baseline")]
    pub fail_above: Option<f64>,
    /// With cpu, alloc, exceptions or blocked: show the call tree
    #[arg(long, group = "shape")]
    pub tree: bool,
    /// With the same views: show what calls this method
    #[arg(long, value_name = "METHOD", group = "shape")]
    pub callers: Option<String>,
    /// With the same views: show what this method calls
    #[arg(long, value_name = "METHOD", group = "shape")]
    pub callees: Option<String>,
    /// With cpu: show this method's hottest source lines; record with --inlines
    #[arg(long, value_name = "METHOD", group = "shape")]
    pub lines: Option<String>,
    /// With heap: show what keeps the objects of this type alive
    #[arg(long = "type", value_name = "NAME")]
    pub type_name: Option<String>,
    /// With events: list the events themselves, with their fields
    #[arg(long)]
    pub list: bool,
    /// With events: only those whose Provider/Name contains this; may repeat
    #[arg(long = "event", value_name = "TEXT")]
    pub events: Vec<String>,
    /// With counters: print every value as CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    #[command(flatten)]
    pub selection: Selection,
}

/// One question about a trace.
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    /// The likeliest causes, then the busiest processes and their hot code (the default)
    Summary,
    /// Functions by exclusive and inclusive samples, trees of calls, or source lines
    #[value(alias = "topN")]
    Cpu,
    /// Garbage collections: pauses, reasons and heap sizes
    Gc,
    /// Allocated bytes by type and by call site
    Alloc,
    /// Exceptions by type, message and throwing method
    Exceptions,
    /// Counts of events, or the events themselves
    Events,
    /// Time off the CPU, by kind of wait and by method
    Blocked,
    /// Meters and EventCounters over time
    Counters,
    /// Time spent compiling methods and loading assemblies
    Jit,
    /// Web requests by route: counts, percentiles, and where their time goes
    Requests,
    /// The types in a heap snapshot, and what holds them (the default for a .gcdump)
    Heap,
}

impl View {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// What its stacks are weighed by, if it has any.
    pub fn weight(self) -> Option<Weight> {
        match self {
            View::Cpu => Some(Weight::Samples),
            View::Alloc => Some(Weight::Bytes),
            View::Exceptions => Some(Weight::Exceptions),
            View::Blocked => Some(Weight::Waiting),
            _ => None,
        }
    }
}

impl Args {
    /// The paths, without the view that may follow them.
    pub fn paths(&self) -> &[PathBuf] {
        &self.words[..self.words.len() - usize::from(self.named_view().is_some())]
    }

    fn named_view(&self) -> Option<View> {
        let [_, .., last] = &self.words[..] else { return None };
        View::from_str(last.to_str()?.trim(), true).ok()
    }

    /// An option that belongs to some views chooses the first of them, when no other is named.
    pub fn view(&self) -> Result<View, UsageError> {
        self.check_last_word()?;
        let with_stacks = [View::Cpu, View::Alloc, View::Exceptions, View::Blocked];
        let with_costs = [View::Summary, View::Cpu, View::Alloc, View::Exceptions, View::Blocked];
        let owned: [(bool, &str, &[View]); 6] = [
            (self.type_name.is_some(), "paths as --type", &[View::Heap]),
            (self.wants_tree(), "--tree, --callers and --callees", &with_stacks),
            (self.lines.is_some(), "source lines as --lines", &[View::Cpu]),
            (self.list || !self.events.is_empty(), "--list and --event", &[View::Events]),
            (self.csv, "tables as --csv", &[View::Counters]),
            (self.wants_costs(), "--per and --fail-above", &with_costs),
        ];
        let mut view = self.named_view().unwrap_or(View::Summary);
        for (_, options, owners) in owned.into_iter().filter(|(is_given, ..)| *is_given) {
            if view == View::Summary {
                view = owners[0];
            } else if !owners.contains(&view) {
                let names: Vec<_> = owners.iter().map(|owner| owner.name()).collect();
                let (views, ending) = (names.join(", "), if owners.len() > 1 { "s" } else { "" });
                return Err(UsageError(format!(
                    "{options} belong to the {views} view{ending}\nfix: run `ucollect report FILE {}`",
                    names[0]
                )));
            }
        }
        Ok(view)
    }

    /// A bare word that names no file was meant for a view.
    fn check_last_word(&self) -> Result<(), UsageError> {
        let is_bare = |word: &Path| !word.to_string_lossy().contains(['.', '/']) && !is_standard_stream(word);
        match self.paths() {
            [_, .., last] if is_bare(last) && !last.exists() => {
                let names: Vec<_> = View::value_variants().iter().map(|view| view.name()).collect();
                Err(UsageError(format!(
                    "`{}` is neither a view nor a file\nfix: the views are {}",
                    last.display(),
                    names.join(", ")
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn options(&self) -> anyhow::Result<Options> {
        let is_piped = self.paths().iter().any(|path| is_standard_stream(path));
        if is_piped && self.baseline.as_deref().is_some_and(is_standard_stream) {
            let text = "only one trace can come from standard input\nfix: name a file for the other";
            anyhow::bail!(UsageError(text.into()));
        }
        Ok(Options {
            // An error comes from how costs vary over time.
            has_timeline: self.wants_costs(),
            has_lines: self.lines.is_some(),
            per: self.per.clone(),
            ..self.selection.options()?
        })
    }

    pub fn wants_tree(&self) -> bool {
        self.tree || self.callers.is_some() || self.callees.is_some()
    }

    /// Whether figures come with their errors.
    pub fn wants_costs(&self) -> bool {
        self.per.is_some() || self.fail_above.is_some()
    }

    pub fn top_or(&self, default: usize) -> usize {
        self.top.map_or(default, |top| top as usize)
    }
}

fn views_help() -> String {
    let views = View::value_variants().iter().filter_map(View::to_possible_value);
    let lines = views.map(|view| format!("\n  {:12}{}", view.get_name(), view.get_help().cloned().unwrap_or_default()));
    format!("Views:{}", String::from_iter(lines))
}

/// A bare fraction such as `0.2` could mean a fifth, or a five-hundredth.
fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>();
    match number.ok().filter(|percent| percent.is_finite() && *percent >= 0.0) {
        Some(percent) if percent > 0.0 && percent < 1.0 && !text.contains('%') => {
            Err(format!("write {percent}% or {}%, whichever is meant", (percent * 1e4).round() / 100.0))
        }
        Some(percent) => Ok(percent),
        None => Err("give a percentage, such as 10%".into()),
    }
}

#[test]
fn a_threshold_is_a_percentage_and_never_a_guess() {
    assert_eq!(["20%", " 20 % ", "20", "0.5%", "0"].map(parse_percent), [20.0, 20.0, 20.0, 0.5, 0.0].map(Ok));
    assert_eq!(parse_percent("0.2"), Err("write 0.2% or 20%, whichever is meant".into()));
    assert!(["-5%", "1,5%", "NaN", "%"].into_iter().all(|text| parse_percent(text).is_err()));
}
