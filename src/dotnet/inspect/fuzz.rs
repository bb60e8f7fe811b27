//! Reads the collector's structures from any bytes, as from a damaged process.

use std::sync::Arc;

use super::collector::Collector;
use super::handles;
use super::heap_copy::HeapCopy;
use crate::model::{Memory, SharedMemory};

const LARGEST_COPY: u64 = 1 << 20;

/// Memory that starts at address 0.
struct Image(Vec<u8>);

impl Memory for Image {
    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let rest = self.0.get(address as usize..).unwrap_or_default();
        let count = rest.len().min(into.len());
        into[..count].copy_from_slice(&rest[..count]);
        count
    }
}

/// The first word points to the collector's table. Returns the objects in strong handles, and the words of the heap.
pub fn fuzz(data: &[u8]) -> Option<(Vec<u64>, Vec<u64>)> {
    let memory: SharedMemory = Arc::new(Image(data.to_vec()));
    let collector = Collector::among(&memory, &[0]).ok()?;
    let _ = collector.between_moves(|| collector.committed_bytes());
    let _ = collector.awaiting_finalizers();
    let handles = handles::read(&memory, collector.handle_map());
    let mut heap = HeapCopy::default();
    heap.make_room(collector.used_bytes().ok().filter(|&bytes| bytes <= LARGEST_COPY)?).ok()?;
    heap.fill(&collector.regions().ok()?, &*memory);
    for (region, positions) in heap.regions().filter(|(_, positions)| !positions.is_empty()) {
        assert_eq!(heap.address_of(positions.start), region.start);
        assert_eq!(heap.locate(region.end - 1), Some((positions.end - 1, positions)));
    }
    Some((handles.ok()?.strong, heap.words().to_vec()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use zerocopy::IntoBytes;

    use super::fuzz;

    const TABLE: u64 = 8;
    const SEGMENT: u64 = 0x1000;

    /// A workstation heap of one region with two words, and a strong handle to it. Each pair is an address and a word.
    fn words() -> Vec<(u64, u64)> {
        let table =
            [(0, 2), (1, 64), (2, 5), (6, 0x200), (10, 0x400), (15, 0x408), (24, 0x410), (29, 0x500), (31, 0x418)];
        let mut words = vec![(0, TABLE)];
        words.extend(table.map(|(index, value)| (TABLE + 8 * index, value)));
        words.extend([(0x200, 0x600), (0x600, 0x710), (0x610, 0x800), (0x620, 0x700), (0x700, 11), (0x708, 12)]);
        words.extend([
            (0x500, 0x508),
            (0x508, 0x510),
            (0x510, 0x518),
            (0x518, 0x900),
            (0x900 + 48, SEGMENT),
            (SEGMENT + 2000, 0x900),
        ]);
        words.extend([(SEGMENT + 1560, 2), (SEGMENT + 4096, 0x700)]);
        words
    }

    fn image(words: &[(u64, u64)]) -> Vec<u8> {
        let mut image = vec![0_u64; 0x2200 / 8];
        for &(address, word) in words {
            image[address as usize / 8] = word;
        }
        image.as_bytes().to_vec()
    }

    #[test]
    fn a_list_of_regions_or_of_handles_that_loops_is_read_once() {
        let whole = Some((vec![0x700], vec![11, 12]));
        assert_eq!(fuzz(&image(&words())), whole);
        assert_eq!(fuzz(&image(&[words(), vec![(0x630, 0x600), (SEGMENT + 1992, SEGMENT)]].concat())), whole);
    }

    proptest! {
        #![proptest_config(crate::dotnet::testing::seeded())]

        #[test]
        fn no_wrong_pointer_panics(
            changes in prop::collection::vec((any::<Index>(), prop_oneof![0..0x2200_u64, any::<u64>(), u64::MAX - 64..]), 1..4),
        ) {
            let mut words = words();
            for (index, value) in changes {
                index.get_mut(&mut words).1 = value;
            }
            fuzz(&image(&words));
        }
    }
}
