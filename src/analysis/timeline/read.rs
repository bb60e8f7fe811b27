//! Passes the chosen traces to the loader.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;
use std::time::Duration;

use super::bytes::{Bytes, Section};
use super::choice::{Choice, Period, choose};
use super::error::{Problem, TimelineError};
use super::format::{self, Format, TRACE_MAGIC};
use super::machines::machine_names;
use super::overlap::Covered;
use super::search::Search;
use super::spans::{FileSpan, Timeline, TimelineWarning};
use super::survey::{Part, skip_past_magic};
use crate::analysis::load::{EventVisitor, Loading, Options};
use crate::analysis::trace::Trace;

/// One file that lasts this long gets a chart, as several files always do.
const LONG: Duration = Duration::from_secs(60);
const BUFFER_SIZE: usize = 1 << 16;
/// Rotated files meet within the millisecond to which their headers are rounded.
const SEAM_NANOSECONDS: u64 = 10_000_000;

/// Something that the user named.
pub enum Input {
    /// A file, a folder or an archive.
    Path(PathBuf),
    /// Standard input or a named pipe, with the name to show.
    Stream(File, String),
}

/// How to read.
pub struct Request<'a> {
    pub options: &'a Options,
    pub period: &'a Period,
    /// Keeps totals apart by time if the timeline is long.
    pub wants_chart: bool,
    /// Is told how many bytes have been read, and of how many if that is known.
    pub progress: &'a mut dyn FnMut(u64, Option<u64>),
}

/// There must be an input.
pub fn read(
    inputs: Vec<Input>,
    mut request: Request<'_>,
    visitor: Option<EventVisitor<'_>>,
) -> Result<(Trace, Timeline), TimelineError> {
    let may_stream = inputs.len() == 1 && !request.period.is_given();
    let mut search = Search::default();
    for input in inputs {
        match input {
            Input::Path(path) => search.add_path(&path)?,
            Input::Stream(file, name) if file.metadata().is_ok_and(|metadata| metadata.is_file()) => {
                let section = Section::whole(file).map_err(|error| TimelineError::file(&name, error))?;
                search.add_named(&name, Bytes::Section(section))?;
            }
            Input::Stream(pipe, name) => {
                let failed = |problem| TimelineError::file(&name, problem);
                let mut unpacked = format::gunzip(pipe).map_err(failed)?;
                if may_stream && unpacked.format == Format::Trace {
                    return read_pipe(unpacked.input, &name, &mut request, visitor).map_err(failed);
                }
                let section = search.spool.append(&mut unpacked.input).map_err(failed)?;
                search.add_named(&name, Bytes::Section(section))?;
            }
        }
    }
    let choice = choose(search, request.period)?;
    read_choice(choice, &mut request, visitor)
}

