//! Finds the objects of a captured heap that its roots reach, as a collection would.
//!
//! References are followed, and regions are not walked, so garbage and the gaps that a background collection leaves
//! cost nothing. The exception is a word on a stack, which may point into the middle of an object, or be stale.

use std::ops::Range;

use super::capture::{Capture, ThreadRoots};
use super::heap_copy::{HeapCopy, Position};
use super::objects::{Layout, Layouts, type_pointer};
use super::stack_roots::split_stack;
use super::statics::loader_module;
use crate::dotnet::memory::{MethodTable, Runtime};
use crate::gcdump::names;

/// The live objects of a heap.
pub struct LiveHeap {
    pub(super) heap: HeapCopy,
    pub(super) layouts: Layouts,
    /// A bit for each word of the copy, set where a live object starts.
    pub(super) marks: Vec<u64>,
    /// The objects that each kind of root holds, by the kind's name in a `.gcdump`.
    pub(super) roots: Vec<(&'static str, Vec<Position>)>,
    /// A key and its value, in order.
    pub(super) dependent: Vec<(Position, Position)>,
    pub objects: u64,
    pub references: u64,
    /// References that lead to no object. A whole and consistent capture has none.
    pub broken_references: u64,
}

impl LiveHeap {
    pub fn new(runtime: &Runtime, capture: Capture) -> LiveHeap {
        let Capture { heap, handles, awaiting_finalizers, thread_statics, threads } = capture;
        let mut live = LiveHeap {
            marks: vec![0; heap.words().len().div_ceil(64)],
            layouts: Layouts::new(runtime, &heap, &handles.long_weak),
            heap,
            roots: Vec::new(),
            dependent: Vec::new(),
            objects: 0,
            references: 0,
            broken_references: 0,
        };
        live.add_roots(runtime, names::STRONG_HANDLES, handles.strong);
        live.add_roots(runtime, names::PINNING_HANDLES, handles.pinned);
        live.add_roots(runtime, names::THREAD_STATICS, thread_statics);
        live.add_roots(runtime, names::FINALIZER_QUEUE, awaiting_finalizers);
        let frozen = live.frozen_objects(runtime);
        live.add_roots(runtime, names::FROZEN_OBJECTS, frozen);
        let waiting = live.add_dependents(runtime, handles.dependent);
        // A stale word can revive an object whose references a background collection has since freed.
        let broken_references = live.broken_references;
        let locals = live.locals(runtime, &threads);
        live.add_roots(runtime, names::LOCALS, locals);
        live.add_dependents(runtime, waiting);
        live.broken_references = broken_references;
        live.dependent.sort_unstable();
        live
    }

    /// The live object at an address.
    #[inline]
    pub(super) fn find(&self, address: u64) -> Option<Position> {
        self.heap.locate(address).map(|(position, _)| position).filter(|&position| self.is_marked(position))
    }

    /// A live object's layout, and the words from its start on.
    #[inline]
    pub(super) fn object(&self, position: Position) -> (&Layout, &[u64]) {
        let words = &self.heap.words()[position..];
        (&self.layouts.all[self.layouts.index_of(words[0])], words)
    }

    /// In order of address.
    pub(super) fn positions(&self) -> impl Iterator<Item = Position> {
        self.marks.iter().enumerate().flat_map(|(index, &bits)| {
            let remaining = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
            remaining.take_while(|&bits| bits != 0).map(move |bits| 64 * index + bits.trailing_zeros() as usize)
        })
    }

    #[inline]
    fn is_marked(&self, position: Position) -> bool {
        self.marks[position / 64] >> (position % 64) & 1 != 0
    }

    fn add_roots(&mut self, runtime: &Runtime, name: &'static str, addresses: Vec<u64>) {
        let addresses = addresses.into_iter().filter(|&address| address != 0);
        let mut positions: Vec<_> = addresses.filter_map(|address| self.mark_from(runtime, address)).collect();
        positions.sort_unstable();
        positions.dedup();
        self.roots.push((name, positions));
    }

