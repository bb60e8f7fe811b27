//! What grew between two snapshots, and which paths hold the growth.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::paths::{Path, paths};
use super::types::{Contents, TypeRow, contents};
use crate::analysis::views::baseline::{Change, Changes};
use crate::gcdump::Graph;

const TYPES_EXPLAINED: usize = 3;
/// A type that makes up less of the growth than one part in this many needs no path.
const SMALLEST_SHARE: f64 = 10.0;

/// The difference between two snapshots.
#[derive(Serialize)]
pub struct Growth {
    pub objects: u64,
    pub bytes: u64,
    pub baseline_objects: u64,
    pub baseline_bytes: u64,
    pub tables: Vec<Changes>,
    /// By the bytes that they gained.
    pub paths: Vec<GrownPath>,
}

/// A path of the later snapshot, and what it gained.
#[derive(Serialize)]
pub struct GrownPath {
    #[serde(flatten)]
    pub now: Path,
    pub added_count: i64,
    pub added_bytes: u64,
}

/// The paths are those of `type_names`, or else of the types that grew most.
pub fn growth(before: &Graph, after: &Graph, type_names: Option<&[&str]>, top: usize) -> Growth {
    let (old, new) = (contents(before), contents(after));
    let sizes = changes(&old, &new, "size", "bytes", |row| row.bytes, top);
    let counts = changes(&old, &new, "count", "objects", |row| row.count, top);
    let most = sizes.grew.first().map_or(0.0, |row| row.change);
    let notable = sizes.grew.iter().take(TYPES_EXPLAINED).filter(|row| row.change * SMALLEST_SHARE >= most);
    let grown: Vec<&str> = notable.map(|row| row.name.as_str()).collect();
    let mut paths = grown_paths(before, after, type_names.unwrap_or(&grown));
    paths.truncate(top);
    Growth {
        objects: new.objects,
        bytes: new.bytes,
        baseline_objects: old.objects,
        baseline_bytes: old.bytes,
        tables: vec![sizes, counts],
        paths,
    }
}

fn changes(
    old: &Contents<'_>,
    new: &Contents<'_>,
    title: &'static str,
    unit: &'static str,
    value: fn(&TypeRow<'_>) -> u64,
    top: usize,
) -> Changes {
    let mut pairs = BTreeMap::<&str, (u64, u64)>::new();
    for row in &old.types {
        pairs.entry(row.name).or_default().0 = value(row);
    }
    for row in &new.types {
        pairs.entry(row.name).or_default().1 = value(row);
    }
    let change =
        |(name, (before, after)): (&str, (u64, u64))| Change::new(name.to_owned(), before as f64, after as f64);
    Changes::new(title, unit, pairs.into_iter().map(change).collect(), top)
}

fn grown_paths(before: &Graph, after: &Graph, type_names: &[&str]) -> Vec<GrownPath> {
    let old: BTreeMap<_, _> = paths(before, type_names).into_iter().map(|it| (it.key, (it.count, it.bytes))).collect();
    let grown = |now: Path| {
        let (count, bytes) = old.get(&now.key).copied().unwrap_or_default();
        let added_bytes = now.bytes.checked_sub(bytes).filter(|&added| added > 0)?;
        Some(GrownPath { added_count: now.count.cast_signed() - count.cast_signed(), added_bytes, now })
    };
    let mut paths: Vec<_> = paths(after, type_names).into_iter().filter_map(grown).collect();
    paths.sort_by_key(|path| Reverse(path.added_bytes));
    paths
}
