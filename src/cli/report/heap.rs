//! The views of a heap snapshot: its types, the paths to one of them, and what grew.

use std::io::Write;
use std::path::Path as FilePath;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{anyhow, bail};
use serde::Serialize;

use super::args::{Args, View};
use super::document::write_json;
use super::text::{Lines, clipped, count, counted};
use crate::analysis::Filter;
use crate::analysis::heap::{self, Contents, Growth, NoSuchType, Path};
use crate::analysis::views::baseline::Change;
use crate::cli::UsageError;
use crate::cli::subject::Steps;
use crate::cli::trace_file::to_stdout;
use crate::gcdump::{self, Origin, ReadError, Snapshot};
use crate::model::describe_size;
use crate::session::inspect::Progress;

const TYPE_ROWS: usize = 15;
const STATIC_ROWS: usize = 5;
const PATH_ROWS: usize = 5;
const GROWTH_ROWS: usize = 6;
const GROWN_PATH_ROWS: usize = 3;
const NAME_WIDTH: usize = 150;
/// A static field that retains less of the heap than one part in this many is not worth a row.
const SMALLEST_STATIC_SHARE: u64 = 100;

/// A view's JSON.
#[derive(Serialize)]
struct Document<'a, T> {
    view: &'static str,
    /// Null in a file of dotnet-gcdump's, as are `pid` and `taken`.
    process: Option<&'a str>,
    pid: Option<u32>,
    taken: Option<String>,
    warnings: &'a [String],
    #[serde(flatten)]
    figures: T,
}

/// Whether a file holds a snapshot, or is named as one.
pub fn is_snapshot(path: &FilePath) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    let is_named_so = [".gcdump", ".gcdump.gz", ".gcdump.zip"].iter().any(|ending| name.ends_with(ending));
    is_named_so || gcdump::holds_snapshot(path)
}

