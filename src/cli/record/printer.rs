//! Writes to stderr on a thread of its own. Ctrl+S, a stalled SSH link or a full pipe must not hold up a recording.

use std::io::Write;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::Context;

use crate::sys::own_process::without_signals;

/// Texts on their way to stderr. Callers send few, but for the progress line, which waits for `is_idle`.
pub struct Printer {
    texts: Sender<String>,
    /// One message for each text that has been written.
    written: Receiver<()>,
    waiting: usize,
}

impl Printer {
    pub fn start() -> anyhow::Result<Printer> {
        let (texts, queue) = mpsc::channel::<String>();
        let (done, written) = mpsc::channel();
        let print = move || {
            for text in queue {
                // A closed stderr must not end a recording.
                let _ = std::io::stderr().write_all(text.as_bytes());
                let _ = done.send(());
            }
        };
        let thread = std::thread::Builder::new().name("ucollect-print".into());
        without_signals(|| thread.spawn(print)).context("cannot start a thread")?;
        Ok(Printer { texts, written, waiting: 0 })
    }

    pub fn print(&mut self, text: String) {
        if self.texts.send(text).is_ok() {
            self.waiting += 1;
        }
    }

    /// Whether all has been written. Each text is given `patience` to get out.
    pub fn is_idle(&mut self, patience: Duration) -> bool {
        while self.waiting > 0 && self.written.recv_timeout(patience).is_ok() {
            self.waiting -= 1;
        }
        self.waiting == 0
    }
}
