//! Tells of each capture as it begins, and saves what `--then` asks for beside it.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};

use super::attachment::{Attachment, save};
use super::observer::Observer;
use super::spawn;
use crate::model::Pid;
use crate::output::trigger::Firing;

/// A message, or a warning.
type Outcome = Result<String, String>;

/// The session's end of the triggers.
pub struct Firings {
    fired: Receiver<Firing>,
    attachments: Vec<Attachment>,
    /// The process for a firing that names none.
    only_target: Option<Pid>,
    /// Each attachment's thread sends what is to be said of it.
    outcomes: (Sender<Outcome>, Receiver<Outcome>),
}

impl Firings {
    pub fn new(fired: Receiver<Firing>, attachments: Vec<Attachment>, only_target: Option<Pid>) -> Firings {
        Firings { fired, attachments, only_target, outcomes: mpsc::channel() }
    }

    /// Each capture's file is opened after its firing has been sent.
    pub fn file_opened(&self, path: &Path, observer: &mut dyn Observer) {
        let Ok(firing) = self.fired.try_recv() else { return };
        observer.tell(&format!("Capturing to {}: {firing}", path.display()));
        if self.attachments.is_empty() {
            return;
        }
        let Some(pid) = firing.process.map(|process| process.pid).or(self.only_target) else {
            return observer.warn("--then is skipped, as a signal names no process and there are several");
        };
        let (attachments, path, outcomes) = (self.attachments.clone(), path.to_owned(), self.outcomes.0.clone());
        let save_all = move || {
            for attachment in attachments {
                let outcome = save(attachment, pid, &path).map(|path| format!("Saved {}", path.display()));
                let _ = outcomes.send(outcome.map_err(|error| format!("--then could not save {attachment}: {error}")));
            }
        };
        if let Err(error) = spawn("ucollect-then", save_all) {
            observer.warn(&format!("--then is skipped: {error:#}"));
        }
    }

    pub fn tell_outcomes(&self, observer: &mut dyn Observer) {
        for outcome in self.outcomes.1.try_iter() {
            tell(outcome, observer);
        }
    }

    /// Waits for the attachments that are being saved.
    pub fn finish(self, observer: &mut dyn Observer) {
        let (sender, outcomes) = self.outcomes;
        drop(sender);
        for outcome in outcomes {
            tell(outcome, observer);
        }
    }
}

fn tell(outcome: Outcome, observer: &mut dyn Observer) {
    match outcome {
        Ok(text) => observer.tell(&text),
        Err(text) => observer.warn(&text),
    }
}
