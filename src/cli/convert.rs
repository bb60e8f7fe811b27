//! `ucollect convert`: a trace's stacks in another format.

use std::fs;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use super::report::missing;
use super::timeline::Loaded;
use super::trace_file::{self, Selection, is_standard_stream};
use super::{UsageError, say};
use crate::analysis::findings::findings;
use crate::analysis::{Options, Trace};
use crate::export::{self, Measure, Profile, html};

const ALREADY_NETTRACE: &str = "a recording is a .nettrace already; give --format speedscope, or another";

/// The command line of `convert`.
#[derive(clap::Args)]
pub struct Args {
    /// Traces, or folders or archives of them, which are read as one timeline; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The format to write
    #[arg(long, ignore_case = true, value_parser = format_parser(false).try_map(|format| format.ok_or(ALREADY_NETTRACE)))]
    format: Format,
    /// What a stack's width stands for; a page has every view, and opens with this one [default: cpu]
    #[arg(long, ignore_case = true)]
    view: Option<Measure>,
    /// With html: colour the graph by what grew and what shrank since this other trace
    #[arg(long, value_name = "OTHER")]
    baseline: Option<PathBuf>,
    /// Where to write, or - for standard output [default: beside the first PATH, with the format's extension]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

/// What `convert` can write.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// A line for each stack, for flamegraph.pl and inferno
    Folded,
    /// JSON for speedscope
    Speedscope,
    /// Gzipped protobuf for pprof, Pyroscope and Parca
    Pprof,
    /// Findings, a timeline, a flame graph and tables in one page that works offline
    Html,
}

/// Also knows the formats of `dotnet-trace`. `nettrace` gives `None`, and is in the help if it `lists_nettrace`.
pub fn format_parser(lists_nettrace: bool) -> impl TypedValueParser<Value = Option<Format>> {
    let written = Format::value_variants().iter().filter_map(ValueEnum::to_possible_value);
    let others = [PossibleValue::new("nettrace").hide(!lists_nettrace), PossibleValue::new("chromium").hide(true)];
    PossibleValuesParser::new(written.chain(others)).try_map(|text| match text.to_ascii_lowercase().as_str() {
        "nettrace" => Ok(None),
        "chromium" => Err("use --format speedscope, or --format html for a page with a timeline".to_owned()),
        name => Format::from_str(name, true).map(Some),
    })
}

/// Converts a whole trace to a file beside it.
pub fn beside(trace: &Path, format: Format) -> anyhow::Result<()> {
    let paths = vec![trace.to_owned()];
    run(&Args { paths, format, view: None, baseline: None, output: None, selection: Selection::default() })?;
    Ok(())
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    if args.baseline.is_some() && args.format != Format::Html {
        bail!(UsageError(
            "only a page can show a baseline\nfix: add --format html, or run `ucollect report FILE --baseline OTHER`"
                .into()
        ));
    }
    let options = Options { has_timeline: args.format == Format::Html, ..args.selection.options()? };
    let output = output_path(args)?;
    let loaded = trace_file::read_all(&args.paths, &args.selection, &options, false, None)?;
    let view = chosen_view(args, &loaded.trace);
    let mut warnings = loaded.warnings(view == Measure::Cpu || args.format == Format::Html);
    let baseline = args.baseline.as_deref().map(|path| read_baseline(path, &options, &loaded.trace)).transpose()?;
    for warning in baseline.iter().flat_map(|baseline| baseline.warnings(false)) {
        warnings.push(format!("in the baseline, {warning}"));
    }
    for warning in &warnings {
        say(&format!("warning: {warning}"));
    }
    if !view.is_in(&loaded.trace) {
        bail!(match view {
            Measure::Cpu => missing::SAMPLES,
            Measure::Blocked => missing::WAITS,
            Measure::Alloc => missing::ALLOCATIONS,
            Measure::Exceptions => missing::EXCEPTIONS,
        });
    }

    let title = trace_file::title(&args.paths);
    let write = |out: &mut dyn Write| match args.format {
        Format::Folded => export::folded::write(&Profile::new(loaded.trace, view), out),
        Format::Speedscope => export::speedscope::write(&Profile::new(loaded.trace, view), &title, out),
        Format::Pprof => export::pprof::write(&Profile::new(loaded.trace, view), out),
        Format::Html => {
            let findings = page_findings(&loaded, &args.paths);
            let baseline = args.baseline.as_deref().map(trace_file::display_name).zip(baseline.map(|it| it.trace));
            html::write(
                html::Contents { title, trace: loaded.trace, baseline, first_view: view, warnings, findings },
                out,
            )
        }
    };
    if is_standard_stream(&output) {
        trace_file::to_stdout(write)?;
    } else {
        to_file(&output, write).map_err(|error| {
            anyhow!(
                "cannot write {}: {error}\nfix: choose another place with -o, or `-o -` for stdout",
                output.display()
            )
        })?;
        say(&format!("Wrote {}", output.display()));
    }
    Ok(ExitCode::SUCCESS)
}

