//! What has been worked out for each code address of one process, until the code there changes.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::StackEnd;
use crate::stacks::{FrameId, Stack};
use crate::unwind::rules::Position;
use crate::unwind::{Site, Step};

/// Beyond this many addresses in all, a process's chains are forgotten.
const MAX_CHAIN_ADDRESSES: usize = 64 << 10;
/// As many addresses take about the memory of one site.
const ADDRESSES_OF_SITE: usize = 16;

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
    /// The stacks of ready-made chains of addresses, each with what its first address is. Events repeat a few of them.
    chains: FxHashMap<Box<[u64]>, (Position, Stack)>,
    chain_addresses: usize,
    /// Changes whenever something is forgotten.
    generation: u32,
}

impl Sites {
    pub fn len(&self) -> usize {
        self.known.len() + self.chain_addresses / ADDRESSES_OF_SITE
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

    #[inline]
    pub fn chain(&self, addresses: &[u64]) -> Option<(Position, Stack)> {
        self.chains.get(addresses).copied()
    }

    /// Every address must have its frame here, so that a change to any of them is noticed.
    pub fn remember_chain(&mut self, addresses: &[u64], leaf: Position, stack: Stack) {
        if self.chain_addresses > MAX_CHAIN_ADDRESSES {
            self.forget_chains();
        }
        self.chain_addresses += addresses.len();
        self.chains.insert(addresses.into(), (leaf, stack));
    }

    fn forget_chains(&mut self) {
        self.chains = FxHashMap::default();
        self.chain_addresses = 0;
    }

    pub fn forget(&mut self, ranges: impl IntoIterator<Item = Range<u64>>) {
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            while let Some(&address) = self.instructions.range(range.clone()).next() {
                self.instructions.remove(&address);
                self.known.remove(&Site { address, position: Position::Interrupted });
                self.known.remove(&Site { address: address.wrapping_add(1), position: Position::AfterCall });
                self.forget_chains();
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
        self.forget_chains();
        self.generation = self.generation.wrapping_add(1);
    }

    pub fn clear(&mut self) {
        *self = Sites { generation: self.generation.wrapping_add(1), ..Sites::default() };
    }
}
