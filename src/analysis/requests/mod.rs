//! Follows each web request across its threads and awaits, and sums them by route.
//!
//! Every request is counted and timed. Those that began and ended while the runtime reported its tasks are also
//! *followed*: their time is split into parts. Memory grows with the routes and the open requests alone.

mod follower;
mod latencies;
mod parts;
mod routes;
mod split;
mod totals;

use std::ops::Range;

use rustc_hash::FxHashMap;

use self::follower::{Follower, Measure};
pub use self::parts::PartKind;
use self::parts::{Place, Places};
pub use self::split::SLOW;
use self::totals::Totals;
pub use self::totals::{Example, Requests, Route};
use super::origin::Origin;
use super::stack_facts::NamedStacks;
use super::stack_table::StackId;
use crate::dotnet::request_events::RequestEvent;
use crate::model::EventSchema;
use crate::nettrace::reader::Event;

/// What the tracker needs of the events of one type.
pub enum Interest {
    None,
    Event,
    EventWithStack,
}

/// The requests of all processes, as far as the trace has been read.
#[derive(Default)]
pub struct Tracker {
    /// By process.
    followers: FxHashMap<usize, Follower>,
    places: Places,
    totals: Totals,
}

impl Tracker {
    pub fn interest(schema: &EventSchema) -> Interest {
        match RequestEvent::accepts(schema) {
            true if RequestEvent::needs_stack(schema) => Interest::EventWithStack,
            true => Interest::Event,
            false => Interest::None,
        }
    }

    /// Returns whether a request has ended.
    pub fn event(&mut self, origin: Origin, event: &Event<'_>, stack: StackId, is_chosen: bool) -> bool {
        let Some(parsed) = RequestEvent::parse(event.schema, event.payload) else { return false };
        let follower = self.followers.entry(origin.process).or_default();
        match parsed {
            RequestEvent::Template(template) => self.totals.add_template(origin.process, template),
            RequestEvent::Started(number) => {
                self.totals.note_start(origin);
                follower.start(origin, number, event.payload);
            }
            RequestEvent::Finished(number, outcome) => {
                let open = follower.finish(origin, number);
                if is_chosen {
                    self.totals.add(origin, event.payload, outcome, open);
                }
                return true;
            }
            step => follower.step(origin, step, stack, &mut self.places),
        }
        false
    }

    /// Some of the process's events may be missing, so its open requests may have ended unseen.
    pub fn interrupt(&mut self, process: usize) {
        self.followers.remove(&process);
    }

    /// The same, where events were lost and nothing tells whose.
    pub fn interrupt_all(&mut self) {
        self.followers.clear();
    }

    pub fn sample(&mut self, origin: Origin, stack: StackId, period: u64, is_collecting: bool) {
        let kind = if is_collecting { PartKind::Gc } else { PartKind::Cpu };
        if let Some(follower) = self.followers.get_mut(&origin.process) {
            follower.charge_thread(origin.thread, kind, stack, Measure::Sample { period }, &mut self.places);
        }
    }

    /// The row stands for `count` waits like this one.
    pub fn wait(&mut self, origin: Origin, stack: StackId, span: Range<u64>, count: u64, is_for_gc: bool) {
        let kind = if is_for_gc { PartKind::Gc } else { PartKind::Blocked };
        if let Some(follower) = self.followers.get_mut(&origin.process) {
            follower.charge_thread(origin.thread, kind, stack, Measure::Wait { span, count }, &mut self.places);
        }
    }

    /// `end` is the end of the chosen time.
    pub fn finish(self, stacks: &NamedStacks<'_>, end: u64) -> Requests {
        let code = self.places.code(stacks);
        let open = self
            .followers
            .into_iter()
            .flat_map(|(process, follower)| follower.into_open().map(move |open| (process, open)));
        self.totals.finish(open.collect(), end, &|place: Place| code[place.index()])
    }
}
