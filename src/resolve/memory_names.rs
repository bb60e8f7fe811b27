//! Keeps a process's map of code filled from its runtime's memory, as samples come to need it.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::sites::Sites;
use crate::binary::DebugSearch;
use crate::binary::managed::open_pdbs;
use crate::dotnet::memory::{CodeReader, Lookup, NamedCode};
use crate::model::{JitMethod, Memory, MethodLines, NamesNote, Timestamp};
use crate::process::CodeMap;
use crate::sys::clock;
use crate::unwind::rules::{JitUnwind, MAX_UNWIND_INFO_BYTES};

const MAX_METHODS_WITH_LINES: usize = 4096;

/// An answer that holds only for the samples up to the moment when it was read.
struct Expiry {
    time: Timestamp,
    range: Range<u64>,
    is_in_map: bool,
}

/// One process's reader, and the answers that it has given.
pub struct MemoryNames {
    reader: Box<CodeReader>,
    /// Oldest first.
    expiries: VecDeque<Expiry>,
    /// By the start of the method.
    lines: FxHashMap<u64, Option<MethodLines>>,
    pub problems: Vec<NamesNote>,
}

impl MemoryNames {
    pub fn new(reader: Box<CodeReader>) -> MemoryNames {
        MemoryNames { reader, expiries: VecDeque::new(), lines: FxHashMap::default(), problems: Vec::new() }
    }

    /// Adds the method that was at `address` at `time`, and returns whether there is certainly none to wait for.
    /// Unless the runtime `announces` what it frees, a method that can be freed is soon forgotten again.
    pub fn look_up(
        &mut self,
        address: u64,
        time: Timestamp,
        announces: bool,
        code: &mut CodeMap,
        sites: &mut Sites,
    ) -> bool {
        let before = clock::now();
        match self.reader.look_up(address, time, clock::now) {
            Lookup::Method(NamedCode { method, module_path, can_be_freed }) => {
                let module = method.module_id;
                if can_be_freed && !announces {
                    let range = method.start..method.start + u64::from(method.size);
                    self.expiries.push_back(Expiry { time: before, range, is_in_map: true });
                }
                if code.module_path(module) != Some(&module_path) {
                    code.load_module(module, module, module_path);
                    code.load_assembly(module, can_be_freed && !method.is_dynamic);
                }
                sites.forget(code.load_method(method, time));
                true
            }
            Lookup::TooNew(range) => {
                self.expiries.push_back(Expiry { time: clock::now(), range, is_in_map: false });
                false
            }
            Lookup::Stub => true,
            Lookup::Unknown => false,
        }
    }

    /// Forgets the answers that do not hold for a sample at `time`.
    #[inline]
    pub fn expire(&mut self, time: Timestamp, code: &mut CodeMap, sites: &mut Sites) {
        while self.expiries.front().is_some_and(|oldest| oldest.time < time)
            && let Some(Expiry { range, is_in_map, .. }) = self.expiries.pop_front()
        {
            if is_in_map {
                code.unload_method(range.start);
            }
            sites.forget([range]);
        }
    }

    /// A method's event does not say where its module is, if that was loaded before the recording.
    pub fn complete_module(&self, id: u64, code: &mut CodeMap) {
        if code.module_path(id).is_none()
            && let Some(path) = self.reader.lasting_module_path(id)
        {
            code.load_module(id, id, path);
        }
    }

    pub fn precompiled_unwind(&mut self, method: &JitMethod, memory: &dyn Memory) -> Option<JitUnwind> {
        let unwind_info = self.reader.precompiled_unwind_info(method, MAX_UNWIND_INFO_BYTES)?;
        JitUnwind::of_function(memory, method.start, method.size, &unwind_info)
    }

    /// The method's name with its source line at `address`. `search` starts from the method's assembly.
    pub fn line(&mut self, method: &JitMethod, address: u64, search: &DebugSearch) -> Option<String> {
        if self.lines.len() >= MAX_METHODS_WITH_LINES {
            self.lines.clear();
        }
        let lines = self.lines.entry(method.start).or_insert_with(|| {
            self.reader.lines(method, &|name| open_pdbs(name, search)).unwrap_or_else(|problem| {
                self.problems
                    .push(NamesNote::NoLines { path: search.path.as_str().into(), problem: problem.to_string() });
                None
            })
        });
        lines.as_ref()?.label(method, address)
    }

    /// For a method that has been freed.
    pub fn forget_lines(&mut self, start: u64) {
        self.lines.remove(&start);
    }
}