pub fn run(args: &Args, view: View) -> anyhow::Result<ExitCode> {
    let file = &args.paths()[0];
    if let [_, .., last] = args.paths() {
        let fix = format!("to compare two, run `ucollect report {} --baseline {}`", last.display(), file.display());
        bail!(UsageError(format!("a heap snapshot is read on its own\nfix: {fix}")));
    }
    let is_filtered = args.options()?.filter != Filter::default();
    if !matches!(view, View::Summary | View::Heap) || args.wants_costs() || is_filtered {
        let fix = "give it only --type, --baseline, --top and --json";
        bail!(UsageError(format!(
            "a heap snapshot is one moment of one process, and has only the heap view\nfix: {fix}"
        )));
    }
    let snapshot = read(file)?;
    match (&args.baseline, &args.type_name) {
        (Some(baseline), _) => show_growth(&read(baseline)?, &snapshot, args)?,
        (None, Some(typed)) => show_paths(&snapshot, typed, args)?,
        (None, None) => show_contents(&snapshot, file, None, args.top, args.json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn read(path: &FilePath) -> anyhow::Result<Snapshot> {
    let mut progress = Steps::new();
    progress.step(&format!("Reading {}", path.display()));
    let mut snapshot = gcdump::read_file(path).map_err(|error| {
        let fix = match &error {
            ReadError::Foreign => "name a file from `ucollect heap` or dotnet-gcdump; a trace has no heap in it",
            ReadError::Version => "open it in PerfView",
            ReadError::Cut | ReadError::Damaged(_) => "copy the file again, or take another snapshot",
            ReadError::Io(error) if error.kind() == std::io::ErrorKind::PermissionDenied => "use sudo, or chown it",
            ReadError::Io(_) => "name a file from `ucollect heap` or dotnet-gcdump",
        };
        anyhow!("cannot read {}: {error}\nfix: {fix}", path.display())
    })?;
    heap::adopt_unreachable(&mut snapshot.graph);
    Ok(snapshot)
}

/// `pause` is how long the process stood still, for a snapshot that was just taken.
pub fn show_contents(
    snapshot: &Snapshot,
    file: &FilePath,
    pause: Option<Duration>,
    top: Option<u32>,
    json: bool,
) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Figures<'a> {
        file: std::borrow::Cow<'a, str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        paused_ms: Option<f64>,
        #[serde(flatten)]
        contents: &'a Contents<'a>,
    }
    let mut contents =
        working("Finding what each object retains", || heap::contents_with_retained_sizes(&snapshot.graph));
    contents.types.truncate(top.map_or(TYPE_ROWS, |top| top as usize));
    contents.statics.truncate(top.map_or(STATIC_ROWS, |top| top as usize));
    let mut lines = heading(&snapshot.origin, contents.objects, contents.bytes);
    let types = contents.types.iter().map(|row| {
        [
            count(row.count),
            describe_size(row.bytes),
            describe_size(row.retained_bytes),
            clipped(row.name, NAME_WIDTH).into(),
        ]
    });
    lines.table(["count", "size", "retained", "type"], 3, types);
    let statics = contents.statics.iter().filter(|row| row.retained_bytes >= contents.bytes / SMALLEST_STATIC_SHARE);
    lines.table(
        ["retained", "static field"],
        1,
        statics.map(|row| [describe_size(row.retained_bytes), row.name.into()]),
    );
    if let Some(largest) = contents.types.first() {
        lines.gap();
        lines.line(format!("What holds them: ucollect report {} --type '{}'", file.display(), largest.name));
    }
    let paused_ms = pause.map(|pause| 1e3 * pause.as_secs_f64());
    let figures = Figures { file: file.to_string_lossy(), paused_ms, contents: &contents };
    print(&snapshot.origin, &warnings(&snapshot.origin), lines, json.then_some(figures))
}

fn show_paths(snapshot: &Snapshot, typed: &str, args: &Args) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Figures<'a> {
        #[serde(flatten)]
        contents: &'a Contents<'a>,
        paths: &'a [Path],
    }
    let mut contents =
        working("Finding what each object retains", || heap::contents_with_retained_sizes(&snapshot.graph));
    let names = select(&contents, typed)?;
    contents.types.retain(|row| names.contains(&row.name));
    contents.statics.clear();
    let mut paths = working("Following the paths from the roots", || heap::paths(&snapshot.graph, &names));
    let top = args.top_or(PATH_ROWS);
    let left_out = paths.split_off(top.min(paths.len()));

    let mut lines = heading(&snapshot.origin, contents.objects, contents.bytes);
    let types =
        contents.types.iter().take(top).map(|row| {
            [count(row.count), describe_size(row.bytes), describe_size(row.retained_bytes), row.name.into()]
        });
    lines.table(["count", "size", "retained", "type"], 3, types);
    for path in &paths {
        add_path(
            &mut lines,
            format!("{}, {}, held by", counted(path.count, "object"), describe_size(path.bytes)),
            path,
        );
    }
    if !left_out.is_empty() {
        let objects = counted(left_out.iter().map(|path| path.count).sum::<u64>(), "object");
        let size = describe_size(left_out.iter().map(|path| path.bytes).sum());
        lines.gap();
        lines.line(format!("{objects}, {size}, on {}, which --top shows", counted(left_out.len(), "other path")));
    }
    let figures = Figures { contents: &contents, paths: &paths };
    print(&snapshot.origin, &warnings(&snapshot.origin), lines, args.json.then_some(figures))
}

fn show_growth(before: &Snapshot, after: &Snapshot, args: &Args) -> anyhow::Result<()> {
    let names = args.type_name.as_deref().map(|typed| select(&heap::contents(&after.graph), typed)).transpose()?;
    let top = args.top_or(GROWTH_ROWS);
    let growth = working("Comparing", || heap::growth(&before.graph, &after.graph, names.as_deref(), top));
    let mut all_warnings = warnings(&after.origin);
    all_warnings.extend(warnings(&before.origin).iter().map(|warning| format!("in the baseline, {warning}")));
    if before.origin.taken.zip(after.origin.taken).is_some_and(|(before, after)| before > after) {
        all_warnings.push("the baseline is the later snapshot, so what grew is shown as having shrunk".into());
    }
    let lines = growth_lines(&after.origin, &growth, args.top_or(GROWN_PATH_ROWS));
    print(&after.origin, &all_warnings, lines, args.json.then_some(&growth))
}

