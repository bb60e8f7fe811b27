//! Names JIT frames after their samples, when a runtime is too slow to answer for the samples to wait.
//!
//! Each such frame gets a made-up address of its own at once, and its symbol when the name has come.

use super::placement::{Arena, Slot};
use super::trace_writer::TraceWriter;
use crate::model::{DOTNET_CODE_MAPPING, LATE_NAMES_MAPPING};
use crate::nettrace::writer::ThreadIndex;
use crate::stacks::LateName;

/// The addresses of one process that still lack their symbols.
#[derive(Default)]
pub struct LateNames {
    arena: Arena,
    waiting: Vec<(Slot, LateName)>,
}

impl LateNames {
    pub fn reserve(&mut self, late: &LateName, thread: ThreadIndex, trace: &mut TraceWriter) -> u64 {
        // The mapping is written now, before the method's assembly is known.
        let module = if late.fallback.0 == DOTNET_CODE_MAPPING { LATE_NAMES_MAPPING } else { late.fallback.0 };
        let slot = self.arena.take_slot(module, thread, trace);
        self.waiting.push((slot, late.clone()));
        slot.address
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn write(&mut self, last_chance: bool, thread: ThreadIndex, trace: &mut TraceWriter) {
        for (slot, late) in self.waiting.extract_if(.., |(_, late)| last_chance || late.is_settled()) {
            slot.write_symbol(late.get().map_or(late.fallback.1, |method| &method.name), thread, trace);
        }
    }
}
