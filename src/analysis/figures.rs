//! The sums and shares that views and findings are made of.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::frame::FrameId;
use super::sums::Total;
use super::trace::{Row, Trace};

/// Stands for the method of a stack that has none of the wanted kind.
const NO_METHOD: &str = "(no application code)";

/// Sums rows by a key. The largest amount comes first, then the largest count.
pub fn ranked<'a, T: 'a, K: Hash + Ord>(
    rows: impl IntoIterator<Item = &'a Row<T>>,
    mut key: impl FnMut(&'a Row<T>) -> K,
) -> Vec<(K, Total)> {
    let mut totals = FxHashMap::<K, Total>::default();
    for row in rows {
        totals.entry(key(row)).or_default().add(row.total);
    }
    let mut ranking: Vec<_> = totals.into_iter().collect();
    ranking.sort_by(|(a_key, a), (b_key, b)| (b.amount, b.count, a_key).cmp(&(a.amount, a.count, b_key)));
    ranking
}

pub fn sum<'a, T: 'a>(rows: impl IntoIterator<Item = &'a Row<T>>) -> Total {
    let mut total = Total::default();
    for row in rows {
        total.add(row.total);
    }
    total
}

pub fn percent(part: u64, whole: u64) -> f64 {
    ratio(100.0 * part as f64, whole as f64)
}

/// To six decimals, which keeps JSON readable; 0 if the divisor is.
pub fn ratio(dividend: f64, divisor: f64) -> f64 {
    if divisor > 0.0 { (dividend / divisor * 1e6).round() / 1e6 } else { 0.0 }
}

pub fn seconds(nanoseconds: u64) -> f64 {
    ratio(nanoseconds as f64, 1e9)
}

pub fn method_name(trace: &Trace, frame: Option<FrameId>) -> &str {
    frame.map_or(NO_METHOD, |frame| &trace.frame(frame).name)
}
