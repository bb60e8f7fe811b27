//! The runtime's map from addresses to sections of code.
//!
//! It has five levels, each indexed by one byte of the address, and ends in lists of the sections' fragments.

use std::collections::BTreeSet;
use std::ops::Range;

use super::error::{Result, ensure};
use super::handles::Module;
use super::read::ReadExt;
use super::runtime::Runtime;

const WHAT: &str = "map of code";
const LEVEL_SHIFTS: [u32; 5] = [49, 41, 33, 25, 17];
const LEVEL_ENTRIES: usize = 256;
/// The low bit of a link marks collectible code.
const LINK_MASK: u64 = !1;
const MAX_FRAGMENTS_IN_LIST: usize = 256;
/// The bytes that one entry of the last level covers.
pub(super) const SPAN_BYTES: u64 = 1 << LEVEL_SHIFTS[LEVEL_SHIFTS.len() - 1];
/// Each last level covers 32 MiB.
const MAX_LEVELS: usize = 1 << 10;
const MAX_FRAGMENTS: usize = 1 << 16;

const COLLECTIBLE: u32 = 1;
const CODE_HEAP: u32 = 2;
const STUB_LIST: u32 = 4;

/// A range of addresses that holds one kind of code.
pub struct Section {
    pub range: Range<u64>,
    pub kind: SectionKind,
    pub can_be_freed: bool,
}

/// What a section holds.
#[derive(Clone, Copy)]
pub enum SectionKind {
    /// The output of the JIT, with the address of the heap's record.
    Compiled(u64),
    Precompiled(Module),
    Stubs,
}

impl Runtime {
    /// The first fragment of a section in the span that holds this address.
    pub(super) fn first_fragment(&self, address: u64) -> Result<Option<u64>> {
        let mut link = self.global("ExecutionManagerCodeRangeMapAddress")?;
        for shift in LEVEL_SHIFTS {
            link = self.u64(link.wrapping_add(8 * (address >> shift & 0xff)))? & LINK_MASK;
            if link == 0 {
                return Ok(None);
            }
        }
        Ok(Some(link))
    }

    pub(super) fn section_at(&self, address: u64) -> Result<Option<Section>> {
        let Some(mut link) = self.first_fragment(address)? else { return Ok(None) };
        for _ in 0..MAX_FRAGMENTS_IN_LIST {
            let field = |field| self.pointer_in(link, "RangeSectionFragment", field);
            if (field("RangeBegin")?..field("RangeEndOpen")?).contains(&address) {
                let section = self.section(field("RangeSection")?)?;
                ensure(section.range.contains(&address), WHAT)?;
                return Ok(Some(section));
            }
            link = field("Next")? & LINK_MASK;
            if link == 0 {
                break;
            }
        }
        Ok(None)
    }

    /// Every section, by address. One that is being freed may be left out.
    pub(super) fn sections(&self) -> Result<Vec<Section>> {
        let mut links = vec![self.global("ExecutionManagerCodeRangeMapAddress")?];
        for _ in LEVEL_SHIFTS {
            ensure(links.len() <= MAX_LEVELS, WHAT)?;
            let levels = links.iter().map(|&level| self.words(level, LEVEL_ENTRIES)).collect::<Result<Vec<_>>>()?;
            links = levels.into_iter().flatten().map(|link| link & LINK_MASK).filter(|&link| link != 0).collect();
        }
        let mut records = BTreeSet::new();
        for _ in 0..MAX_FRAGMENTS {
            let Some(fragment) = links.pop() else { break };
            let field = |field| self.pointer_in(fragment, "RangeSectionFragment", field);
            if let (Ok(record), Ok(next)) = (field("RangeSection"), field("Next")) {
                records.insert(record);
                if next & LINK_MASK != 0 {
                    links.push(next & LINK_MASK);
                }
            }
        }
        let mut sections: Vec<Section> = records.iter().filter_map(|&record| self.section(record).ok()).collect();
        ensure(records.is_empty() || !sections.is_empty(), WHAT)?;
        sections.sort_by_key(|section| section.range.start);
        Ok(sections)
    }

    fn section(&self, record: u64) -> Result<Section> {
        let field = |field| self.pointer_in(record, "RangeSection", field);
        let range = field("RangeBegin")?..field("RangeEndOpen")?;
        ensure(range.start < range.end && range.end < 1 << 57, WHAT)?;
        let flags = self.u32_in(record, "RangeSection", "Flags")?;
        let kind = if flags & STUB_LIST != 0 {
            SectionKind::Stubs
        } else if flags & CODE_HEAP != 0 {
            SectionKind::Compiled(field("HeapList")?)
        } else {
            SectionKind::Precompiled(Module(field("R2RModule")?))
        };
        Ok(Section { range, kind, can_be_freed: flags & COLLECTIBLE != 0 })
    }
}
