//! Says how far reading has come, once that takes long.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::cli::say;

/// A terminal's line is rewritten often, and a log gets a new one seldom.
const TERMINAL_DELAY: Duration = Duration::from_secs(1);
const TERMINAL_INTERVAL: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// The line on stderr. On a terminal it is wiped at the end.
pub struct ReadingProgress {
    is_terminal: bool,
    due: Option<Instant>,
    has_shown: bool,
}

impl ReadingProgress {
    pub fn new(is_wanted: bool) -> ReadingProgress {
        let is_terminal = io::stderr().is_terminal();
        let delay = if is_terminal { TERMINAL_DELAY } else { LOG_INTERVAL };
        ReadingProgress { is_terminal, due: is_wanted.then(|| Instant::now() + delay), has_shown: false }
    }

    pub fn update(&mut self, bytes: u64, total: Option<u64>) {
        if self.due.is_none_or(|due| Instant::now() < due) {
            return;
        }
        let text = match total.filter(|&total| total > 0) {
            Some(total) => format!("Reading: {}%", (bytes.saturating_mul(100) / total).min(100)),
            None => format!("Reading: {} MB", bytes / 1_000_000),
        };
        if self.is_terminal {
            let _ = write!(io::stderr(), "{text}\r");
        } else {
            say(&text);
        }
        self.has_shown = true;
        self.due = Some(Instant::now() + if self.is_terminal { TERMINAL_INTERVAL } else { LOG_INTERVAL });
    }
}

impl Drop for ReadingProgress {
    fn drop(&mut self) {
        if self.has_shown && self.is_terminal {
            let _ = write!(io::stderr(), "\x1b[K");
        }
    }
}
