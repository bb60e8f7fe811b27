//! A recording: `ucollect` with no subcommand.

mod args;
mod printer;
mod summary;
mod terminal;
mod triggers;
mod values;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::Args;

pub use self::args::RecordArgs;
use self::summary::summary_lines;
use self::terminal::Terminal;
use super::{convert, report_error};
use crate::session::check::{Status, preflight};
use crate::session::launch::Launch;
use crate::session::{self, EndReason, Observer, OutputPlan, RecordingOptions};
use crate::sys::priority;

pub fn run(args: RecordArgs) -> anyhow::Result<ExitCode> {
    // Before any other work or thread.
    priority::raise_if_overloaded();
    let command = args.launched.clone();
    let second_format = args.format.and_then(|format| format.0);
    let options = args.into_options()?;
    let mut terminal = Terminal::new(&options, !command.is_empty())?;
    run_preflight(&mut terminal)?;
    warn_of_frequency(&options, &mut terminal);
    let prepare = || priority::pass_on_given(|| Launch::prepare(&command));
    let mut launch = (!command.is_empty()).then(prepare).transpose()?;
    let recorded = session::record(options, launch.as_mut(), &mut terminal);
    let has_started = terminal.has_started();
    let recorded = recorded.and_then(|mut summary| {
        let lines = summary_lines(&summary, &terminal);
        terminal.close(lines, summary.end == EndReason::Signal);
        summary.failure.take().map_or(Ok(()), Err)?;
        second_format.zip(summary.written).map_or(Ok(()), |(format, written)| convert::beside(&written.path, format))
    });
    match (launch.filter(|_| has_started), recorded) {
        (None, recorded) => recorded.map(|()| ExitCode::SUCCESS),
        (Some(launch), Ok(())) => Ok(launch.finish()),
        (Some(launch), Err(error)) => {
            let status = report_error(&error);
            launch.finish();
            Ok(status)
        }
    }
}

/// Fails if nothing could be recorded.
pub fn run_preflight(observer: &mut dyn Observer) -> anyhow::Result<()> {
    for check in preflight() {
        let text = format!("{}\nfix: {}", check.detail, check.fix.unwrap_or_default());
        match check.status {
            Status::Fail => bail!(text),
            Status::Warn => observer.warn(&text),
            Status::Ok => {}
        }
    }
    Ok(())
}

fn warn_of_frequency(options: &RecordingOptions, observer: &mut dyn Observer) {
    let allowed = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").unwrap_or_default();
    if let Some(allowed) = allowed.trim().parse::<u32>().ok().filter(|&allowed| allowed < options.frequency) {
        observer.warn(&format!(
            "the kernel will throttle sampling to {allowed} Hz (kernel.perf_event_max_sample_rate), so CPU times will read low\n\
             fix: pass --frequency {allowed}"
        ));
    }
    if options.output.is_some() && !(950..=1050).contains(&options.frequency) {
        observer.warn(&format!(
            "PerfView's times assume about 1000 samples a second, not {}; its shares, and `ucollect report`, stay right",
            options.frequency
        ));
    }
}

/// The arguments of `ucollect replay`.
#[derive(Args)]
pub struct ReplayArgs {
    /// A capture, or the folder of a fixture
    capture: PathBuf,
    #[arg(short, long)]
    output: PathBuf,
    /// Make a fixture of the capture, in the folder that -o names
    #[arg(long)]
    fixture: bool,
    /// Replay a capture as if this many machines like its own were one
    #[arg(long, default_value_t = 1)]
    copies: u32,
}

pub fn replay(args: ReplayArgs) -> anyhow::Result<ExitCode> {
    if args.fixture {
        return session::make_fixture(&args.capture, &args.output).map(|()| ExitCode::SUCCESS);
    }
    let output = OutputPlan { path: Some(args.output), ..Default::default() };
    let replayed = session::replay(&args.capture, args.copies, output)?;
    println!("{}", serde_json::json!({ "samples": replayed.samples, "cpu_seconds": replayed.cpu_time.as_secs_f64() }));
    Ok(ExitCode::SUCCESS)
}
