//! The entries of a table of functions, which the JIT and ReadyToRun write alike.

use std::ops::Range;

/// x86-64 has a start, an end and the unwind info. arm64 leaves the end to its unwind info.
pub const FUNCTION_WORDS: usize = if cfg!(target_arch = "aarch64") { 2 } else { 3 };

/// A method's main body, or one of its funclets. Addresses count from the base of an image or a code heap.
#[derive(Debug, PartialEq, Eq)]
pub struct RuntimeFunction {
    pub range: Range<u32>,
    pub unwind_info: UnwindInfo,
}

/// Where a function's unwind info is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnwindInfo {
    At(u32),
    /// On arm64 that of a simple function can be the entry's second word itself.
    Packed(u32),
}

impl RuntimeFunction {
    /// `word_at` reads the word at an address.
    pub fn decode(entry: &[u32], word_at: impl FnOnce(u32) -> Option<u32>) -> Option<RuntimeFunction> {
        let (start, size, unwind_info) = match *entry {
            [start, end, info] => (start, end.checked_sub(start)?, UnwindInfo::At(info)),
            [start, info] if info & 3 == 0 => (start, 4 * (word_at(info)? & 0x3_ffff), UnwindInfo::At(info)),
            [start, packed] => (start, 4 * (packed >> 2 & 0x7ff), UnwindInfo::Packed(packed)),
            _ => return None,
        };
        Some(RuntimeFunction { range: start..start.checked_add(size)?, unwind_info })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_architecture_gives_a_function_its_end() {
        let decode = |entry: &[u32]| RuntimeFunction::decode(entry, |at| (at == 0x900).then_some(0x0840_0013));
        let function = |range, unwind_info| Some(RuntimeFunction { range, unwind_info });
        assert_eq!(decode(&[0x100, 0x14c, 0x900]), function(0x100..0x14c, UnwindInfo::At(0x900)));
        assert_eq!(decode(&[0x100, 0x900]), function(0x100..0x14c, UnwindInfo::At(0x900)));
        assert_eq!(decode(&[0x100, 0x00e0_004d]), function(0x100..0x14c, UnwindInfo::Packed(0x00e0_004d)));
        assert_eq!([decode(&[0x100, 0x904]), decode(&[0x100, 0xff, 0x900])], [None, None]);
    }
}
