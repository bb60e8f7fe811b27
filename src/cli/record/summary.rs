//! What a person sees of a recording: its first line, its progress and its closing summary.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::say;
use crate::model::{StackEnd, describe_size, grouped, plural};
use crate::pipeline::{Gauges, RecordingTotals};
use crate::session::{EndReason, Observer, RecordingOptions, Summary};
use crate::sys::own_process::is_in_first_pid_namespace;

const PROGRESS_PERIOD: Duration = Duration::from_millis(250);
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Terminal {
    shows_progress: bool,
    last_progress: Duration,
    duration: Option<Duration>,
    has_command: bool,
    takes_samples: bool,
    names: Vec<String>,
    /// `--all` was given where it cannot mean the whole host.
    is_confined: bool,
    has_started: bool,
    warned: Vec<String>,
}

impl Terminal {
    /// A command shares the terminal, so no progress line is drawn over its output.
    pub fn new(plan: &RecordingOptions, has_command: bool) -> Terminal {
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Terminal {
            shows_progress: !has_command && !is_dumb && std::io::stderr().is_terminal(),
            last_progress: Duration::ZERO,
            duration: plan.duration,
            has_command,
            takes_samples: plan.selection.cpu_sampling,
            names: plan.targets.names.clone(),
            is_confined: plan.targets.all && !is_in_first_pid_namespace(),
            has_started: false,
            warned: Vec::new(),
        }
    }

    pub fn has_started(&self) -> bool {
        self.has_started
    }

    fn draw(&self, line: &str) {
        // In the background, the terminal is someone else's.
        if self.shows_progress
            && nix::unistd::tcgetpgrp(std::io::stderr()).ok().is_none_or(|it| it == nix::unistd::getpgrp())
        {
            let _ = std::io::stderr().write_all(format!("{CLEAR_LINE}{line}").as_bytes());
        }
    }
}

impl Observer for Terminal {
    fn warn(&mut self, text: &str) {
        format!("warning: {text}").lines().for_each(say);
        self.warned.push(text.to_owned());
    }

    fn started(&mut self, path: &Path, processes: usize, cpus: usize) {
        self.has_started = true;
        if processes == 0 && !self.names.is_empty() {
            let names = self.names.join(" or ");
            self.warn(&format!("no process is named {names} yet; any that starts will be recorded"));
        }
        let what =
            if self.has_command { "the command".to_owned() } else { plural(processes as u64, "process", "processes") };
        let scope = if self.is_confined { " of this PID namespace (those outside it cannot be seen)" } else { "" };
        let until = match self.duration {
            Some(duration) => format!(" for {}", humantime::format_duration(duration)),
            None if self.has_command => String::new(),
            None => "; press Ctrl+C to stop".to_owned(),
        };
        say(&format!("Recording {what}{scope} on {} to {}{until}", plural(cpus as u64, "CPU", "CPUs"), path.display()));
    }

    fn progress(&mut self, elapsed: Duration, gauges: &Gauges) {
        if self.shows_progress && elapsed >= self.last_progress + PROGRESS_PERIOD {
            self.last_progress = elapsed;
            let [samples, events, lost] =
                [&gauges.samples, &gauges.events, &gauges.lost].map(|it| grouped(it.load(Relaxed)));
            let (seconds, size) = (elapsed.as_secs_f64(), describe_size(gauges.bytes.load(Relaxed)));
            self.draw(&format!("  {seconds:.1} s  {samples} samples  {events} events  {lost} lost  {size}"));
        }
    }

    fn stopping(&mut self) {
        self.draw("");
    }
}

