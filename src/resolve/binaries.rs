//! Parses each mapped file once for all the processes that map it, and keeps the result within a budget.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::cached_binary::CachedBinary;
use crate::binary::{Binary, DebugSearch};
use crate::model::{NamesNote, Note, Timestamp};
use crate::network::DebugFetcher;
use crate::process::{FileId, MappedFile, Mapping, MappingKind};
use crate::sys::root::Root;

const BINARY_BUDGET: usize = 16 << 20;
/// A binary that nobody maps is kept this long for the next short process, and then its file is let go.
const UNMAPPED_LIFETIME: Duration = Duration::from_secs(5);

/// A binary, and what decides how long it is kept.
struct Parsed {
    known: CachedBinary,
    path: Arc<str>,
    mapped: Weak<MappedFile>,
    last_used: Timestamp,
    is_reported: bool,
}

/// Where debug files may lie, beside each target's own root.
pub struct DebugFolders {
    pub symbol_dirs: Arc<[PathBuf]>,
    pub is_host_searched: bool,
}

/// The parsed binaries of all processes.
pub struct Binaries {
    parsed: FxHashMap<FileId, Parsed>,
    vdso: CachedBinary,
    folders: DebugFolders,
    fetcher: Option<DebugFetcher>,
    problems: Vec<Note>,
}

impl Binaries {
    pub fn new(vdso: Vec<u8>, folders: DebugFolders, fetcher: Option<DebugFetcher>) -> Binaries {
        let vdso = CachedBinary::new(Binary::from_bytes(vdso));
        Binaries { parsed: FxHashMap::default(), vdso, folders, fetcher, problems: Vec::new() }
    }

    /// Where to look for the files that go with the binary at `path`.
    pub fn debug_search(&self, path: &str, root: Option<&Arc<Root>>) -> DebugSearch {
        debug_search(path, root, &self.folders)
    }

    /// Asks the symbol servers, if there are any, for the names that a binary lacks.
    pub fn fetch_debug_file(&mut self, mapping: &Mapping) {
        let (Some(fetcher), Some(mapped)) = (&mut self.fetcher, &mapping.file) else { return };
        if let Some(build_id) = self.parsed.get_mut(&mapped.id).and_then(|parsed| parsed.known.binary.build_id()) {
            fetcher.request(&build_id);
        }
    }

    /// Returns whether a debug file has arrived, which outdates the answers of its binary.
    pub fn take_fetched(&mut self) -> bool {
        let count = self.parsed.len();
        for outcome in self.fetcher.iter().flat_map(DebugFetcher::take_finished) {
            match outcome {
                Ok(build_id) => {
                    self.parsed.retain(|_, parsed| parsed.known.binary.build_id().as_ref() != Some(&build_id))
                }
                Err(problem) => self.problems.push(problem.into()),
            }
        }
        self.parsed.len() < count
    }

    /// `root` is that of a process that has the mapping.
    pub fn get(&mut self, mapping: &Mapping, root: Option<&Arc<Root>>, now: Timestamp) -> Option<&mut CachedBinary> {
        if mapping.kind == MappingKind::Vdso {
            return Some(&mut self.vdso);
        }
        let mapped = mapping.file.as_ref()?;
        let parsed = self.parsed.entry(mapped.id).or_insert_with(|| {
            let search = debug_search(&mapping.path, root, &self.folders);
            let known = CachedBinary::new(Binary::new(mapped.file.clone(), search));
            Parsed { known, path: mapping.path.clone(), mapped: Weak::new(), last_used: now, is_reported: false }
        });
        parsed.mapped = Arc::downgrade(mapped);
        parsed.last_used = now;
        Some(&mut parsed.known)
    }

    /// What is newly known to be wrong with any of them.
    pub fn take_problems(&mut self) -> Vec<Note> {
        let mut problems = std::mem::take(&mut self.problems);
        for parsed in self.parsed.values_mut().filter(|parsed| !parsed.is_reported) {
            if let Some(problem) = parsed.known.binary.problem() {
                problems.push(NamesNote::BadBinary { path: parsed.path.clone(), problem: problem.to_owned() }.into());
                parsed.is_reported = true;
            }
        }
        problems
    }

    pub fn evict(&mut self, now: Timestamp) {
        self.parsed.retain(|_, it| it.mapped.strong_count() > 0 || now.since(it.last_used) < UNMAPPED_LIFETIME);
        let mut by_age: Vec<(Timestamp, FileId, usize)> =
            self.parsed.iter().map(|(&id, it)| (it.last_used, id, it.known.heap_bytes())).collect();
        by_age.sort_unstable_by_key(|&(last_used, ..)| last_used);
        let mut total: usize = by_age.iter().map(|&(.., bytes)| bytes).sum();
        for (last_used, id, bytes) in by_age {
            // One in steady use would only be parsed again, so it goes last of all.
            let budget = if now.since(last_used) < Duration::from_secs(2) { 8 * BINARY_BUDGET } else { BINARY_BUDGET };
            if total > budget {
                self.parsed.remove(&id);
                total -= bytes;
            }
        }
    }
}

fn debug_search(path: &str, root: Option<&Arc<Root>>, folders: &DebugFolders) -> DebugSearch {
    let root = root.cloned().or_else(|| Root::of("self").ok().map(Arc::new));
    let open_in_target = Box::new(move |path: &Path| root.as_ref()?.open_file(path).ok());
    DebugSearch {
        path: path.to_owned(),
        extra_dirs: folders.symbol_dirs.clone(),
        is_host_searched: folders.is_host_searched,
        open_in_target,
    }
}
