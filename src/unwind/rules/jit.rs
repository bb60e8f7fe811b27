//! Exact rules for JIT code, from the unwind info that the runtime keeps for its own stack walks.
//!
//! The word before a method's code points to its `RealCodeHeader`: three pointers, the `MethodDesc`, a count, and
//! one `RUNTIME_FUNCTION` for the main body and each funclet. That is private to the runtime, so it is believed only
//! if it agrees with the method's event.

use std::ops::Range;

use super::bytes::read_array;
use super::cpu::{self, Function, MAX_UNWIND_INFO_BYTES};
use super::step::Position;
use crate::model::{FrameRule, JitMethod, Memory, arch};

const METHOD_DESC_OFFSET: u64 = 24;
const COUNT_OFFSET: u64 = 32;
const FUNCTIONS_OFFSET: u64 = 36;
const MAX_FUNCTIONS: usize = 4096;
const MAX_CODE_BYTES: u32 = 4 << 20;

/// The main body, or one funclet.
struct Part {
    /// From the start of the method.
    range: Range<u32>,
    unwind_info: Box<[u8]>,
}

/// A copy of all that is needed to unwind one method, so it outlives the process.
pub struct JitUnwind {
    code: Box<[u8]>,
    parts: Box<[Part]>,
}

fn read_vec(memory: &dyn Memory, address: u64, len: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; len];
    (memory.read(address, &mut bytes) == len).then_some(bytes)
}

impl JitUnwind {
    pub fn read(memory: &dyn Memory, method: &JitMethod) -> Option<JitUnwind> {
        let header = u64::from_le_bytes(read_array(memory, method.start.checked_sub(8)?)?);
        let fields = read_array::<{ FUNCTIONS_OFFSET as usize }>(memory, header)?;
        let method_desc = u64::from_le_bytes(*fields[METHOD_DESC_OFFSET as usize..].first_chunk()?);
        let count = u32::from_le_bytes(*fields[COUNT_OFFSET as usize..].first_chunk()?) as usize;
        if method_desc != method.method_id || count > MAX_FUNCTIONS || method.size > MAX_CODE_BYTES {
            return None;
        }
        let table_bytes = 4 * arch::RUNTIME_FUNCTION_WORDS * count;
        let table = read_vec(memory, header.checked_add(FUNCTIONS_OFFSET)?, table_bytes)?;
        let entries = table.as_chunks::<4>().0.as_chunks().0.iter();
        let entries = entries.map(|entry: &[_; arch::RUNTIME_FUNCTION_WORDS]| entry.map(u32::from_le_bytes));
        // Entries count from the start of the code heap, and the first is the main body.
        let [first, ..] = entries.clone().next()?;
        let heap = method.start.checked_sub(first.into())?;
        let word_at = |offset: u32| read_array(memory, heap.checked_add(offset.into())?).map(u32::from_le_bytes);
        let parts = entries.map(|entry| {
            let function = arch::runtime_function(entry, word_at)?;
            let mut bytes = [0; MAX_UNWIND_INFO_BYTES];
            let len = memory.read(heap.checked_add(function.unwind_info.into())?, &mut bytes);
            let range = function.start.checked_sub(first)?..function.end.checked_sub(first)?;
            Some(Part { range, unwind_info: cpu::trim(bytes.get(..len)?)?.into() })
        });
        let parts = parts.collect::<Option<Box<[Part]>>>()?;
        // A dynamic method's memory may already hold its successor, even with the same `MethodDesc`.
        let fits = parts.last()?.range.end == method.size && parts.is_sorted_by_key(|part| part.range.start);
        fits.then_some(JitUnwind { code: read_vec(memory, method.start, method.size as usize)?.into(), parts })
    }

    /// For one precompiled function that lies in no file, and whose unwind info the caller has found.
    pub fn of_function(memory: &dyn Memory, start: u64, size: u32, unwind_info: &[u8]) -> Option<JitUnwind> {
        if size > MAX_CODE_BYTES {
            return None;
        }
        let part = Part { range: 0..size, unwind_info: cpu::trim(unwind_info)?.into() };
        Some(JitUnwind { code: read_vec(memory, start, size as usize)?.into(), parts: Box::new([part]) })
    }

    /// The rule at `offset` bytes into the method.
    pub fn rule(&self, offset: u32, position: Position) -> Option<FrameRule> {
        let inside = offset.checked_sub((position == Position::AfterCall).into())?;
        let index = self.parts.partition_point(|part| part.range.start <= inside).checked_sub(1)?;
        let part = Some(&self.parts[index]).filter(|part| part.range.contains(&inside))?;
        let function =
            Function { range: part.range.start.into()..part.range.end.into(), unwind_info: &part.unwind_info };
        function.rule(offset.into(), position, self.code.get(offset as usize..)?)
    }

    pub fn heap_bytes(&self) -> usize {
        self.code.len() + self.parts.iter().map(|part| size_of::<Part>() + part.unwind_info.len()).sum::<usize>()
    }
}
