//! The bytes of a heap's regions at one moment, side by side in one buffer.

use std::collections::TryReserveError;
use std::ops::Range;
use std::sync::Mutex;

use zerocopy::IntoBytes;

use super::collector::Region;
use crate::model::Memory;

const PAGE_BYTES: usize = 4096;
const PIECE_WORDS: usize = 1 << 19;
/// More than this would only wait for the memory bus.
const MAX_COPIERS: usize = 8;

/// A word's position in the copy. An object goes by that of its first word, which points to its type.
pub type Position = usize;

/// A copied heap.
#[derive(Default)]
pub struct HeapCopy {
    words: Vec<u64>,
    /// In order of address, each with its first word's position.
    regions: Vec<(Region, Position)>,
}

impl HeapCopy {
    /// Makes room and touches all of it, so that no page fault lengthens a pause.
    pub fn make_room(&mut self, bytes: u64) -> Result<(), TryReserveError> {
        let words = (bytes / 8) as usize;
        if words > self.words.len() {
            self.words.try_reserve_exact(words - self.words.len())?;
            // Zeros could be left to the kernel, which gives pages only when they are written.
            self.words.resize(words, 1);
        }
        Ok(())
    }

    pub fn room(&self) -> u64 {
        8 * self.words.len() as u64
    }

    /// The regions must fit in the room. A page that cannot be read is taken as zeros: a dump leaves such pages out.
    pub fn fill(&mut self, regions: &[Region], memory: &(dyn Memory + Sync)) {
        self.regions.clear();
        let mut pieces = Vec::new();
        let (mut rest, mut position) = (self.words.as_mut_slice(), 0);
        for &region in regions {
            let length = ((region.end - region.start) / 8) as usize;
            let Some(words) = rest.split_off_mut(..length) else { break };
            pieces.extend((region.start..region.end).step_by(8 * PIECE_WORDS).zip(words.chunks_mut(PIECE_WORDS)));
            self.regions.push((region, position));
            position += length;
        }
        // The target's CPUs are idle while it is paused.
        let copiers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_COPIERS);
        let pieces = Mutex::new(pieces);
        let next_piece = || pieces.lock().ok()?.pop();
        let copy_pieces = || {
            while let Some((address, words)) = next_piece() {
                copy(memory, address, words.as_mut_bytes());
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..copiers.min(position / PIECE_WORDS) {
                // A thread that cannot be started leaves its share to the others.
                let _ = std::thread::Builder::new().spawn_scoped(scope, copy_pieces);
            }
            copy_pieces();
        });
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn regions(&self) -> impl Iterator<Item = (Region, Range<Position>)> {
        self.regions.iter().map(|&(region, first)| (region, positions(region, first)))
    }

    /// The position of the word that holds an address, and the positions of its region.
    #[inline]
    pub fn locate(&self, address: u64) -> Option<(Position, Range<Position>)> {
        let index = self.regions.partition_point(|(region, _)| region.start <= address).checked_sub(1)?;
        let (region, first) = self.regions[index];
        (address < region.end).then(|| (first + ((address - region.start) / 8) as usize, positions(region, first)))
    }

    pub fn address_of(&self, position: Position) -> u64 {
        let (region, first) = self.regions[self.regions.partition_point(|&(_, first)| first <= position) - 1];
        region.start + 8 * (position - first) as u64
    }

    pub fn word_at(&self, address: u64) -> Option<u64> {
        self.locate(address).map(|(position, _)| self.words[position])
    }
}

fn positions(region: Region, first: Position) -> Range<Position> {
    first..first + ((region.end - region.start) / 8) as usize
}

fn copy(memory: &dyn Memory, start: u64, into: &mut [u8]) {
    let mut done = 0;
    while done < into.len() {
        let address = start + done as u64;
        let mut count = memory.read(address, &mut into[done..]);
        if count == 0 {
            count = (PAGE_BYTES - address as usize % PAGE_BYTES).min(into.len() - done);
            into[done..done + count].fill(0);
        }
        done += count;
    }
}
