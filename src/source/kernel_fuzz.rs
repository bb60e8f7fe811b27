//! Runs any bytes through the parsers of what the kernel hands us.

use super::perf_record::{self, PerfRecord};
use super::side_band;
use super::tracker::proc;
use crate::record::Message;
use crate::sys::perf::SampleParts;
use crate::unwind::Mirror;

pub fn fuzz(data: &[u8]) {
    let Some((&choice, mut bytes)) = data.split_first() else { return };
    let bit = |index: u8| choice >> index & 1 == 1;
    let parts = SampleParts { kernel_chain: bit(0), user_chain: bit(1), raw: bit(2), stack_bytes: bit(3).into() };
    if let Some(PerfRecord::Sample(sample)) = perf_record::parse(bytes, &parts) {
        assert!(sample.stack().kernel.len() * 8 + sample.raw.len() <= bytes.len());
    }
    side_band::parse(bytes);
    proc::executable_mapping(bytes);
    let mut mirror = Mirror::default();
    while let Some(message) = Message::take(&mut bytes) {
        message.change().inspect(|change| _ = mirror.apply(change));
        message.row();
        assert!(mirror.heap_bytes() <= 2 << 20);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

        /// Small words make lengths and counts that fit, so that the parsers get past their first checks.
        #[test]
        fn no_record_causes_a_panic(
            choice: u8,
            kind in 0..20_u64,
            words in prop::collection::vec(prop_oneof![8 => 0..4_u64, 2 => (0..9_u64).prop_map(|n| n << 10), 1 => any::<u64>()], 0..80),
        ) {
            let record = [kind].into_iter().chain(words).flat_map(u64::to_ne_bytes);
            super::fuzz(&[choice].into_iter().chain(record).collect::<Vec<u8>>());
        }
    }
}
