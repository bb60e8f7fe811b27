//! What a person sees while a recording runs: its first line, warnings and progress.

use std::io::IsTerminal;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::printer::Printer;
use crate::model::{describe_size, grouped, plural, printable};
use crate::pipeline::Gauges;
use crate::session::{Observer, RecordingOptions};
use crate::source::tracker::{nearest_process_name, processes_named};
use crate::sys::own_process::{StopSignals, is_in_first_pid_namespace};

const PROGRESS_PERIOD: Duration = Duration::from_millis(250);
const CLEAR_LINE: &str = "\r\x1b[K";
/// The first line comes before a command's own output, unless the terminal takes longer than this.
const FIRST_LINE_PATIENCE: Duration = Duration::from_millis(100);
/// After a signal, a terminal that takes nothing for this long is given up.
const LAST_LINES_PATIENCE: Duration = Duration::from_secs(1);

/// The observer of a recording that was started from the command line.
pub struct Terminal {
    printer: Printer,
    shows_progress: bool,
    last_progress: Duration,
    duration: Option<Duration>,
    pub has_command: bool,
    pub takes_samples: bool,
    /// `--all` was given where it cannot mean the whole host.
    is_confined: bool,
    has_started: bool,
    pub warned: Vec<String>,
}

impl Terminal {
    /// A command shares the terminal, so no progress line is drawn over its output.
    pub fn new(options: &RecordingOptions, has_command: bool) -> anyhow::Result<Terminal> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let mut terminal = Terminal {
            printer: Printer::start()?,
            shows_progress: !has_command && !is_dumb && std::io::stderr().is_terminal(),
            last_progress: Duration::ZERO,
            duration: options.duration,
            has_command,
            takes_samples: options.selection.cpu_sampling,
            is_confined: options.targets.all && !is_in_first_pid_namespace(),
            has_started: false,
            warned: Vec::new(),
        };
        for name in options.targets.names.iter().filter(|name| processes_named(name).is_empty()) {
            let guess = nearest_process_name(name).map(|near| format!("\nfix: if you meant {near}, pass -n {near}"));
            let guess = guess.unwrap_or_default();
            terminal.warn(&format!("no process is named {name} yet; any that starts will be recorded{guess}"));
        }
        Ok(terminal)
    }

    pub fn has_started(&self) -> bool {
        self.has_started
    }

    /// Prints the last lines. It waits for a terminal that has stopped, but only until a signal comes.
    pub fn close(mut self, lines: Vec<String>, mut was_signalled: bool) {
        for line in lines {
            self.say(&line);
        }
        let signals = StopSignals::catch().ok();
        while !self.printer.is_idle(LAST_LINES_PATIENCE) && !was_signalled {
            was_signalled = signals.as_ref().is_some_and(StopSignals::take);
        }
    }

    fn say(&mut self, text: &str) {
        let clear = if self.last_progress.is_zero() { "" } else { CLEAR_LINE };
        let lines: String = text.lines().map(|line| format!("{}\n", printable(line))).collect();
        self.printer.print(format!("{clear}{lines}"));
    }

    fn draw(&mut self, line: &str) {
        // In the background, the terminal is someone else's.
        let is_ours = || nix::unistd::tcgetpgrp(std::io::stderr()).ok().is_none_or(|it| it == nix::unistd::getpgrp());
        if self.shows_progress && is_ours() {
            self.printer.print(format!("{CLEAR_LINE}{line}"));
        }
    }
}

/// Warnings come before the error that ends a recording.
impl Drop for Terminal {
    fn drop(&mut self) {
        self.printer.is_idle(FIRST_LINE_PATIENCE);
    }
}

impl Observer for Terminal {
    fn warn(&mut self, text: &str) {
        self.say(&format!("warning: {text}"));
        self.warned.push(text.to_owned());
    }

    fn tell(&mut self, text: &str) {
        self.say(text);
    }

    fn started(&mut self, destination: &str, processes: usize, cpus: usize) {
        self.has_started = true;
        let what =
            if self.has_command { "the command".to_owned() } else { plural(processes as u64, "process", "processes") };
        let scope = if self.is_confined { " of this PID namespace (those outside it cannot be seen)" } else { "" };
        let until = match self.duration {
            Some(duration) => format!(" for {}", humantime::format_duration(duration)),
            None if self.has_command => String::new(),
            None => "; press Ctrl+C to stop".to_owned(),
        };

        let cpus = plural(cpus as u64, "CPU", "CPUs");
        self.say(&format!("Recording {what}{scope} on {cpus} to {}{until}", printable(destination)));
        self.printer.is_idle(FIRST_LINE_PATIENCE);
    }

    fn progress(&mut self, elapsed: Duration, gauges: &Gauges) {
        let is_due = self.shows_progress && elapsed >= self.last_progress + PROGRESS_PERIOD;
        if is_due && self.printer.is_idle(Duration::ZERO) {
            self.last_progress = elapsed;
            let [samples, events, lost] =
                [&gauges.samples, &gauges.events, &gauges.lost].map(|it| grouped(it.load(Relaxed)));
            let seconds = elapsed.as_secs_f64();
            let size = describe_size(gauges.bytes.load(Relaxed));
            self.draw(&format!("  {seconds:.1} s  {samples} samples  {events} events  {lost} lost  {size}"));
        }
    }

    fn stopping(&mut self) {
        self.draw("");
        self.last_progress = Duration::ZERO;
    }
}
