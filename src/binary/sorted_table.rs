//! Searches a sorted array of records in a file, without loading it.

use super::contents::Contents;
use super::error::{Result, check_limit};

const BLOCK_RECORDS: u64 = 128;
const MAX_TABLE_BYTES: u64 = 256 << 20;

/// Records of `WORDS` 32-bit words, in the order of the first one as a signed number.
///
/// It remembers the first key of each block that a search has touched, so a search soon costs one read.
pub struct SortedTable<const WORDS: usize> {
    contents: Contents,
    first_keys: Vec<Option<i32>>,
}

impl<const WORDS: usize> SortedTable<WORDS> {
    const RECORD_BYTES: u64 = 4 * WORDS as u64;
    const BLOCK_BYTES: u64 = BLOCK_RECORDS * Self::RECORD_BYTES;

    pub fn new(contents: Contents) -> Result<Self> {
        check_limit("table of functions", contents.len(), MAX_TABLE_BYTES)?;
        let blocks = (contents.len() / Self::RECORD_BYTES).div_ceil(BLOCK_RECORDS);
        Ok(SortedTable { contents, first_keys: vec![None; blocks as usize] })
    }

    /// The last record whose key is at most `key`, with its index.
    pub fn floor(&mut self, key: i32) -> Result<Option<(u32, [u32; WORDS])>> {
        let (mut low, mut high) = (0, self.first_keys.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.first_key(middle)? <= key { low = middle + 1 } else { high = middle }
        }
        let Some(block) = (low as u64).checked_sub(1) else { return Ok(None) };
        let bytes = self.contents.prefix(block * Self::BLOCK_BYTES, Self::BLOCK_BYTES as usize)?;
        let records = bytes.as_chunks::<4>().0.as_chunks::<WORDS>().0;
        let index = records.partition_point(|record| i32::from_le_bytes(record[0]) <= key).checked_sub(1);
        Ok(index.map(|index| ((block * BLOCK_RECORDS) as u32 + index as u32, records[index].map(u32::from_le_bytes))))
    }

    fn first_key(&mut self, block: usize) -> Result<i32> {
        if let Some(key) = self.first_keys[block] {
            return Ok(key);
        }
        let key = i32::from_le_bytes(self.contents.array(block as u64 * Self::BLOCK_BYTES)?);
        Ok(*self.first_keys[block].insert(key))
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.first_keys) + self.contents.heap_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_record_at_or_below_every_key_across_blocks() {
        let bytes = (-300..300_i32).flat_map(|n| [n * 10, n]).flat_map(i32::to_le_bytes).collect();
        let mut table = SortedTable::<2>::new(Contents::of_bytes(bytes)).unwrap();
        assert_eq!(table.floor(-3001).unwrap(), None);
        for key in -3000..3100_i32 {
            let n = key.div_euclid(10).min(299);
            assert_eq!(table.floor(key).unwrap(), Some(((n + 300) as u32, [(n * 10) as u32, n as u32])));
        }
    }
}
