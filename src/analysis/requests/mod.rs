//! Follows each web request across its threads and awaits.

use std::ops::Range;

use super::origin::Origin;
use super::stack_facts::NamedStacks;
use super::stack_table::StackId;
use crate::model::EventSchema;
use crate::nettrace::reader::Event;

pub enum Interest {
    None,
    Event,
    EventWithStack,
}

#[derive(Default)]
pub struct Tracker {}

#[derive(Default)]
pub struct Requests {}

impl Tracker {
    pub fn interest(_: &EventSchema) -> Interest {
        Interest::None
    }

    pub fn event(&mut self, _: Origin, _: &Event<'_>, _: StackId, _is_chosen: bool) -> u64 {
        0
    }

    pub fn sample(&mut self, _: Origin, _: StackId, _period: u64, _is_collecting: bool) {}

    pub fn wait(&mut self, _: Origin, _: StackId, _blocked: Range<u64>, _runnable: Range<u64>, _count: u64) {}

    pub fn finish(self, _: &NamedStacks<'_>, _end: u64) -> Requests {
        Requests {}
    }
}

impl Requests {
    pub fn first_start(&self, _process: usize) -> Option<u64> {
        None
    }
}
