//! Names JIT frames after their samples, when a runtime is too slow to answer for the samples to wait.
//!
//! Each such address gets a made-up one of its own at once, and its symbol when the rundown has come.

use rustc_hash::FxHashMap;

use crate::model::{FileOffset, Timestamp};
use crate::nettrace::vocabulary::{LATE_NAMES_MAPPING, UNNAMED_DOTNET_CODE};
use crate::nettrace::writer::ThreadIndex;
use crate::output::file::trace_writer::TraceWriter;
use crate::process::CodeMap;

const MAX_ADDRESSES: u64 = 1 << 16;
const SLOT_SIZE: u64 = 2;

#[derive(Default)]
pub struct LateNames {
    /// The id and the start of the made-up mapping.
    mapping: Option<(u64, u64)>,
    /// By real address: the made-up one, and when it was first seen.
    slots: FxHashMap<u64, (u64, Timestamp)>,
}

impl LateNames {
    /// Returns `None` when there are too many.
    pub fn reserve(&mut self, address: u64, thread: ThreadIndex, trace: &mut TraceWriter) -> Option<u64> {
        let (_, start) = *self.mapping.get_or_insert_with(|| {
            let start = trace.reserve_addresses(MAX_ADDRESSES * SLOT_SIZE);
            let range = start..start + MAX_ADDRESSES * SLOT_SIZE;
            (trace.write_mapping(thread, range, FileOffset(0), LATE_NAMES_MAPPING, None), start)
        });
        let count = self.slots.len() as u64;
        (count < MAX_ADDRESSES).then(|| self.slots.entry(address).or_insert((start + count * SLOT_SIZE, trace.now)).0)
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn write(self, code: &CodeMap, thread: ThreadIndex, trace: &mut TraceWriter) {
        let Some((mapping, _)) = self.mapping else { return };
        for (address, (slot, seen)) in self.slots {
            // A collectible method, or one that was loaded later, may have taken the place of the code that ran.
            let method = code.method(address).filter(|it| !code.is_collectible(&it.method) && it.loaded <= seen);
            let name = method.map_or(UNNAMED_DOTNET_CODE, |it| &it.method.name);
            trace.write_symbol(thread, mapping, slot..slot + SLOT_SIZE, name);
        }
    }
}