fn growth_lines(origin: &Origin, growth: &Growth, most_paths: usize) -> Lines {
    let mut lines = heading(origin, growth.objects, growth.bytes);
    let change = signed(growth.bytes as f64 - growth.baseline_bytes as f64, describe_size);
    let before = format!("{}, {}", counted(growth.baseline_objects, "object"), describe_size(growth.baseline_bytes));
    lines.line(format!("That is {change} since the baseline's {before}"));
    for path in growth.paths.iter().take(most_paths) {
        let added = format!("+{}, {}", describe_size(path.added_bytes), signed(path.added_count as f64, count));
        add_path(&mut lines, format!("{added} objects, now {}, held by", count(path.now.count)), &path.now);
    }
    for table in &growth.tables {
        let spell: fn(u64) -> String = if table.unit == "bytes" { describe_size } else { count };
        let row = |row: &Change| {
            [
                signed(row.change, spell),
                spell(row.before as u64),
                spell(row.after as u64),
                clipped(&row.name, NAME_WIDTH).into(),
            ]
        };
        lines.table(["change", "before", "after", table.title], 3, table.grew.iter().chain(&table.shrank).map(row));
    }
    lines
}

fn signed(change: f64, spell: fn(u64) -> String) -> String {
    format!("{}{}", if change < 0.0 { '-' } else { '+' }, spell(change.abs() as u64))
}

fn working<T>(step: &str, work: impl FnOnce() -> T) -> T {
    let mut progress = Steps::new();
    progress.step(step);
    work()
}

fn select<'a>(contents: &Contents<'a>, typed: &str) -> anyhow::Result<Vec<&'a str>> {
    heap::select_types(contents, typed).map_err(|NoSuchType(nearest)| {
        anyhow!("no live object is of a type like {typed}\nfix: the nearest names are {}", nearest.join(", "))
    })
}

fn heading(origin: &Origin, objects: u64, bytes: u64) -> Lines {
    let whose = if origin.pid == 0 { String::new() } else { format!("{} ({}): ", origin.process, origin.pid) };
    let zoned = origin.taken.map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    let when = zoned.map(|time| time.strftime(", at %Y-%m-%d %H:%M:%S %Z").to_string()).unwrap_or_default();
    let mut lines = Lines::default();
    lines.line(format!("{whose}{}, {}{when}", counted(objects, "live object"), describe_size(bytes)));
    lines
}

fn add_path(lines: &mut Lines, title: String, path: &Path) {
    lines.gap();
    lines.line(title);
    for name in &path.path {
        lines.line(format!("  {}", clipped(name, NAME_WIDTH)));
    }
}

fn warnings(origin: &Origin) -> Vec<String> {
    // Other tools put their whole log there.
    let log = if origin.tool.starts_with("ucollect") { origin.log.as_str() } else { "" };
    let mut warnings: Vec<String> = log.lines().map(str::to_owned).collect();
    if origin.is_sampled {
        warnings.push("the file holds only a sample of the heap, so counts and sizes are too low".into());
    }
    warnings
}

/// Prints the JSON if there is one, and else the lines.
fn print(origin: &Origin, warnings: &[String], mut lines: Lines, json: Option<impl Serialize>) -> anyhow::Result<()> {
    if let Some(figures) = json {
        let document = Document {
            view: "heap",
            process: Some(origin.process.as_str()).filter(|name| !name.is_empty()),
            pid: Some(origin.pid).filter(|&pid| pid != 0),
            taken: origin.taken.map(|time| time.to_string()),
            warnings,
            figures,
        };
        return to_stdout(|out: &mut dyn Write| write_json(&document, out).and_then(|()| writeln!(out)));
    }
    if !warnings.is_empty() {
        lines.gap();
    }
    for warning in warnings {
        lines.line(format!("warning: {warning}"));
    }
    to_stdout(|out| lines.print(out))
}
