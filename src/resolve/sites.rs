//! What has been worked out for each code address of one process, until the code there changes.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::StackEnd;
use crate::stacks::FrameId;
use crate::unwind::rules::Position;
use crate::unwind::{Site, Step};

/// The answers for one site. Each is found when it is first needed.
#[derive(Default)]
pub struct SiteInfo {
    pub step: Option<Step>,
    pub frame: Option<FrameId>,
    pub follows_call: Option<bool>,
}

/// The sites of one process.
#[derive(Default)]
pub struct Sites {
    /// The frames that stand in for the roots of cut stacks.
    pub markers: [Option<FrameId>; StackEnd::ALL.len()],
    known: FxHashMap<Site, SiteInfo>,
    /// The instruction of each site, so that a range can be found.
    instructions: BTreeSet<u64>,
    /// Changes whenever something is forgotten.
    generation: u32,
}

impl Sites {
    pub fn len(&self) -> usize {
        self.known.len()
    }

    pub fn generation(&self) -> u32 {
        self.generation
    }

    #[inline]
    pub fn get(&self, site: Site) -> Option<&SiteInfo> {
        self.known.get(&site)
    }

    pub fn entry(&mut self, site: Site) -> &mut SiteInfo {
        self.known.entry(site).or_insert_with(|| {
            self.instructions.insert(site.instruction());
            SiteInfo::default()
        })
    }

    pub fn forget(&mut self, ranges: impl IntoIterator<Item = Range<u64>>) {
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            while let Some(&address) = self.instructions.range(range.clone()).next() {
                self.instructions.remove(&address);
                self.known.remove(&Site { address, position: Position::Interrupted });
                self.known.remove(&Site { address: address.wrapping_add(1), position: Position::AfterCall });
                self.generation = self.generation.wrapping_add(1);
            }
        }
    }

    /// For a new trie, in which the frames have other ids.
    pub fn forget_frames(&mut self) {
        for known in self.known.values_mut() {
            known.frame = None;
        }
        self.markers = Default::default();
        self.generation = self.generation.wrapping_add(1);
    }

    pub fn clear(&mut self) {
        *self = Sites { generation: self.generation.wrapping_add(1), ..Sites::default() };
    }
}
