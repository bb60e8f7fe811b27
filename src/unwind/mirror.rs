//! User space's copy of a thread's stack, kept current by the chunks that the sampler sends.

use std::ops::Range;

use super::walk::StackBytes;
use crate::record::StackChange;

const CHUNK: usize = StackChange::CHUNK_BYTES;
/// The least room below the stack pointer, so that most calls need no new allocation.
const SLACK: u64 = 4 * CHUNK as u64;

#[derive(Default)]
struct Region {
    base: u64,
    bytes: Vec<u8>,
    is_readable: Vec<bool>,
    live: Range<u64>,
}

impl Region {
    fn end(&self) -> u64 {
        self.base + self.bytes.len() as u64
    }

    /// Makes `live` the live range, and keeps the chunks that lie in it.
    fn move_to(&mut self, live: Range<u64>) {
        let is_wasteful = self.bytes.len() as u64 > 4 * (live.end - live.start) + 16 * SLACK;
        if live.start < self.base || live.end > self.end() || is_wasteful {
            let slack = SLACK.max((live.end - live.start) / 4 / SLACK * SLACK);
            let base = live.start.saturating_sub(slack);
            // The end moves with the stack pointer when the stack is too large to send.
            let has_moving_end = !self.live.is_empty() && live.end != self.live.end;
            let size = (live.end.saturating_add(if has_moving_end { slack } else { 0 }) - base) as usize;
            let mut moved = Region { base, bytes: vec![0; size], is_readable: vec![false; size / CHUNK], live: 0..0 };
            for address in (self.live.start.max(live.start)..self.live.end.min(live.end)).step_by(CHUNK) {
                let at = (address - self.base) as usize;
                moved.put(address, self.is_readable[at / CHUNK].then(|| &self.bytes[at..at + CHUNK]));
            }
            *self = moved;
        }
        self.live = live;
    }

    fn put(&mut self, address: u64, chunk: Option<&[u8]>) {
        let at = (address - self.base) as usize;
        self.is_readable[at / CHUNK] = chunk.is_some();
        if let Some(chunk) = chunk {
            self.bytes[at..at + CHUNK].copy_from_slice(chunk);
        }
    }

    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        if address < self.live.start || self.live.end.saturating_sub(address) < 8 {
            return None;
        }
        let at = (address - self.base) as usize;
        let is_readable = self.is_readable[at / CHUNK] && (at % CHUNK <= CHUNK - 8 || self.is_readable[at / CHUNK + 1]);
        self.bytes[at..].first_chunk().filter(|_| is_readable).map(|word| u64::from_ne_bytes(*word))
    }
}

#[derive(Default)]
pub struct Mirror {
    stack: Region,
    /// The top of a stack that is too large for `stack` to reach it.
    top: Region,
    signal_stack: Region,
    /// That of the last change; `None` after one was missed.
    sequence: Option<u32>,
    /// The chunks that changed since `settle`.
    changed: Vec<u64>,
    has_moved: bool,
}

impl Mirror {
    /// Returns false if a change was missed, and the mirror is empty until the sampler starts afresh.
    pub fn apply(&mut self, change: &StackChange<'_>) -> bool {
        let follows = change.is_fresh || self.sequence.is_some_and(|last| last.wrapping_add(1) == change.sequence);
        let Range { start, end } = change.range;
        let is_sane = start <= end
            && end - start <= StackChange::MAX_BYTES as u64
            && (start | end | change.far_top).is_multiple_of(CHUNK as u64);
        if change.is_fresh || !follows || !is_sane {
            *self = Mirror { has_moved: true, ..Mirror::default() };
        }
        if !follows {
            return false;
        }
        self.sequence = Some(change.sequence);
        if !is_sane {
            return true;
        }
        let region = if change.is_signal_stack { &mut self.signal_stack } else { &mut self.stack };
        self.has_moved |= region.live.end != end;
        region.move_to(start..end);
        let has_top = change.far_top != 0 && !change.is_signal_stack;
        let top_size = StackChange::MAX_BYTES as u64 - (end - start);
        let top = if has_top { change.far_top.saturating_sub(top_size)..change.far_top } else { 0..0 };
        if !change.is_signal_stack && self.top.live != top {
            self.has_moved = true;
            self.top = Region::default();
            self.top.move_to(top.clone());
        }
        let mut chunks = change.bytes.chunks_exact(CHUNK);
        for &entry in change.chunks {
            let distance = u64::from(entry & !StackChange::HOLE) * CHUNK as u64;
            let chunk = (entry & StackChange::HOLE == 0).then(|| chunks.next()).flatten();
            let (part, address) = match distance.checked_sub(end - start) {
                None => (&mut *region, start + distance),
                Some(distance) if distance < top.end - top.start => (&mut self.top, top.start + distance),
                Some(_) => continue,
            };
            part.put(address, chunk);
            self.changed.push(address);
        }
        true
    }

    /// Ends a sample: what has changed so far is known to whoever walked it.
    pub fn settle(&mut self) {
        self.changed.clear();
        self.has_moved = !self.signal_stack.live.is_empty();
        if self.has_moved {
            self.signal_stack = Region::default();
        }
    }

    /// The thread's last walk was of other bytes, so any word may differ from it.
    pub fn doubt(&mut self) {
        self.has_moved = true;
    }

    #[cold]
    fn word_of_any_region(&self, address: u64) -> Option<u64> {
        self.signal_stack.word(address).or_else(|| self.stack.word(address)).or_else(|| self.top.word(address))
    }

    pub fn heap_bytes(&self) -> usize {
        self.stack.bytes.len() + self.top.bytes.len()
    }
}

impl StackBytes for Mirror {
    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        let usual = if self.signal_stack.live.is_empty() { self.stack.word(address) } else { None };
        usual.or_else(|| self.word_of_any_region(address))
    }

    fn unchanged_from(&self, below: u64) -> u64 {
        if self.has_moved {
            return u64::MAX;
        }
        self.changed.iter().filter(|&&chunk| chunk < below).max().map_or(0, |chunk| chunk + CHUNK as u64)
    }
}
