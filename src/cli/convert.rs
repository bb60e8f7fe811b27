//! `ucollect convert`: a trace's stacks in another format.

use std::fs;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, bail};

use super::report::missing;
use super::trace_file::{self, Selection, is_standard_stream};
use super::{UsageError, say};
use crate::analysis::Options;
use crate::analysis::views::warnings::{sample_warnings, warnings};
use crate::export::{self, Measure, Profile};

#[derive(clap::Args)]
pub struct Args {
    /// A .nettrace from ucollect or dotnet-trace; also gzipped or zipped, or - for standard input
    file: PathBuf,
    /// The format to write
    #[arg(long, ignore_case = true)]
    format: Format,
    /// What a stack's width stands for
    #[arg(long, default_value = "cpu", ignore_case = true)]
    view: Measure,
    /// Where to write, or - for standard output [default: beside FILE, with the format's extension]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A line for each stack, for flamegraph.pl and inferno
    Folded,
    /// JSON for speedscope
    Speedscope,
    /// Gzipped protobuf for pprof, Pyroscope and Parca
    Pprof,
    /// A flame graph and a timeline in one page that works offline
    Html,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let options = Options { has_timeline: args.format == Format::Html, ..args.selection.options()? };
    let output = output_path(args)?;
    let profile = Profile::new(trace_file::read(&args.file, &options, None)?, args.view);
    let mut warnings = warnings(&profile.trace);
    if args.view == Measure::Cpu {
        warnings.extend(sample_warnings(&profile.trace));
    }
    let warnings: Vec<_> = warnings.iter().map(ToString::to_string).collect();
    warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
    if profile.entries.is_empty() {
        bail!(match args.view {
            Measure::Cpu => missing::SAMPLES,
            Measure::Blocked => missing::WAITS,
            Measure::Alloc => missing::ALLOCATIONS,
            Measure::Exceptions => missing::EXCEPTIONS,
        });
    }

    let name = trace_file::display_name(&args.file);
    let write = |out: &mut dyn Write| match args.format {
        Format::Folded => export::folded::write(&profile, out),
        Format::Speedscope => export::speedscope::write(&profile, &name, out),
        Format::Pprof => export::pprof::write(&profile, out),
        Format::Html => export::html::write(&profile, &name, &warnings, out),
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

fn output_path(args: &Args) -> Result<PathBuf, UsageError> {
    let output = args.output.clone().unwrap_or_else(|| {
        if is_standard_stream(&args.file) {
            return args.file.clone();
        }
        let mut path = trace_file::without_extensions(&args.file).into_os_string();
        path.push(match args.view {
            Measure::Cpu => "",
            Measure::Blocked => ".blocked",
            Measure::Alloc => ".alloc",
            Measure::Exceptions => ".exceptions",
        });
        path.push(match args.format {
            Format::Folded => ".folded",
            Format::Speedscope => ".speedscope.json",
            Format::Pprof => ".pb.gz",
            Format::Html => ".html",
        });
        path.into()
    });
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let is_trace = output.extension().is_some_and(|it| it == "nettrace") && output.exists();
    if is_standard_stream(&output) {
        if args.format == Format::Pprof && io::stdout().is_terminal() {
            return Err(UsageError(
                "pprof's format is binary, and stdout is a terminal\nfix: name a file with -o".into(),
            ));
        }
    } else if is_trace || identity(&output).is_some_and(|output| Some(output) == identity(&args.file)) {
        return Err(UsageError(format!("-o {} would replace a trace\nfix: choose another name", output.display())));
    }
    Ok(output)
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
