//! The session's end of a recording's outputs: its files, its captures and its servers.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::anyhow;

use super::destination::Destination;
use super::disk::{Disk, DiskEvent, Written};
use super::firings::Firings;
use super::observer::Observer;
use super::options::RecordingOptions;
use crate::model::HostNote;
use crate::network::DeliveryTotals;
use crate::output::Output;
use crate::output::file::FileOutput;
use crate::output::push::{Delivery, PushOutput};
use crate::output::trigger::TriggerOutput;
use crate::pipeline::{self, Gauges};

/// What is left of the outputs once the pipeline has taken them.
#[derive(Default)]
pub struct OutputSet {
    disk: Option<Disk>,
    firings: Option<Firings>,
    delivery: Option<Delivery>,
    /// The servers whose failure has been told.
    failing: Vec<String>,
    /// Where the recording goes, for its first line.
    names: Vec<String>,
}

/// What became of the rows.
#[derive(Default)]
pub struct Delivered {
    /// `None` if there is no file.
    pub written: Option<Written>,
    pub pushed: Vec<(String, DeliveryTotals)>,
    pub notes: Vec<HostNote>,
    pub failure: Option<anyhow::Error>,
}

impl OutputSet {
    /// Also returns the outputs for the pipeline.
    pub fn open(
        plan: &RecordingOptions,
        destination: Option<Destination>,
        options: &pipeline::Options,
        gauges: &Arc<Gauges>,
    ) -> anyhow::Result<(OutputSet, Vec<Box<dyn Output>>)> {
        let mut set = OutputSet::default();
        let mut outputs: Vec<Box<dyn Output>> = Vec::new();
        match (destination, plan.triggers.clone()) {
            (Some(destination), Some(triggers)) => {
                set.names.push(format!("{} at each firing", destination.pattern()));
                let (disk, queue) = Disk::start_without_file(destination, gauges.clone())?;
                let (firings, fired) = mpsc::channel();
                let only_target = if let [pid] = plan.targets.pids[..] { Some(pid) } else { None };
                outputs.push(Box::new(TriggerOutput::new(triggers, options.for_files(), queue, firings)));
                set.firings = Some(Firings::new(fired, plan.attachments.clone(), only_target));
                set.disk = Some(disk);
            }
            (Some(destination), None) => {
                let (disk, queue, path) = Disk::start(destination, gauges.clone())?;
                outputs.push(Box::new(FileOutput::begin(options.for_files(), queue)));
                set.names.push(path.display().to_string());
                set.disk = Some(disk);
            }
            (None, _) => {}
        }
        if let Some(push) = plan.push.clone() {
            set.names.extend(push.servers.iter().map(ToString::to_string));
            let delivery = Delivery::start(push)?;
            let period = Duration::from_nanos(options.period_ns);
            outputs.push(Box::new(PushOutput::new(delivery.clone(), options.start, period)));
            set.delivery = Some(delivery);
        }
        Ok((set, outputs))
    }

    pub fn name(&self) -> String {
        self.names.join(" and ")
    }

    pub fn has_triggers(&self) -> bool {
        self.firings.is_some()
    }

    pub fn has_failed(&self) -> bool {
        self.disk.as_ref().is_some_and(Disk::has_failed)
    }

    /// Tells what has happened since the last call, and returns the notes that belong in the trace.
    pub fn poll(&mut self, observer: &mut dyn Observer) -> Vec<HostNote> {
        for (server, totals) in self.delivery.iter().flat_map(Delivery::totals) {
            let Some(cause) = totals.failure else { continue };
            let server = server.to_string();
            if !self.failing.contains(&server) {
                observer.warn(&format!("profiles cannot be pushed to {server} ({cause}); the recording goes on"));
                self.failing.push(server);
            }
        }
        let events = self.disk.as_ref().map(Disk::take_events).unwrap_or_default();
        self.take_notes(events, observer)
    }

    fn take_notes(&self, events: Vec<DiskEvent>, observer: &mut dyn Observer) -> Vec<HostNote> {
        let mut notes = Vec::new();
        for event in events {
            match (event, &self.firings) {
                (DiskEvent::Note(note), _) => notes.push(note),
                (DiskEvent::Opened(path), Some(firings)) => firings.file_opened(&path, observer),
                (DiskEvent::Opened(_), None) => {}
            }
        }
        if let Some(firings) = &self.firings {
            firings.tell_outcomes(observer);
        }
        notes
    }

    /// Waits for the disk and, briefly, for the servers. The pipeline must have finished.
    pub fn finish(mut self, observer: &mut dyn Observer) -> anyhow::Result<Delivered> {
        let mut delivered = Delivered::default();
        let has_disk = self.disk.is_some();
        if let Some(disk) = self.disk.take() {
            let closed = disk.finish()?;
            delivered.notes = self.take_notes(closed.events, observer);
            delivered.written = closed.written;
            delivered.failure = closed.failure;
        }
        if let Some(firings) = self.firings {
            firings.finish(observer);
        }
        if let Some(delivery) = self.delivery {
            delivery.finish();
            delivered.pushed =
                delivery.totals().into_iter().map(|(server, totals)| (server.to_string(), totals)).collect();
        }
        let missed_all = |totals: &DeliveryTotals| totals.sent == 0 && *totals != DeliveryTotals::default();
        if !has_disk && delivered.pushed.iter().all(|(_, totals)| missed_all(totals)) {
            delivered.failure =
                Some(anyhow!("no server took any profile\nfix: check the URL, or add -o FILE to keep a copy"));
        }
        Ok(delivered)
    }
}
