//! Views of a heap snapshot: what fills it, what keeps that alive, and what grew.

mod dominators;
mod growth;
mod paths;
mod roots;
mod selection;
#[cfg(test)]
mod tests;
mod types;

pub use growth::{Growth, growth};
pub use paths::{Path, paths};
pub use roots::adopt_unreachable;
pub use selection::{NoSuchType, select_types};
pub use types::{Contents, contents, contents_with_retained_sizes};

/// Takes `data` as a `.gcdump`, and makes every view of it.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    let Ok(crate::gcdump::Snapshot { mut graph, .. }) = crate::gcdump::read(data) else { return };
    adopt_unreachable(&mut graph);
    let contents = contents_with_retained_sizes(&graph);
    assert!(contents.types.iter().all(|row| (row.bytes..=contents.bytes).contains(&row.retained_bytes)));
    if let Some(largest) = contents.types.first() {
        assert_eq!(paths(&graph, &[largest.name]).iter().map(|path| path.count).sum::<u64>(), largest.count);
        assert!(growth(&graph, &graph, None, 3).paths.is_empty());
    }
    let _ = select_types(&contents, "byte[]");
}
