//! Decides what is dropped while the pipeline is behind, and what is to blame for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashSet;

use super::budgets::Budgets;
use crate::model::{Bottleneck, Loss, Pid, Timestamp};
use crate::pipeline::Gauges;
use crate::record::{Record, RecordKind, RuntimeChange};

/// A first scan or a rundown is a burst of facts that the pipeline soon clears. Only the disk keeps them for long.
const FACT_BURST_FACTOR: usize = 8;

/// Keeps the backlog within its budgets.
pub struct Shedding {
    gauges: Arc<Gauges>,
    budgets: Budgets,
    /// The backlog that is there now built up while the pipeline waited for the disk.
    is_disk_to_blame: bool,
}

impl Shedding {
    pub fn new(gauges: Arc<Gauges>, budgets: Budgets) -> Shedding {
        Shedding { gauges, budgets, is_disk_to_blame: false }
    }

    pub fn sheds_samples(&self) -> bool {
        self.gauges.sample_backlog.load(Relaxed) > self.budgets.samples
    }

    pub fn sheds_facts(&self) -> bool {
        let factor = if self.is_disk_to_blame { 1 } else { FACT_BURST_FACTOR };
        self.gauges.fact_backlog.load(Relaxed) > factor * self.budgets.facts
    }

    /// Drops the events and names that are over budget, counts them, and gives every such loss its cause.
    pub fn apply(&mut self, records: &mut Vec<Record>, now: Timestamp) {
        let mut event_room = self.budgets.events.saturating_sub(self.gauges.event_backlog.load(Relaxed));
        let is_behind = event_room == 0 || self.sheds_samples() || self.sheds_facts();
        let was_disk_to_blame = self.is_disk_to_blame;
        self.is_disk_to_blame = self.gauges.is_disk_behind.load(Relaxed) || was_disk_to_blame && is_behind;
        let sheds_names = self.sheds_facts();
        let mut shed_events = 0;
        let mut shed_names = 0;
        let mut cut_streams = FxHashSet::default();
        records.retain_mut(|record| match &mut record.body {
            RecordKind::Event(_) | RecordKind::PackedEvent(_) if event_room == 0 => {
                shed_events += 1;
                false
            }
            RecordKind::Event(_) | RecordKind::PackedEvent(_) => {
                event_room = event_room.saturating_sub(record.size());
                true
            }
            RecordKind::Runtime(change @ (RuntimeChange::MethodLoaded(_) | RuntimeChange::MethodUnloaded { .. }))
                if sheds_names =>
            {
                shed_names += 1;
                // From the first of them on, an address may hold another method than the one that is known.
                *change = RuntimeChange::StreamCut;
                cut_streams.insert(record.pid)
            }
            _ => true,
        });
        for (loss, count) in [(Loss::EventsShed, shed_events), (Loss::NamesShed, shed_names)] {
            if count > 0 {
                records.push(Record::about(Pid(0), now, RecordKind::Lost(loss, count)));
            }
        }
        if was_disk_to_blame || self.is_disk_to_blame {
            blame(records, Bottleneck::Disk);
        } else if self.budgets.is_shortened() {
            blame(records, Bottleneck::MemoryLimit);
        }
    }
}

fn blame(records: &mut [Record], bottleneck: Bottleneck) {
    for record in records {
        if let RecordKind::Lost(loss, _) = &mut record.body {
            *loss = loss.blamed_on(bottleneck);
        }
    }
}