/// A page holds every view, so it is worth writing if the trace has any.
fn chosen_view(args: &Args, trace: &Trace) -> Measure {
    let first_present = Measure::ALL.into_iter().find(|measure| measure.is_in(trace));
    args.view.or(first_present.filter(|_| args.format == Format::Html)).unwrap_or(Measure::Cpu)
}

fn read_baseline(path: &Path, options: &Options, trace: &Trace) -> anyhow::Result<Loaded> {
    let baseline = trace_file::read_baseline(path, &Options { has_timeline: false, ..options.clone() })?;
    if baseline.trace.sample_kind != trace.sample_kind {
        bail!("one trace samples CPU time and the other thread time\nfix: record both with the same tool");
    }
    Ok(baseline)
}

fn page_findings(loaded: &Loaded, paths: &[PathBuf]) -> Vec<html::Finding> {
    let command = trace_file::report_command(paths);
    let found = findings(&loaded.trace, &command).into_iter().map(|finding| html::Finding {
        kind: finding.kind,
        process: finding.process_index,
        method: finding.fields["method"].as_str().map(str::to_owned),
        span: finding.span,
        text: finding.text,
        next: finding.next,
    });
    found.collect()
}

fn output_path(args: &Args) -> Result<PathBuf, UsageError> {
    let output = args.output.clone().unwrap_or_else(|| default_output(args));
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let is_trace = output.extension().is_some_and(|it| it == "nettrace") && output.exists();
    let is_input = |output| args.paths.iter().chain(&args.baseline).any(|path| identity(path) == Some(output));
    if is_standard_stream(&output) {
        if args.format == Format::Pprof && io::stdout().is_terminal() {
            return Err(UsageError(
                "pprof's format is binary, and stdout is a terminal\nfix: name a file with -o".into(),
            ));
        }
    } else if is_trace || identity(&output).is_some_and(is_input) {
        return Err(UsageError(format!("-o {} would replace a trace\nfix: choose another name", output.display())));
    }
    Ok(output)
}

fn default_output(args: &Args) -> PathBuf {
    let first = &args.paths[0];
    if is_standard_stream(first) {
        return first.clone();
    }
    // A folder may be given as `flight/`, or as `.`.
    let named = first.file_name().map_or_else(|| first.join("timeline"), |name| first.with_file_name(name));
    let mut path = trace_file::without_extensions(&named).into_os_string();
    path.push(match args.view {
        None | Some(Measure::Cpu) => "",
        Some(Measure::Blocked) => ".blocked",
        Some(Measure::Alloc) => ".alloc",
        Some(Measure::Exceptions) => ".exceptions",
    });
    path.push(match args.format {
        Format::Folded => ".folded",
        Format::Speedscope => ".speedscope.json",
        Format::Pprof => ".pb.gz",
        Format::Html => ".html",
    });
    path.into()
}

/// A new file is as private as a trace, and takes the place of an old one only when it is whole.
fn to_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let write_all = |file: &fs::File| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        write(&mut out).and_then(|()| out.flush())
    };
    let is_special = fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir());
    if path.starts_with("/dev") && !path.starts_with("/dev/shm") || is_special && !path.is_symlink() {
        return write_all(&fs::File::options().append(true).open(path)?);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().prefix(".ucollect-").tempfile_in(folder)?;
    write_all(draft.as_file())?;
    let sudo_id = |name| std::env::var(name).ok()?.parse().ok();
    // Only root can give a file away, and only root needs to.
    let _ = fchown(draft.as_file(), sudo_id("SUDO_UID"), sudo_id("SUDO_GID"));
    draft.persist(path).map(drop).map_err(|error| error.error)
}