    /// Marks the value of each live key, and returns the pairs whose keys are not live.
    fn add_dependents(&mut self, runtime: &Runtime, mut pairs: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
        loop {
            let count = pairs.len();
            pairs.retain(|&(key, value)| {
                let Some(key) = self.find(key) else { return true };
                if let Some(value) = self.mark_from(runtime, value) {
                    self.dependent.push((key, value));
                }
                false
            });
            if pairs.len() == count {
                return pairs;
            }
        }
    }

    /// Marks an object and all that it reaches.
    fn mark_from(&mut self, runtime: &Runtime, root: u64) -> Option<Position> {
        let mut pending = vec![root];
        while let Some(address) = pending.pop() {
            self.references += 1;
            let Some((position, region)) = self.heap.locate(address).filter(|_| address.is_multiple_of(8)) else {
                self.broken_references += 1;
                continue;
            };
            if self.is_marked(position) {
                continue;
            }
            let words = &self.heap.words()[position..region.end];
            let layout = self.layouts.learn(runtime, words).map(|index| &self.layouts.all[index]);
            let Some(layout) = layout.filter(|layout| !layout.is_free) else {
                self.broken_references += 1;
                continue;
            };
            self.marks[position / 64] |= 1 << (position % 64);
            self.objects += 1;
            layout.visit_references(words, |_, target| pending.push(target));
        }
        self.find(root)
    }

    fn frozen_objects(&mut self, runtime: &Runtime) -> Vec<u64> {
        let mut addresses = Vec::new();
        for (_, positions) in self.heap.regions().filter(|(region, _)| region.is_frozen) {
            self.layouts.walk(runtime, self.heap.words(), positions, |object| {
                addresses.push(self.heap.address_of(object.start));
                true
            });
        }
        addresses
    }

    /// Frames that only dispatch work need none of the application's objects, so a word there that has one is stale.
    fn locals(&mut self, runtime: &Runtime, threads: &[ThreadRoots]) -> Vec<u64> {
        let is_in_heap = |word| self.heap.locate(word).is_some();
        let split = |thread| Some((thread, split_stack(runtime, thread, &is_in_heap)?));
        let managed: Vec<_> = runtime.with_cached_pages(|| threads.iter().filter_map(split).collect());
        let mut locals = self.objects_seen_by(runtime, managed.iter().flat_map(|(_, stack)| stack.dispatch));
        let core_library = runtime.core_library().ok();
        locals.retain(|&object| {
            let table = self.heap.word_at(object).map(|word| MethodTable(type_pointer(word)));
            table.and_then(|table| loader_module(runtime, table).ok()) == core_library
        });
        let at_work = managed.iter().flat_map(|(thread, stack)| thread.registers.iter().chain(stack.work));
        locals.extend(self.objects_seen_by(runtime, at_work));
        locals
    }

    /// The objects that any of the words points into.
    fn objects_seen_by<'a>(&mut self, runtime: &Runtime, words: impl Iterator<Item = &'a u64>) -> Vec<u64> {
        let mut seen: Vec<(Position, Range<Position>)> = words.filter_map(|&word| self.heap.locate(word)).collect();
        seen.sort_unstable_by_key(|(position, _)| *position);
        let mut addresses = Vec::new();
        for in_region in seen.chunk_by(|a, b| a.1 == b.1) {
            let mut wanted = in_region.iter().map(|(position, _)| *position).peekable();
            self.layouts.walk(runtime, self.heap.words(), in_region[0].1.clone(), |object| {
                while let Some(position) = wanted.next_if(|&position| position < object.end) {
                    if position >= object.start {
                        addresses.push(self.heap.address_of(object.start));
                    }
                }
                wanted.peek().is_some()
            });
        }
        addresses
    }
}
