//! Percentiles of any number of durations, to within half a percent, in bounded memory.

use std::collections::BTreeMap;

const BUCKET_RATIO: f64 = 1.01;

/// Durations in nanoseconds.
#[derive(Debug, Default, Clone)]
pub struct Latencies {
    buckets: BTreeMap<u16, u64>,
    pub count: u64,
    pub total: u64,
    pub longest: u64,
}

impl Latencies {
    pub fn add(&mut self, nanoseconds: u64) {
        *self.buckets.entry((nanoseconds as f64).log(BUCKET_RATIO).round() as u16).or_default() += 1;
        self.count += 1;
        self.total = self.total.saturating_add(nanoseconds);
        self.longest = self.longest.max(nanoseconds);
    }

    pub fn merge(&mut self, other: &Latencies) {
        for (&bucket, count) in &other.buckets {
            *self.buckets.entry(bucket).or_default() += count;
        }
        self.count += other.count;
        self.total = self.total.saturating_add(other.total);
        self.longest = self.longest.max(other.longest);
    }

    /// The shortest duration that `percent` of all do not exceed.
    pub fn percentile(&self, percent: u64) -> u64 {
        let rank = (self.count * percent).div_ceil(100);
        let mut seen = 0;
        for (&bucket, count) in &self.buckets {
            seen += count;
            if seen >= rank && rank < self.count {
                return (BUCKET_RATIO.powi(bucket.into()) as u64).min(self.longest);
            }
        }
        self.longest
    }
}

#[test]
fn percentiles_are_within_half_a_percent() {
    let mut latencies = Latencies::default();
    for milliseconds in 1..=1000 {
        latencies.add(milliseconds * 1_000_000);
    }
    assert!(latencies.percentile(50).abs_diff(500_000_000) <= 2_500_000);
    assert!(latencies.percentile(99).abs_diff(990_000_000) <= 4_950_000);
    assert_eq!(latencies.percentile(100), 1_000_000_000);
}