/// Needs no temporary file, and shows a visitor each event as it arrives.
fn read_pipe(
    input: impl Read,
    name: &str,
    request: &mut Request<'_>,
    visitor: Option<EventVisitor<'_>>,
) -> Result<(Trace, Timeline), Problem> {
    // Its length shows only at its end, too late to keep totals apart for a chart.
    let mut loading = Loading::new(request.options, visitor.map(|visitor| visitor as EventVisitor<'_>));
    let mut timeline = Timeline::default();
    let mut progress = Progress { done: 0, total: None, report: request.progress };
    let mut input = progress.watch(input);
    // An error after the first trace is a cut, which the loader has seen too.
    while !loading.is_stopped() && skip_past_magic(&mut input).unwrap_or(false) {
        let outcome = loading.read(TRACE_MAGIC.chain(&mut input), "", "", |_| true);
        let span = match (outcome, timeline.files.last()) {
            (Err(error), None) => return Err(error.into()),
            (Err(_), Some(_)) => continue,
            (Ok(file), Some(last)) if file.recorded.start.saturating_add(SEAM_NANOSECONDS) < last.span.end => {
                return Err(Problem::PipedOutOfOrder);
            }
            (Ok(file), _) => file.recorded,
        };
        timeline.files.push(FileSpan { name: name.to_owned(), host: String::new(), span });
    }
    let mut trace = loading.finish();
    trace.speaks_clock_time = timeline.files.len() > 1 || Duration::from_nanos(trace.length) >= LONG;
    Ok((trace, timeline))
}

fn read_choice(
    choice: Choice,
    request: &mut Request<'_>,
    visitor: Option<EventVisitor<'_>>,
) -> Result<(Trace, Timeline), TimelineError> {
    let options = options_for(&choice, request);
    let Choice { parts, warnings, .. } = choice;
    let machines = machine_names(&parts);
    let has_several_machines = machines.iter().any(|machine| *machine != machines[0]);
    let total = parts.iter().map(|part| part.size).sum();
    let mut progress = Progress { done: 0, total: Some(total), report: request.progress };
    let mut loading = Loading::new(&options, visitor.map(|visitor| visitor as EventVisitor<'_>));
    let mut timeline = Timeline { files: Vec::new(), warnings };
    let mut covered = HashMap::<&str, Covered>::new();
    let mut first_sampled: Option<&Part> = None;

    for (part, machine) in parts.iter().zip(&machines) {
        let name = if parts.len() > 1 { part.name.as_str() } else { "" };
        let host = if has_several_machines { machine.as_str() } else { "" };
        let covered = covered.entry(machine).or_default();
        let mut filter = covered.begin(part);
        let outcome = part
            .bytes
            .read(|unpacked| Ok(loading.read(progress.watch(unpacked.input), name, host, |event| filter.keep(event))?));
        let file = match outcome {
            Ok(file) => file,
            // The first file sets the timeline's clock, so there is no going on without it.
            Err(problem) if timeline.files.is_empty() => return Err(TimelineError::file(&part.name, problem)),
            Err(problem) => {
                timeline.warnings.push(TimelineWarning::Skipped { name: part.name.clone(), problem });
                continue;
            }
        };
        if file.samples > 0 {
            check_same_samples(first_sampled.get_or_insert(part), part)?;
        }
        if filter.has_dropped {
            timeline.warnings.push(TimelineWarning::Overlap { name: part.name.clone() });
        }
        covered.end(filter);
        let host = if has_several_machines { machine.as_str() } else { part.head.host() };
        timeline.files.push(FileSpan { name: part.name.clone(), host: host.to_owned(), span: file.recorded });
        if loading.is_stopped() {
            break;
        }
    }
    let mut trace = loading.finish();
    trace.is_excerpt = request.period.is_given();
    trace.speaks_clock_time = trace.is_excerpt || is_long(&parts);
    Ok((trace, timeline))
}

/// The period becomes times from the start of the first part.
fn options_for(Choice { parts, wanted, .. }: &Choice, request: &Request<'_>) -> Options {
    let mut options = request.options.clone();
    let elapsed = |moment: jiff::Timestamp| Duration::try_from(moment.duration_since(parts[0].head.start)).ok();
    if request.period.since.is_some() {
        options.filter.from = elapsed(wanted.start);
    }
    if request.period.until.is_some() {
        options.filter.to = elapsed(wanted.end);
    }
    options.has_timeline |= request.wants_chart && is_long(parts);
    options
}

fn is_long(parts: &[Part]) -> bool {
    parts.len() > 1 || parts[0].end.duration_since(parts[0].head.start).unsigned_abs() >= LONG
}

fn check_same_samples(first: &Part, other: &Part) -> Result<(), TimelineError> {
    let samples = [first, other].map(|part| part.head.describe_samples());
    if samples[0] == samples[1] {
        return Ok(());
    }
    Err(TimelineError::MixedSamples { names: [first.name.clone(), other.name.clone()], samples })
}

/// How far the reading of all files has come.
struct Progress<'a> {
    done: u64,
    total: Option<u64>,
    report: &'a mut dyn FnMut(u64, Option<u64>),
}

/// An input whose bytes count towards the progress.
struct Watched<'p, 'a, R> {
    input: R,
    progress: &'p mut Progress<'a>,
}

impl<'a> Progress<'a> {
    fn watch<R: Read>(&mut self, input: R) -> BufReader<Watched<'_, 'a, R>> {
        BufReader::with_capacity(BUFFER_SIZE, Watched { input, progress: self })
    }
}

impl<R: Read> Read for Watched<'_, '_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.progress.done += count as u64;
        (self.progress.report)(self.progress.done, self.progress.total);
        Ok(count)
    }
}
