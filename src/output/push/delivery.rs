//! The servers of a recording, each with the queue of its requests.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::interval::Interval;
use super::options::{Protocol, PushOptions, Server};
use super::{otlp, pyroscope};
use crate::network::{DeliveryTotals, Outbox};

/// How long the end of a recording waits for the servers to take what is left.
const FINAL_TIMEOUT: Duration = Duration::from_secs(5);

/// A handle that the output sends through, and that the recording reads the totals from.
#[derive(Clone)]
pub struct Delivery {
    options: Arc<PushOptions>,
    /// One for each of the options' servers.
    outboxes: Vec<Outbox>,
}

impl Delivery {
    pub fn start(options: PushOptions) -> io::Result<Delivery> {
        let outboxes =
            options.servers.iter().map(|_| Outbox::start(options.headers.clone())).collect::<Result<_, _>>()?;
        Ok(Delivery { options: Arc::new(options), outboxes })
    }

    pub(super) fn interval(&self) -> Duration {
        self.options.interval
    }

    pub(super) fn send(&self, interval: &Interval) {
        if interval.processes.is_empty() {
            return;
        }
        let PushOptions { servers, host, labels, .. } = &*self.options;
        for (server, outbox) in servers.iter().zip(&self.outboxes) {
            let posts = match server.protocol {
                Protocol::Otlp => otlp::post(interval, &server.endpoint, host, labels).map(|post| vec![post]),
                Protocol::Pyroscope => pyroscope::posts(interval, &server.endpoint, host, labels),
            };
            for post in posts.expect("writing to memory cannot fail") {
                outbox.add(post);
            }
        }
    }

    pub fn totals(&self) -> Vec<(&Server, DeliveryTotals)> {
        self.options.servers.iter().zip(self.outboxes.iter().map(Outbox::totals)).collect()
    }

    /// Sends what is left, to all servers at once, and waits a little for them.
    pub fn finish(&self) {
        let deadline = Instant::now() + FINAL_TIMEOUT;
        for outbox in &self.outboxes {
            outbox.close();
        }
        for outbox in &self.outboxes {
            outbox.wait_until(deadline);
        }
    }
}
