//! What the property tests of this layer's parsers share.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default() }
}

/// Valid bytes with a few of them changed, and half of the time cut short.
pub fn damaged(valid: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    (prop::collection::vec(any::<(Index, u8)>(), 0..4), any::<Option<Index>>()).prop_map(move |(changes, cut)| {
        let mut bytes = valid.clone();
        for (position, byte) in changes {
            *position.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(valid.len())));
        bytes
    })
}

/// A payload of UTF-16 texts, each closed by a NUL.
pub fn texts(parts: &[&str]) -> Vec<u8> {
    parts.iter().flat_map(|part| part.encode_utf16().chain([0])).flat_map(u16::to_le_bytes).collect()
}
