//! Finds the compiled method around an address, and lists those of a code heap.
//!
//! A heap's nibble map has four bits for each 32 bytes, which say where in them a method starts. The word before a
//! method points to its header.

use std::ops::Range;

use super::code_map::{Section, SectionKind};
use super::error::{ReadError, Result, ensure};
use super::handles::{CompiledMethod, MethodDesc, Module};
use super::read::ReadExt;
use super::runtime::Runtime;
use crate::binary::managed::{FUNCTION_WORDS, RuntimeFunction};

const HEADER: &str = "header of compiled code";
/// The code that one word of a nibble map covers.
const WORD_SPAN: u64 = 256;
const MAX_METHOD_BYTES: u64 = 4 << 20;
const MAX_HEAP_BYTES: u64 = 1 << 32;
const MAX_FUNCLETS: u32 = 4096;
/// In place of a header, a block of stubs has a number up to this.
const LAST_STUB_KIND: u64 = 15;
/// A heap's functions count from an address this close to its start.
const MAX_BASE_DISTANCE: u64 = 64 << 10;

/// What a runtime has at an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Method(CompiledMethod),
    /// A ReadyToRun image, laid out by section from `base`.
    Precompiled {
        module: Module,
        base: u64,
    },
    Stub,
}

/// Memory that the JIT writes methods into.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodeHeap {
    pub used: Range<u64>,
    pub can_be_freed: bool,
    map_base: u64,
    map: u64,
}

impl Runtime {
    /// What is there now. `None` outside the runtime's code, and between methods.
    pub fn code_at(&self, address: u64) -> Result<Option<Code>> {
        let Some(section) = self.section_at(address)? else { return Ok(None) };
        let heap = match section.kind {
            SectionKind::Stubs => return Ok(Some(Code::Stub)),
            SectionKind::Precompiled(module) => {
                return Ok(Some(Code::Precompiled { module, base: section.range.start }));
            }
            SectionKind::Compiled(_) => self.code_heap(&section)?,
        };
        let Some(start) = self.start_before(&heap, address)? else { return Ok(None) };
        Ok(match self.compiled_at(&heap, start)? {
            Some(code) => (address - start < code.size.into()).then_some(Code::Method(code)),
            None => Some(Code::Stub),
        })
    }

    /// Every code heap, by address.
    pub fn code_heaps(&self) -> Result<Vec<CodeHeap>> {
        Ok(self.sections()?.iter().filter_map(|section| self.code_heap(section).ok()).collect())
    }

    pub(super) fn code_heap(&self, section: &Section) -> Result<CodeHeap> {
        const WHAT: &str = "record of a code heap";
        let SectionKind::Compiled(record) = section.kind else { return Err(ReadError::Invalid(WHAT)) };
        let field = |field| self.pointer_in(record, "CodeHeapListNode", field);
        let map_base = field("MapBase")?;
        let used = field("StartAddress")?..field("EndAddress")?;
        let is_near = map_base.abs_diff(section.range.start) < MAX_BASE_DISTANCE;
        let is_in_order = [map_base, used.start, used.end, section.range.end].is_sorted();
        ensure(is_near && is_in_order && section.range.end - map_base <= MAX_HEAP_BYTES, WHAT)?;
        Ok(CodeHeap { used, can_be_freed: section.can_be_freed, map_base, map: field("HeaderMap")? })
    }

    /// The starts of the methods and blocks of stubs in a part of a heap, in order.
    pub fn code_starts(&self, heap: &CodeHeap, range: Range<u64>) -> Result<Vec<u64>> {
        let first = range.start.saturating_sub(heap.map_base) / WORD_SPAN;
        let end = range.end.saturating_sub(heap.map_base).div_ceil(WORD_SPAN);
        let words = self.u32s(heap.map.wrapping_add(4 * first), end.saturating_sub(first) as usize)?;
        let offsets = words.into_iter().zip(first..).flat_map(|(word, index)| starts_in(word, index));
        let mut starts: Vec<u64> = offsets.map(|it| heap.map_base + it).filter(|it| range.contains(it)).collect();
        starts.dedup();
        Ok(starts)
    }

    fn start_before(&self, heap: &CodeHeap, address: u64) -> Result<Option<u64>> {
        let Some(offset) = address.checked_sub(heap.map_base) else { return Ok(None) };
        for index in (offset.saturating_sub(MAX_METHOD_BYTES) / WORD_SPAN..=offset / WORD_SPAN).rev() {
            let word = self.u32(heap.map.wrapping_add(4 * index))?;
            if let Some(start) = starts_in(word, index).filter(|&start| start <= offset).last() {
                return Ok(Some(heap.map_base + start));
            }
        }
        Ok(None)
    }

    /// The method at one of a heap's starts, or `None` for stubs. It fails while the JIT is still writing it.
    pub fn compiled_at(&self, heap: &CodeHeap, start: u64) -> Result<Option<CompiledMethod>> {
        let header = self.u64(start.wrapping_sub(8))?;
        ensure(header != 0, HEADER)?;
        if header <= LAST_STUB_KIND {
            return Ok(None);
        }
        let count = self.u32_in(header, "RealCodeHeader", "NumUnwindInfos")?;
        ensure((1..=MAX_FUNCLETS).contains(&count), HEADER)?;
        let table = self.address_in(header, "RealCodeHeader", "UnwindInfos")?;
        let entries = self.u32s(table, count as usize * FUNCTION_WORDS)?;
        // The first entry is the main body, and the last is the funclet that ends the method.
        let base = start.wrapping_sub(entries[0].into());
        ensure(base.abs_diff(heap.map_base) < MAX_BASE_DISTANCE, HEADER)?;
        let word_at = |offset: u32| self.u32(base.wrapping_add(offset.into())).ok();
        let last = RuntimeFunction::decode(&entries[entries.len() - FUNCTION_WORDS..], word_at);
        let size = last.and_then(|last| last.range.end.checked_sub(entries[0]));
        let size =
            size.filter(|&size| (1..=MAX_METHOD_BYTES).contains(&size.into())).ok_or(ReadError::Invalid(HEADER))?;
        let method = MethodDesc(self.pointer_in(header, "RealCodeHeader", "MethodDesc")?);
        Ok(Some(CompiledMethod { start, size, method, header, can_be_freed: heap.can_be_freed }))
    }
}

/// The starts that one word of a nibble map gives, in order, as offsets from the map's base.
fn starts_in(word: u32, index: u64) -> impl Iterator<Item = u64> {
    // From .NET 10 on, a word that lies wholly inside a method holds that method's start.
    let pointer = (word & 15 > 8).then(|| u64::from(word & !15) + 4 * u64::from((word & 15) - 9));
    let nibbles = if pointer.is_some() { 0 } else { word };
    let marked = (0..8).filter_map(move |bucket: u64| {
        let position = u64::from(nibbles >> (28 - 4 * bucket) & 15).checked_sub(1)?;
        Some(index * WORD_SPAN + 32 * bucket + 4 * position)
    });
    pointer.into_iter().chain(marked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_marks_starts_or_points_at_one() {
        assert_eq!(Vec::from_iter(starts_in(0x1005_0008, 2)), [512, 512 + 96 + 16, 512 + 224 + 28]);
        assert_eq!(Vec::from_iter(starts_in(0x0000_123b, 99)), [0x1238]);
        assert_eq!(starts_in(0, 5).count(), 0);
    }
}
