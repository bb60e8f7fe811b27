//! What a recording tells while it runs.

use std::time::Duration;

use crate::pipeline::Gauges;

/// The person's view of a recording in progress. Calls come from the thread that empties the rings, so none may block.
pub trait Observer {
    fn warn(&mut self, text: &str);
    /// Something has happened that is no problem.
    fn tell(&mut self, _text: &str) {}

    /// Sampling is live. `destination` says where it goes.
    fn started(&mut self, _destination: &str, _processes: usize, _cpus: usize) {}
    fn progress(&mut self, _elapsed: Duration, _gauges: &Gauges) {}
    fn stopping(&mut self) {}
}
