//! Acts on what a runtime's session for Meters says about itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::command::RuntimeCommand;
use super::link::Link;
use super::shared::Shared;
use crate::dotnet::Provider;
use crate::dotnet::counter_events::tagged_instrument;
use crate::dotnet::meter_session::MeterNews;
use crate::model::{Cause, EventSchema, Missing};
use crate::nettrace::reader;

/// A runtime reports 1,000 series at most.
const MOST_ANNOUNCEMENTS: usize = 1000;
const LARGEST_ANNOUNCEMENT: usize = 4096;

/// The schema and the payload of an event that gives an instrument's tags.
type Announcement = (Arc<EventSchema>, Vec<u8>);

/// Watches the events of one session.
pub struct MeterWatch {
    client_id: String,
    /// By instrument, the events that gave tags which its values do not repeat.
    announcements: BTreeMap<u64, Announcement>,
}

impl MeterWatch {
    pub fn new(providers: &[Provider]) -> MeterWatch {
        let client_id = providers.iter().find_map(Provider::meter_client_id).unwrap_or_default().to_owned();
        MeterWatch { client_id, announcements: BTreeMap::new() }
    }

    /// Returns the events to put before this one. Tags are repeated in each interval, so that any part of a recording
    /// can tell its series apart.
    pub fn observe(&mut self, event: &reader::Event<'_>, shared: &Shared, link: &Link) -> Vec<Announcement> {
        match MeterNews::parse(event.schema, event.payload, &self.client_id) {
            Some(MeterNews::Announced(meter)) => {
                if shared.router.spare_sources.iter().any(|source| source.name == meter) {
                    link.heard_of_meter();
                }
                self.remember(event);
            }
            Some(MeterNews::IntervalEnded) => return self.announcements.values().cloned().collect(),
            Some(MeterNews::OtherSettings) => link.send(RuntimeCommand::JoinMeters),
            Some(MeterNews::Taken) => {
                shared.totals.miss(link, Missing::Meters, Cause::MetersTaken);
                link.send(RuntimeCommand::ReplaceSilentMeters);
            }
            Some(MeterNews::ValuesMissing(cause)) => shared.totals.miss(link, Missing::SomeMeterValues, cause),
            None => {}
        }
        Vec::new()
    }

    fn remember(&mut self, event: &reader::Event<'_>) {
        let has_room = self.announcements.len() < MOST_ANNOUNCEMENTS && event.payload.len() <= LARGEST_ANNOUNCEMENT;
        if let Some(instrument) = tagged_instrument(event.schema, event.payload).filter(|_| has_room) {
            self.announcements.insert(instrument, (event.schema.clone(), event.payload.to_vec()));
        }
    }
}
