//! Puts a stream's events in time order.
//!
//! A runtime writes its threads' events in runs. They are held until a sorted event or a sequence
//! point shows that nothing older can follow. A stream that is sorted throughout is never copied.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::model::{Activity, EventSchema};
use crate::nettrace::reader::Event;

/// A runtime writes a sequence point after every 10 MB of events.
const MAX_HELD_BYTES: usize = 128 << 20;

/// An event that waits for its turn.
struct Held {
    schema: Arc<EventSchema>,
    schema_index: usize,
    pid: u32,
    tid: u32,
    thread_name: Box<str>,
    capture_thread: u64,
    cpu: u32,
    stack: Rc<[u64]>,
    stack_key: usize,
    activity: Activity,
    payload: Box<[u8]>,
}

/// The events that an older one may still follow.
#[derive(Default)]
pub struct TimeOrder {
    /// By time, then by arrival.
    held: BTreeMap<(u64, u64), Held>,
    held_bytes: usize,
    arrivals: u64,
    stacks: Vec<Option<Rc<[u64]>>>,
}

impl TimeOrder {
    #[inline]
    pub fn push(&mut self, event: &Event<'_>, visit: &mut impl FnMut(&Event<'_>)) {
        if event.is_sorted {
            if !self.held.is_empty() {
                self.release(event.ticks, visit);
            }
            return visit(event);
        }
        self.hold(event);
        if self.held_bytes > MAX_HELD_BYTES {
            self.release(u64::MAX, visit);
        }
    }

    /// For a sequence point, or the end.
    pub fn flush(&mut self, visit: &mut impl FnMut(&Event<'_>)) {
        self.release(u64::MAX, visit);
        self.stacks.clear();
    }

    fn hold(&mut self, event: &Event<'_>) {
        if self.stacks.len() <= event.stack_key {
            self.stacks.resize(event.stack_key + 1, None);
        }
        let held = Held {
            schema: event.schema.clone(),
            schema_index: event.schema_index,
            pid: event.pid,
            tid: event.tid,
            thread_name: event.thread_name.into(),
            capture_thread: event.capture_thread,
            cpu: event.cpu,
            stack: self.stacks[event.stack_key].get_or_insert_with(|| event.stack.into()).clone(),
            stack_key: event.stack_key,
            activity: event.activity,
            payload: event.payload.into(),
        };
        self.held_bytes += held.size();
        self.arrivals += 1;
        self.held.insert((event.ticks, self.arrivals), held);
    }

    fn release(&mut self, until: u64, visit: &mut impl FnMut(&Event<'_>)) {
        while let Some(entry) = self.held.first_entry().filter(|entry| entry.key().0 <= until) {
            let ((ticks, _), held) = entry.remove_entry();
            self.held_bytes -= held.size();
            visit(&Event {
                schema: &held.schema,
                schema_index: held.schema_index,
                ticks,
                pid: held.pid,
                tid: held.tid,
                thread_name: &held.thread_name,
                capture_thread: held.capture_thread,
                cpu: held.cpu,
                stack: &held.stack,
                stack_key: held.stack_key,
                activity: held.activity,
                is_sorted: true,
                payload: &held.payload,
            });
        }
    }
}

impl Held {
    fn size(&self) -> usize {
        2 * size_of::<Held>() + self.payload.len() + self.thread_name.len()
    }
}