pub fn print_summary(summary: &Summary, terminal: &Terminal) {
    let Summary { tally, written, .. } = summary;
    let counts = &tally.counts;
    let row = |label: &str, text: &str| say(&format!("  {label:<8} {text}"));
    let path = written.path.to_string_lossy();
    let of_files = if tally.files > 1 { format!(", the last of {} files", tally.files) } else { String::new() };
    say(&format!(
        "Recorded {:.1} s on {} to {path} ({}{of_files})",
        summary.length.as_secs_f64(),
        plural(summary.cpus as u64, "CPU", "CPUs"),
        describe_size(written.bytes)
    ));
    match summary.end {
        EndReason::MaxSize => row("stopped", "at --max-size; raise it, or add --rotate"),
        EndReason::TargetsExited if !terminal.has_command => row("stopped", "as every target has exited"),
        _ => {}
    }
    let lost: u64 = counts.lost.iter().filter(|(loss, _)| loss.is_of_samples()).map(|(_, count)| count).sum();
    let lost = if lost == 0 { "none".to_owned() } else { grouped(lost) };
    if terminal.takes_samples {
        row("samples", &format!("{}, {lost} lost{}", grouped(counts.samples), quality(tally)));
    }
    if counts.waits > 0 {
        let rest = if terminal.takes_samples { String::new() } else { format!(", {lost} lost{}", quality(tally)) };
        row("waits", &format!("{}{rest}", grouped(counts.waits)));
    }
    let cut = StackEnd::ALL.into_iter().zip(counts.ends).filter(|&(_, count)| count > 0);
    let cut: Vec<String> =
        cut.filter_map(|(end, count)| Some(format!("{} {}", grouped(count), cut_reason(end)?))).collect();
    if !cut.is_empty() {
        row("cut", &cut.join(", "));
    }
    if counts.events > 0 {
        let late = if counts.late > 0 {
            format!("; {} came late, and took a later time", grouped(counts.late))
        } else {
            String::new()
        };
        row("events", &format!("{}{late}", grouped(counts.events)));
    }
    for (loss, &count) in counts.lost.iter().filter(|&(_, &count)| count > 0) {
        row("lost", &format!("{} {}", grouped(count), loss.describe()));
    }
    if !summary.transports.is_empty() {
        row(".NET", &summary.transports);
    }
    let share = 100.0 * summary.cpu_time.as_secs_f64() / summary.length.as_secs_f64().max(0.001);
    let memory = summary.peak_memory.map(|bytes| format!(", {}", describe_size(bytes))).unwrap_or_default();
    row("cost", &format!("{share:.1}% of one CPU{memory}"));
    if let Some(busiest) = &tally.busiest {
        let under = busiest.method.as_ref().map(|method| format!(", mostly under {method}")).unwrap_or_default();
        row(
            "busiest",
            &format!("{}% {} ({}){under}", 100 * busiest.samples / counts.samples.max(1), busiest.name, busiest.pid),
        );
    }
    tally
        .notes
        .iter()
        .map(ToString::to_string)
        .filter(|note| !terminal.warned.contains(note))
        .for_each(|note| note.lines().for_each(|line| row("note", line)));
    if tally.notes_left_out > 0 {
        row("note", &format!("and {} more", grouped(tally.notes_left_out)));
    }
    let needs_quotes = !path.chars().all(|c| c.is_alphanumeric() || "_-./+,:@".contains(c));
    let word = if needs_quotes { format!("'{}'", path.replace('\'', r"'\''")) } else { path.into_owned() };
    say(&format!("Next: ucollect report {word}"));
}

fn quality(RecordingTotals { counts, .. }: &RecordingTotals) -> String {
    // Rounded down, so that 100% means all.
    let percent = |part: u64, whole: u64| format!("{:.1}%", (1000 * part / whole.max(1)) as f64 / 10.0);
    match counts.ends.iter().sum() {
        0 => String::new(),
        stacks => format!(
            "; {} of stacks whole, {} of frames named",
            percent(counts.ends[StackEnd::Root as usize], stacks),
            percent(counts.frames - counts.unnamed_frames, counts.frames)
        ),
    }
}

fn cut_reason(end: StackEnd) -> Option<&'static str> {
    match end {
        StackEnd::Root => None,
        StackEnd::BytesRanOut => Some("where the stack's bytes ran out"),
        StackEnd::NoRule => Some("at code with no unwind rule"),
        StackEnd::DepthLimit => Some("at the depth limit"),
        StackEnd::MaySkip => Some("where a frame pointer may have led past some frames"),
    }
}
